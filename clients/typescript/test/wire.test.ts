// Broken answers, answers from a later runner, and back-pressure, against a stand-in.

import assert from "node:assert/strict";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { getEventListeners, once } from "node:events";
import type { ClientRequest, RequestListener } from "node:http";
import { Readable } from "node:stream";
import { test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";

import { ConnectionError, ProtocolError, resultOf, Sandstep } from "sandstep";

import { collect, refusal } from "./site.js";
import { withStandIn } from "./stand-in.js";

const OUTPUT = '{"type":"stdout","data":"é€😀"}\n';
const RESULT = '{"type":"result","result":{"exitCode":0}}\n';
const BLOCK = Buffer.alloc(64 << 10);
const BLOCKS = 256;
/** Far more than the buffers of Node and the kernel hold, and far less than all the blocks. */
const MOST_BYTES_UNDER_WAY = 4 << 20;

function answering(body: string, status = 200): RequestListener {
  return (_, response) => response.writeHead(status).end(body);
}

async function turns(count: number): Promise<void> {
  for (let turn = 0; turn < count; turn++) await nextTurn();
}

test("a socket that is not there is a connection error, and an empty path is refused", () =>
  withStandIn(answering("{}"), async (client) => {
    await client.health();
    const error = await new Sandstep(`${client.socketPath}.missing`).health().catch((thrown: unknown) => thrown);
    assert.ok(error instanceof ConnectionError);
    assert.equal((error.cause as NodeJS.ErrnoException).code, "ENOENT");
    assert.throws(() => new Sandstep(""), TypeError);
  }));

test("a stream that arrives byte by byte keeps its characters, and a later runner's events are left out", () =>
  withStandIn(
    async (_, response) => {
      for (const byte of Buffer.from(`{"type":"later"}\n${OUTPUT}${RESULT}`)) {
        response.write(Uint8Array.of(byte));
        await turns(3);
      }
      response.end();
    },
    async (_, session) => {
      assert.deepEqual(await collect(session.streamExec("true")), [JSON.parse(OUTPUT), JSON.parse(RESULT)]);
    },
  ));

test("a later runner's error code is an API error", () =>
  withStandIn(answering('{"error":{"code":"LATER","message":"wait","retryable":true}}', 418), async (client) => {
    const error = await refusal(client.health(), "LATER");
    assert.deepEqual([error.message, error.retryable, error.status], ["wait", true, 418]);
  }));

test("an answer that the API does not describe is a protocol error", async () => {
  for (const answer of [answering("", 431), answering("<html>\n"), answering("null\n"), answering("{}", 500)]) {
    await withStandIn(answer, async (client, session) => {
      await assert.rejects(client.health(), ProtocolError);
      await assert.rejects(resultOf(session.streamExec("true")), ProtocolError);
    });
  }
});

test("a stream that ends before its result is a connection error", async () => {
  for (const body of ["", OUTPUT, OUTPUT + RESULT.slice(0, 20)]) {
    await withStandIn(answering(body), (_, session) =>
      assert.rejects(collect(session.streamExec("true")), ConnectionError),
    );
  }
});

test("an answer that is cut short is a connection error", async () => {
  const cuts: RequestListener[] = [
    (_, response) => response.destroy(),
    (_, response) => response.write(OUTPUT, () => response.destroy()),
    (_, response) => response.writeHead(200, { "Content-Length": 999 }).write(OUTPUT, () => response.destroy()),
  ];
  for (const cut of cuts) {
    await withStandIn(cut, async (client, session) => {
      await assert.rejects(client.health(), ConnectionError);
      await assert.rejects(session.readFile("file"), ConnectionError);
      await assert.rejects(collect(session.streamFile("file")), ConnectionError);
      await assert.rejects(collect(session.streamExec("true")), ConnectionError);
    });
  }
});

test("a signal that is already aborted sends nothing, and a finished call lets go of its signal", async () => {
  let requests = 0;
  await withStandIn(
    (_, response) => response.end(`{"count": ${++requests}}`),
    async (client) => {
      await assert.rejects(client.health({ signal: AbortSignal.abort() }), { name: "AbortError" });
      const { signal } = new AbortController();
      assert.deepEqual(await client.health({ signal }), { count: 1 });
      while (getEventListeners(signal, "abort").length > 0) await nextTurn();
    },
  );
});

test("an abort stops events that have already arrived", () =>
  withStandIn(answering(OUTPUT + RESULT), async (_, session) => {
    const controller = new AbortController();
    const stream = session.streamExec("true", { signal: controller.signal });
    await assert.rejects(resultOf(stream, () => controller.abort()), { name: "AbortError" });
  }));

test("a reader that fails hangs up, and keeps its own error", async () => {
  let hungUp: Promise<unknown> | undefined;
  await withStandIn(
    (_, response) => {
      hungUp = once(response, "close");
      response.write(BLOCK);
    },
    async (_, session) => {
      const failure = new Error("the disk is full");
      const chunks = session.streamFile("file");
      await chunks.next();
      await assert.rejects(chunks.throw(failure), (error) => error === failure);
      await hungUp;
    },
  );
});

test("no socket has a timeout", () =>
  withStandIn(answering("{}"), async (client) => {
    const timeouts: unknown[] = [];
    const note = (message: unknown) => timeouts.push((message as { request: ClientRequest }).request.socket?.timeout);
    subscribe("http.client.response.finish", note);
    await client.health();
    unsubscribe("http.client.response.finish", note);
    assert.deepEqual(timeouts, [undefined]);
  }));

/** Blocks, with a count of how far their source has run ahead of their reader. */
class Flow {
  mostUnderWay = 0;
  received = 0;

  async *source() {
    for (let count = 1; count <= BLOCKS; count++) {
      this.mostUnderWay = Math.max(this.mostUnderWay, count * BLOCK.length - this.received);
      yield BLOCK;
    }
  }

  async readSlowly(chunks: AsyncIterable<Buffer>) {
    for await (const chunk of chunks) {
      this.received += chunk.length;
      await turns(20);
    }
  }

  assertHeldBack() {
    assert.equal(this.received, BLOCKS * BLOCK.length);
    assert.ok(this.mostUnderWay < MOST_BYTES_UNDER_WAY, `${this.mostUnderWay} bytes were under way`);
  }
}

test("a slow runner holds back an upload", async () => {
  const flow = new Flow();
  await withStandIn(
    (request, response) => flow.readSlowly(request).then(() => response.end("{}")),
    async (_, session) => void (await session.writeFile("file", flow.source())),
  );
  flow.assertHeldBack();
});

test("a slow reader holds back a download", async () => {
  const flow = new Flow();
  await withStandIn(
    (_, response) => Readable.from(flow.source()).pipe(response),
    (_, session) => flow.readSlowly(session.streamFile("file")),
  );
  flow.assertHeldBack();
});
