// A session's files, on a real runner.

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { createReadStream } from "node:fs";
import { PassThrough } from "node:stream";
import { pipeline } from "node:stream/promises";
import { test } from "node:test";

import { collect, inSession, refusal, until } from "./site.js";

const MIB = 1 << 20;

test("any bytes go in and out under any name", () =>
  inSession(async (session) => {
    const name = "a b+c&d=e#f?%41\né";
    const bytes = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
    assert.deepEqual(await session.writeFile(`new/${name}`, bytes), { bytes: 256 });
    assert.deepEqual(await session.readFile(`new/${name}`), bytes);
    assert.deepEqual((await session.listDirectory("new")).entries, [{ name, kind: "file", bytes: 256 }]);
    await refusal(session.readFile("missing"), "FILE_NOT_FOUND");
    await refusal(collect(session.streamFile("new")), "IS_A_DIRECTORY");
  }));

test("a large file is streamed both ways, from a source that fills one buffer again and again", () =>
  inSession(async (session) => {
    const sent = createHash("sha256");
    async function* blocks() {
      const block = Buffer.alloc(MIB);
      for (let count = 0; count < 16; count++) {
        randomBytes(MIB).copy(block);
        sent.update(block);
        yield block;
        yield "";
      }
    }
    assert.deepEqual(await session.writeFile("/workspace/large", blocks()), { bytes: 16 * MIB });
    const received = createHash("sha256").setEncoding("hex");
    await pipeline(session.streamFile("/workspace/large"), received);
    assert.equal(received.read(), sent.digest("hex"));
  }));

test("a source that fails or is aborted gives its own error, and leaves the file as it was", () =>
  inSession(async (session) => {
    const holds = (condition: string) => until(async () => (await session.exec(condition)).exitCode === 0);
    const failure = new Error("the source failed");
    for (const way of ["fail", "abort"]) {
      const source = new PassThrough();
      const controller = new AbortController();
      const call = session.writeFile("README.md", source, { signal: controller.signal });
      source.write("half");
      await holds("[ -s /workspace/.upload-* ]");
      if (way === "fail") source.destroy(failure);
      else controller.abort(failure);
      await assert.rejects(call, (error) => error === failure);
      await holds("[ ! -e /workspace/.upload-* ]");
      assert.ok(source.destroyed);
    }
    await assert.rejects(session.writeFile("README.md", createReadStream("no such file")), { code: "ENOENT" });
    assert.equal(String(await session.readFile("README.md")), "hello\n");

    await session.writeFile("README.md", new PassThrough().end("whole"));
    assert.equal(String(await session.readFile("README.md")), "whole");
  }));

test("a refusal arrives while a large or a silent upload is still open", () =>
  inSession(async (session) => {
    await refusal(session.writeFile("/bin/new", Buffer.alloc(16 * MIB)), "FILE_NOT_PERMITTED");
    await refusal(session.writeFile("\0", Buffer.alloc(16 * MIB)), "INVALID_REQUEST");
    const silent = new PassThrough();
    const closed = once(silent, "close").catch(() => undefined);
    await refusal(session.writeFile("\0", silent), "INVALID_REQUEST");
    await closed;
  }));
