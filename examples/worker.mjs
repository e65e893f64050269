// Runs one step on a Sandstep runner, with the standard library alone.
//
// Usage: node worker.mjs SOCKET shell|container-step REQUEST_JSON

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

/** @typedef {{ code?: string, message: string, retryable: boolean }} Failure */
/** @typedef {{ passed?: boolean, error?: Failure }} Answer */

const TRIES = 5;

/**
 * Shows the step's output as it comes, and returns its answer.
 * @type {(socketPath: string, kind: string, request: string, key: string) => Promise<Answer>}
 */
const attempt = async (socketPath, kind, request, key) => {
  const headers = { Accept: "application/x-ndjson", "Idempotency-Key": key };
  const call = http.request({ socketPath, method: "POST", path: `/v1/${kind}`, headers });
  const [response] = await once(call.end(request), "response");
  for await (const line of createInterface({ input: response })) {
    const event = JSON.parse(line);
    if (event.result || event.error) return event.result || { error: event.error };
    process.stderr.write(event.data || "");
  }
  throw new Error("the runner hung up");
};

/**
 * Every try has the same key, so at most one commit lands.
 * @type {(socketPath: string, kind: string, request: string) => Promise<Answer>}
 */
const runStep = async (socketPath, kind, request) => {
  const key = randomUUID();
  for (let tries = 1; ; tries++) {
    const answer = await attempt(socketPath, kind, request, key).catch((cause) => ({
      error: { message: String(cause), retryable: true },
    }));
    if (!answer.error || !answer.error.retryable || tries === TRIES) return answer;
    await sleep(1000 * (2 ** tries - 1));
  }
};

const [socketPath, kind, request] = process.argv.slice(2);
if (!request) throw new Error("usage: node worker.mjs SOCKET shell|container-step REQUEST_JSON");
runStep(socketPath, kind, request).then((answer) => {
  console.log(JSON.stringify(answer));
  process.exitCode = answer.error || answer.passed === false ? 1 : 0;
});
