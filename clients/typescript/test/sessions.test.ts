// Sessions and their commands, on a real runner.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { resultOf, type Session } from "sandstep";

import { collect, inSession, newBranch, outputOf, refusal, SANDBOX, sandstep, step, until } from "./site.js";

const FOREVER = "echo started; sleep 999";

const isRunning = async (session: Session, id: number) => (await session.command(id).describe()).running;

test("a session is opened once for a key, found, changed, committed and closed", async () => {
  const request = { ...SANDBOX, branch: newBranch() };
  const options = { idempotencyKey: randomUUID() };
  const session = await sandstep.openSession(request, options);
  assert.equal((await sandstep.openSession(request, options)).id, session.id);
  assert.equal((await sandstep.getSession(session.id)).info.branch, request.branch);
  assert.ok((await sandstep.listSessions()).some(({ id }) => id === session.id));

  await session.exec("echo first >new");
  const diff = await session.diff();
  assert.match(String(diff), /^\+first$/m);
  assert.deepEqual(Buffer.concat(await collect(session.streamDiff())), diff);
  assert.deepEqual((await session.commit({ message: "First" })).filesChanged, ["new"]);
  await session.exec("echo second >new");
  const second = await resultOf(session.streamCommit());
  assert.equal((await session.describe()).baseSha, second.committedSha);
  assert.equal((await session.diff()).length, 0);

  assert.equal((await session.close()).state, "passed");
  await refusal(session.exec("true"), "SESSION_CLOSED");
});

test("a session starts where a failed step ended", async () => {
  const { jobId } = await sandstep.shell(step("echo half >work; exit 1"));
  const work = await sandstep.withSession({ fromJob: jobId }, (session) => session.readFile("work"));
  assert.equal(String(work), "half\n");
});

test("withSession closes after a return, an error and an abort", async () => {
  const controller = new AbortController();
  const { signal } = controller;
  const failure = new Error("the work failed");
  const ids: string[] = [];
  const run = (work: (session: Session) => unknown) =>
    sandstep.withSession(SANDBOX, (session) => (ids.push(session.id), work(session)), { signal });

  assert.equal(await run(async ({ id }) => (await sandstep.getJob(id)).state), "running");
  await assert.rejects(run(() => Promise.reject(failure)), (error) => error === failure);
  const aborted = run((session) => resultOf(session.streamExec(FOREVER, { signal }), () => controller.abort()));
  await assert.rejects(aborted, { name: "AbortError" });
  assert.equal(ids.length, 3);
  for (const id of ids) await refusal(sandstep.getSession(id), "SESSION_CLOSED");
});

test("a command takes a script or arguments, and its exit code is no error", () =>
  inSession(async (session) => {
    const command = "echo $A $PWD; cat >&2; exit 3";
    const ended = await session.exec({ command, cwd: "src", env: { A: "é" }, stdin: "in" });
    assert.deepEqual([ended.stdout, ended.stderr, ended.exitCode], ["é /workspace/repo/src\n", "in", 3]);
    assert.equal((await session.exec({ argv: ["echo", "$A; *"] })).stdout, "$A; *\n");
    await refusal(session.exec({ argv: [] }), "INVALID_REQUEST");
  }));

test("output arrives while the command runs, and long output arrives whole", () =>
  inSession(async (session) => {
    const stream = session.streamExec("echo first; until [ -e /tmp/go ]; do sleep 0.01; done");
    const ended = await resultOf(stream, (event) => event.type === "stdout" && session.writeFile("/tmp/go", ""));
    assert.equal(ended.exitCode, 0);

    const events = await collect(session.streamExec("yes é€😀 | head -n 30000"));
    assert.ok(outputOf(events, "stdout") === "é€😀\n".repeat(30000));
  }));

test("a hang-up kills a command in the foreground, and not one in the background", () =>
  inSession(async (session) => {
    const background = await session.start(FOREVER);
    for await (const event of background.follow()) if (event.type === "stdout") break;

    for await (const event of session.streamExec(FOREVER)) if (event.type === "stdout") break;
    await until(async () => !(await isRunning(session, 2)));

    const controller = new AbortController();
    const call = session.exec(FOREVER, { signal: controller.signal });
    await until(async () => (await session.listCommands()).length === 3);
    controller.abort();
    await assert.rejects(call, { name: "AbortError" });
    await until(async () => !(await isRunning(session, 3)));

    assert.equal(await isRunning(session, background.id), true);
    assert.equal((await background.kill()).signal, "SIGKILL");
  }));

test("a command takes bytes until its input is closed", () =>
  inSession(async (session) => {
    const command = await session.start({ command: "od -An -tx1", openStdin: true });
    assert.deepEqual(await command.write(Uint8Array.of(0, 255)), { bytes: 2 });
    await command.write("é");
    await command.closeInput();
    assert.equal((await command.wait()).stdout, " 00 ff c3 a9\n");
    await refusal(command.write("late"), "INPUT_CLOSED");
  }));

test("a terminal is resized", () =>
  inSession(async (session) => {
    const command = await session.start({ command: "read line; stty size", terminal: { rows: 30, columns: 100 } });
    await command.resize({ rows: 5, columns: 77 });
    await command.write("\r");
    assert.match((await command.wait()).stdout, /5 77/);
  }));
