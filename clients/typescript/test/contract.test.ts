// The client keeps up with docs/openapi.json.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { resultOf, type Sandstep, type Session } from "sandstep";

import { step, variable } from "./site.js";
import { withStandIn } from "./stand-in.js";

interface Operation {
  parameters?: Array<{ name: string; in: string }>;
  requestBody?: object;
  responses: { 200: { content?: object } };
}

const NDJSON = "application/x-ndjson";
const PACKAGE = join(variable("TEST_REPOSITORY"), "clients/typescript");
const ORDINARY_HEADERS = ["accept", "connection", "content-length", "content-type", "host"];

test("the generated types match the description", () => {
  const fresh = execFileSync(process.execPath, [join(PACKAGE, "scripts/generate.mjs"), "--print"]);
  const committed = readFileSync(join(PACKAGE, "src/generated.ts"));
  assert.ok(fresh.equals(committed), "src/generated.ts is stale; run `node clients/typescript/scripts/generate.mjs`");
});

test("the client can send every route, parameter, header and body, and ask for every stream", async () => {
  const sent = new Set<string>();
  await withStandIn(
    (request, response) => {
      const url = new URL(request.url ?? "", "http://localhost");
      const route = `${request.method} ${url.pathname.replace("/S", "/{id}").replace("/7", "/{commandId}")}`;
      const headers = Object.keys(request.headers).filter((name) => !ORDINARY_HEADERS.includes(name));
      sent.add(route);
      for (const name of url.searchParams.keys()) sent.add(`${route} query ${name}`);
      for (const name of headers) sent.add(`${route} header ${name}`);
      if (Number(request.headers["content-length"]) > 0) sent.add(`${route} body`);
      if (request.headers.accept === NDJSON) sent.add(`${route} stream`);
      response.setHeader("Sandstep-Forwarded", "1");
      response.end('{"type": "result", "sessions": []}\n');
    },
    callEverything,
  );
  const described = describedFeatures();
  assert.deepEqual([...described].filter((feature) => !sent.has(feature)), [], "the client lacks these");
  assert.deepEqual([...sent].filter((feature) => !described.has(feature)), [], "the API lacks these");
});

function describedFeatures(): Set<string> {
  const text = readFileSync(join(PACKAGE, "../../docs/openapi.json"), "utf8");
  const paths: Record<string, Record<string, Operation>> = JSON.parse(text).paths;
  const features = new Set<string>();
  for (const [path, methods] of Object.entries(paths)) {
    for (const [method, operation] of Object.entries(methods)) {
      const route = `${method.toUpperCase()} ${path}`;
      features.add(route);
      for (const { name, in: place } of operation.parameters ?? []) {
        if (place === "header") features.add(`${route} header ${name.toLowerCase()}`);
        else if (place !== "path") features.add(`${route} ${place} ${name}`);
      }
      if (operation.requestBody) features.add(`${route} body`);
      if (NDJSON in (operation.responses[200].content ?? {})) features.add(`${route} stream`);
    }
  }
  return features;
}

async function callEverything(client: Sandstep, session: Session): Promise<void> {
  const keyed = { idempotencyKey: "key" };
  const cache = { connection: "site", name: "npm" };
  const filter = { limit: 1, before: "b", connection: "c", branch: "b", label: "l", key: "k", idPrefix: "i" };
  const methods = ["GET", "POST", "PUT", "PATCH", "DELETE"] as const;
  const server = { connection: "site", credential: "KEY", url: "https://example.com" };
  const command = session.command(7);
  await Promise.all([
    resultOf(client.streamShell(step("true"), keyed)),
    resultOf(client.streamContainerStep({ connection: "site", image: "image" }, keyed)),
    resultOf(client.streamPush("S", { patchSha256: "00" })),
    resultOf(client.followJob("S", { stdoutOffset: 0, stderrOffset: 0 })),
    client.listJobs({ ...filter, state: "passed" }),
    client.getJob("S"),
    client.cancelJob("S"),
    client.cancelTeam("web"),
    client.confirmPush("S", 1),
    client.readArtifact("S", { stream: "stdout" }),
    client.listCaches(cache),
    client.clearCaches(cache),
    client.health(),
    client.policy(),
    client.metrics(),
    client.openapi(),
    ...methods.map((method) => client.forward({ ...server, method }).then((answer) => answer.bytes())),
    client.openSession({}, keyed),
    client.listSessions(),
    session.describe(),
    resultOf(session.streamExec("true")),
    session.listCommands(),
    session.readFile("a"),
    session.writeFile("a", "text"),
    session.listDirectory(),
    session.diff(),
    resultOf(session.streamCommit({}, keyed)),
    session.close(),
    resultOf(command.follow()),
    command.write("text", { close: true }),
    command.resize({ rows: 1, columns: 1 }),
    command.kill(),
  ]);
}
