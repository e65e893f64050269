// The real runner of these tests. tests/e2e/typescript_client.rs starts it, and names it in variables.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { ApiError, Sandstep, type ErrorCode, type LiveEvent, type Session, type ShellRequest } from "sandstep";

export function variable(name: string): string {
  const value = process.env[name];
  assert.ok(value, `${name} is not set; run these tests with \`cargo test --test e2e typescript_client\``);
  return value;
}

export const sandstep = new Sandstep(variable("TEST_SOCKET"));
export const SANDBOX = { connection: "site", image: variable("TEST_IMAGE") };

export const newBranch = () => `auto/${randomUUID()}`;

/** A shell step on a branch of its own. */
export function step(command: string, fields: Partial<ShellRequest> = {}): ShellRequest {
  return { ...SANDBOX, branch: newBranch(), command, ...fields };
}

export function inSession(work: (session: Session) => Promise<void>): Promise<void> {
  return sandstep.withSession({ ...SANDBOX, branch: newBranch() }, work);
}

export async function refusal(call: Promise<unknown>, code: ErrorCode): Promise<ApiError> {
  const error = await call.then(
    (answer) => assert.fail(`expected ${code}, but got ${JSON.stringify(answer)}`),
    (thrown: unknown) => thrown,
  );
  assert.ok(error instanceof ApiError, String(error));
  assert.equal(error.code, code, error.message);
  return error;
}

/** Asks again and again, until the condition holds. */
export async function until(condition: () => Promise<boolean>): Promise<void> {
  while (!(await condition())) await sleep(10);
}

export async function collect<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

export function outputOf(events: Array<LiveEvent | { type: "result" }>, stream: "stdout" | "stderr"): string {
  return events.map((event) => (event.type === stream ? event.data : "")).join("");
}
