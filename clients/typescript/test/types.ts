// What the shipped declarations accept and refuse. This file is compiled, and never run.

import type { ErrorCode, Sandstep, Session } from "sandstep";

export async function requests(client: Sandstep, session: Session): Promise<void> {
  const step = { connection: "site", image: "node", command: "true" };
  await client.shell({ ...step, branch: "main", network: "egress", message: undefined });
  await client.shell({ ...step, ref: "v1", services: [{ name: "db", image: "db", port: 1 }] });
  // @ts-expect-error A service needs a port.
  await client.shell({ ...step, branch: "main", services: [{ name: "db", image: "db" }] });
  // @ts-expect-error There is no such network.
  await client.shell({ ...step, branch: "main", network: "host" });

  await session.exec({ argv: ["true"], cwd: "src" });
  // @ts-expect-error It takes only one of the two.
  await session.exec({ argv: ["true"], command: "true" });
  // @ts-expect-error It needs one of the two.
  await session.exec({ cwd: "src" });
  // @ts-expect-error The field is misspelt.
  await session.exec({ command: "true", timeout: 1 });
}

export async function answers(session: Session): Promise<unknown[]> {
  const seen: unknown[] = [];
  for await (const event of session.streamExec("true")) {
    if (event.type === "stdout") seen.push(event.data.length);
    if (event.type === "result") seen.push(event.result.timedOut);
    // @ts-expect-error Only output has data.
    if (event.type === "phase") seen.push(event.data);
    // @ts-expect-error A command's result is not a step's.
    if (event.type === "result") seen.push(event.result.passed);
  }
  return seen;
}

export const codes: ErrorCode[] = ["QUEUE_FULL", "A_CODE_OF_A_LATER_RUNNER"];
