// Requests that a real runner sends on to testkit/api/server.mjs.

import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { test } from "node:test";

import { refusal, sandstep } from "./site.js";

const API = "https://api.example.com";
const KEY = { connection: "site", credential: "API_KEY" };

test("the server gets the key and the caller's headers, and the runner's refusal is an error", async () => {
  const request = { ...KEY, url: new URL("/echo", API), headers: { "X-Own": "kept" } };
  const answer = await sandstep.forward(request);
  const seen = (await answer.json()) as Record<string, string>;
  assert.deepEqual([answer.status, seen["x-own"]], [200, "kept"]);
  assert.match(seen.authorization ?? "", /^Bearer /);
  await assert.rejects(answer.text(), TypeError);
  await refusal(sandstep.forward({ ...request, credential: "OTHER" }), "CREDENTIAL_NOT_ALLOWED");
});

// The Rust test checks what the server received.
test("a streamed body and a URL that needs escaping reach the server", async () => {
  const body = Readable.from(["in ", "pieces"]);
  const answer = await sandstep.forward({ ...KEY, method: "DELETE", url: `${API}/echo?q=é €%41`, body });
  assert.equal(answer.status, 200);
  answer.close();
});

test("the server's own status is no error", async () => {
  const answer = await sandstep.forward({ ...KEY, url: `${API}/redirect?to=/echo` });
  assert.equal(Math.floor(answer.status / 100), 3);
  answer.close();
});

test("the server's answer arrives before it has ended", async () => {
  const answer = await sandstep.forward({ ...KEY, url: `${API}/events` });
  let text = "";
  for await (const chunk of answer.stream()) {
    text += chunk;
    if (text.includes("first")) break;
  }
  assert.doesNotMatch(text, /second/);
});
