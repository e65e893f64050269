// Steps, jobs, artifacts, caches and the runner's status, on a real runner.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { resultOf, type LiveEvent, type LiveStream } from "sandstep";

import { collect, outputOf, refusal, SANDBOX, sandstep, step, until } from "./site.js";

const FOREVER = "echo started; sleep 999";

/** Leaves the loop at the first output, and returns the job's id. */
async function leaveOnceStarted(stream: LiveStream<unknown>): Promise<string> {
  let jobId = "";
  for await (const event of stream) {
    if (event.type === "job") jobId = event.jobId;
    if (event.type === "stdout") break;
  }
  return jobId;
}

const stateOf = async (jobId: string) => (await sandstep.getJob(jobId)).state;

test("a shell step commits, a repeat of its key gets the same answer, and another request is refused", async () => {
  const request = step("echo é; echo err >&2; touch new");
  const options = { idempotencyKey: randomUUID() };
  const output = await sandstep.shell(request, options);
  assert.deepEqual([output.passed, output.filesChanged], [true, ["new"]]);
  assert.deepEqual(await sandstep.shell(request, options), output);
  const conflict = await refusal(sandstep.shell(step("true"), options), "IDEMPOTENCY_CONFLICT");
  assert.deepEqual([conflict.status, conflict.retryable], [409, false]);

  assert.ok(output.artifactId);
  assert.equal(String(await sandstep.readArtifact(output.artifactId)), "é\nerr\n");
  const stderr = await collect(sandstep.streamArtifact(output.artifactId, { stream: "stderr" }));
  assert.equal(stderr.join(""), "err\n");
});

test("a shell step that fails streams its output, and is no error", async () => {
  const events: LiveEvent[] = [];
  const output = await resultOf(sandstep.streamShell(step("echo out; exit 3")), (event) => events.push(event));
  assert.deepEqual([output.passed, output.exitCode], [false, 3]);
  assert.deepEqual(events[0], { type: "job", jobId: output.jobId });
  assert.equal(outputOf(events, "stdout"), "out\n");
});

test("a container step returns its result, and its failure is an error with or without a stream", async () => {
  const echo = { ...SANDBOX, command: "echo $CONTAINER_STEP_INPUT", inputs: { text: "é" } };
  assert.deepEqual((await sandstep.containerStep(echo)).result, echo.inputs);

  const failing = { ...SANDBOX, command: "exit 3" };
  const plain = await refusal(sandstep.containerStep(failing), "STEP_FAILED");
  const streamed = await refusal(resultOf(sandstep.streamContainerStep(failing)), "STEP_FAILED");
  assert.deepEqual([plain.status, streamed.status], [422, undefined]);
  for (const error of [plain, streamed]) {
    assert.equal(error.details.exitCode, 3);
    assert.equal(await stateOf(error.jobId ?? ""), "failed");
  }
  await refusal(resultOf(sandstep.streamContainerStep({ ...echo, connection: "other" })), "UNKNOWN_CONNECTION");
});

test("a stored patch is pushed only under its own digest", async () => {
  const { jobId, patchSha256 } = await sandstep.shell(step("touch new", { push: false }));
  assert.ok(patchSha256);
  await refusal(sandstep.push(jobId, { patchSha256: "0".repeat(64) }), "PATCH_MISMATCH");
  const pushed = await sandstep.push(jobId, { patchSha256 });
  assert.ok(pushed.committedSha);
  assert.equal((await resultOf(sandstep.streamPush(jobId, { patchSha256 }))).committedSha, pushed.committedSha);
});

test("leaving the loop cancels a step that has no key, and not one that has", async () => {
  const keyed = await leaveOnceStarted(sandstep.streamShell(step(FOREVER), { idempotencyKey: randomUUID() }));
  const keyless = await leaveOnceStarted(sandstep.streamShell(step(FOREVER)));
  await until(async () => (await stateOf(keyless)) === "cancelled");
  assert.equal(await stateOf(keyed), "running");
  assert.equal((await sandstep.cancelJob(keyed)).state, "cancelled");
});

test("an abort cancels a step, and the call throws the signal's reason", async () => {
  const request = step(FOREVER);
  const controller = new AbortController();
  const reason = new Error("no longer needed");
  const call = sandstep.shell(request, { signal: controller.signal });
  const has = async (state: "running" | "cancelled") =>
    (await sandstep.listJobs({ branch: request.branch, state })).jobs.length === 1;
  await until(() => has("running"));
  controller.abort(reason);
  await assert.rejects(call, (error) => error === reason);
  await until(() => has("cancelled"));
});

test("a job is followed from its offsets", async () => {
  const { jobId } = await sandstep.shell(step("printf é12; printf err >&2"));
  const events = await collect(sandstep.followJob(jobId, { stdoutOffset: 3, stderrOffset: 1 }));
  assert.deepEqual([outputOf(events, "stdout"), outputOf(events, "stderr")], ["2", "rr"]);
  assert.deepEqual(events.flatMap((event) => (event.type === "offset" ? [event.offset] : [])), [4, 3]);
  assert.equal(events.at(-1)?.type, "result");
});

test("jobs are listed page by page, under a filter that needs escaping", async () => {
  const ticket = `a&b=c+d #é%41 ${randomUUID()}`;
  const newestFirst: string[] = [];
  for (const value of [ticket, "other", ticket, ticket]) {
    const { jobId } = await sandstep.containerStep({ ...SANDBOX, command: "true", labels: { ticket: value } });
    if (value === ticket) newestFirst.unshift(jobId);
  }
  const query = { label: `ticket=${ticket}`, limit: 2, state: undefined };
  assert.deepEqual((await sandstep.listJobs(query)).jobs.map((job) => job.id), newestFirst.slice(0, 2));
  assert.deepEqual((await collect(sandstep.allJobs(query))).map((job) => job.id), newestFirst);

  const id = newestFirst[0] ?? "";
  assert.equal((await sandstep.getJob(id)).id, id);
  for (const suffix of ["?", "#", "/events"]) await refusal(sandstep.getJob(id + suffix), "NOT_FOUND");
  await assert.rejects(sandstep.cancelJob(""), TypeError);
});

test("a cache is listed and cleared by its name", async () => {
  const name = randomUUID();
  await sandstep.shell(step("touch $HOME/kept", { cache: name }));
  assert.deepEqual(await sandstep.clearCaches({ name: "other" }), []);
  assert.deepEqual((await sandstep.listCaches({ name })).map((copy) => copy.name), [name]);
  assert.equal((await sandstep.clearCaches({ name })).length, 1);
  assert.deepEqual(await sandstep.listCaches({ name }), []);
});

test("the runner describes itself", async () => {
  assert.equal((await sandstep.health()).status, "ok");
  assert.equal((await sandstep.policy()).connections.site?.team, "web");
  assert.match(await sandstep.metrics(), /^# EOF$/m);
  assert.equal((await sandstep.openapi()).openapi, "3.1.0");
});
