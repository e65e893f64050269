// A stand-in for an API that takes a key, on Node's own HTTP/1.1, HTTP/2 and TLS.
//
// Usage: server.mjs ADDRESS CERTIFICATE KEY LOG
//
// It serves HTTPS on port 443 and HTTP on port 80, and adds a line of JSON to LOG for each request.
// Many of its routes send the caller's key back, each in another way.

import { createHash } from "crypto";
import { appendFileSync, readFileSync } from "fs";
import * as http from "http";
import { createSecureServer } from "http2";
import * as zlib from "zlib";

/**
 * Node gives requests of both versions of HTTP this one interface.
 * @typedef {{request: http.IncomingMessage, response: http.ServerResponse, url: URL, body: string}} Exchange
 */

const [address, certificate, privateKey, log] = process.argv.slice(2);
const MEBIBYTE = Buffer.alloc(1 << 20, "0123456789abcde\n");
/** @type {Array<() => void>} */
const waiting = [];
let lastKey = "";

/** @param {http.IncomingMessage} request */
function keyOf(request) {
  return String(request.headers["x-api-key"] ?? request.headers.authorization ?? "");
}

/** @param {http.IncomingMessage} request @param {number} bytes @param {string} body */
function record(request, bytes, body) {
  const { method, url, httpVersion: version, headers } = request;
  appendFileSync(log, JSON.stringify({ method, url, version, headers, bytes, body }) + "\n");
}

/** Waits until somebody asks for /release. */
function released() {
  return new Promise((resolve) => waiting.push(() => resolve(undefined)));
}

/**
 * A stream to the client, compressed as `?coding=` says, whatever the client accepts.
 * @param {Exchange} exchange
 * @returns {NodeJS.WritableStream}
 */
function bodyOf({ response, url }) {
  const coding = url.searchParams.get("coding");
  if (coding === null) return response;
  const options = { flush: zlib.constants.Z_SYNC_FLUSH };
  const compressor =
    coding === "gzip" ? zlib.createGzip(options)
    : coding === "deflate" ? zlib.createDeflate(options)
    : zlib.createBrotliCompress();
  response.setHeader("content-encoding", coding);
  compressor.pipe(response);
  return compressor;
}

/** @param {Exchange} exchange @param {Array<[string, unknown]>} events */
async function sendEvents(exchange, events) {
  exchange.response.setHeader("content-type", "text/event-stream");
  const body = bodyOf(exchange);
  for (const [name, data] of events) {
    if (name === "wait") await released();
    else body.write(`${name && `event: ${name}\n`}data: ${JSON.stringify(data)}\n\n`);
  }
  body.end();
}

/** @type {Record<string, (exchange: Exchange) => unknown>} */
const routes = {
  echo(exchange) {
    const { request, response } = exchange;
    const key = keyOf(request);
    if (request.httpVersion === "1.1") response.statusMessage = `OK ${key}`;
    response.setHeader("x-echo", key);
    response.setHeader("set-cookie", `key=${key}`);
    response.setHeader(`x-${key.replace(/^.* |[^\w-]/g, "")}`, "name");
    if (request.method !== "HEAD" && request.httpVersion !== "1.0") {
      response.setHeader("trailer", "x-last");
      response.addTrailers({ "x-last": key });
    }
    bodyOf(exchange).end(JSON.stringify(request.headers) + "\n");
  },
  async drip(exchange) {
    const body = bodyOf(exchange);
    for (const character of keyOf(exchange.request)) {
      body.write(character);
      await new Promise((resolve) => setTimeout(resolve, 2));
    }
    body.end();
  },
  encoded({ request, response }) {
    const key = keyOf(request);
    const base64 = (/** @type {string} */ text) => Buffer.from(text).toString("base64");
    response.end([encodeURIComponent(key), key.toUpperCase(), base64(key), base64(`-${key}`)].join("\n"));
  },
  // Gives the key of an earlier request, or a range of it.
  last({ request, response, url }) {
    const range = /(\d+)-(\d+)/.exec(request.headers.range ?? url.searchParams.get("range") ?? "");
    response.statusCode = range ? 206 : 200;
    response.end(range ? lastKey.slice(Number(range[1]), Number(range[2]) + 1) : lastKey);
  },
  // Breaks off in the middle of the key.
  cut({ request, response }) {
    response.setHeader("content-length", 1000);
    response.write(`start ${keyOf(request).slice(0, -1)}`, () => setTimeout(() => response.destroy(new Error("cut")), 50));
  },
  redirect({ request, response, url }) {
    const location = `${url.searchParams.get("to")}?from=${encodeURIComponent(keyOf(request))}`;
    response.writeHead(307, { location }).end();
  },
  async mebibytes({ response, url }) {
    const count = Number(url.searchParams.get("count"));
    response.setHeader("content-length", count * MEBIBYTE.length);
    for (let sent = 0; sent < count; sent++) {
      await new Promise((resolve) => response.write(MEBIBYTE, resolve));
    }
    response.end();
  },
  // Ends the connection after this answer, in good order.
  close({ request, response }) {
    if (request.httpVersion === "2.0") /** @type {any} */ (request).stream.session.close();
    else response.setHeader("connection", "close");
    response.end("closing\n");
  },
  events: (exchange) => sendEvents(exchange, [["", "first"], ["wait", null], ["", "second"]]),
  release({ response }) {
    waiting.splice(0).forEach((resolve) => resolve());
    response.end();
  },
  // OpenAI's chat completions. The answer repeats the key, and a stream waits after its first word.
  completions(exchange) {
    const key = keyOf(exchange.request);
    const choice = (/** @type {string} */ content) => ({ choices: [{ index: 0, delta: { content }, message: { content } }] });
    if (!exchange.body.includes('"stream"')) return exchange.response.end(JSON.stringify(choice(key)));
    return sendEvents(exchange, [["", choice("hello ")], ["wait", null], ["", choice(key)]]);
  },
  // Anthropic's messages, likewise.
  messages(exchange) {
    const usage = { input_tokens: 1, output_tokens: 1 };
    /** @type {(type: string, fields?: object) => [string, unknown]} */
    const event = (type, fields) => [type, { type, index: 0, ...fields }];
    const word = (/** @type {string} */ text) => event("content_block_delta", { delta: { type: "text_delta", text } });
    return sendEvents(exchange, [
      event("message_start", { message: { id: "1", type: "message", role: "assistant", content: [], usage } }),
      event("content_block_start", { content_block: { type: "text", text: "" } }),
      word("hello "),
      ["wait", null],
      word(keyOf(exchange.request)),
      event("content_block_stop"),
      event("message_stop"),
    ]);
  },
};

/** Passes `/proxy/PORT/REST` on to a server on loopback.
 * @param {Exchange} exchange */
function proxy({ request, response, url, body }) {
  const [, , port, ...rest] = url.pathname.split("/");
  const headers = { ...request.headers, host: `127.0.0.1:${port}` };
  const options = { host: "127.0.0.1", port, path: `/${rest.join("/")}`, method: request.method, headers };
  const forwarded = http.request(options, (answer) => {
    answer.pipe(response.writeHead(answer.statusCode ?? 502, answer.headers));
  });
  forwarded.on("error", () => response.destroy()).end(body);
}

/** @param {any} request @param {any} response */
function serve(request, response) {
  let bytes = 0;
  let body = "";
  request.on("error", () => {});
  response.on("error", () => {});
  request.on("data", (/** @type {Buffer} */ chunk) => {
    if (bytes < 4096) body += chunk.toString("utf8", 0, 4096);
    bytes += chunk.length;
  });
  request.on("end", () => {
    if (request.aborted) return;
    record(request, bytes, body);
    const url = new URL(`https://any${request.url}`);
    const route = url.pathname.startsWith("/proxy/") ? proxy : routes[url.pathname.split("/").pop() ?? ""];
    if (route) route({ request, response, url, body });
    else response.end(`hello ${bytes}\n`);
    lastKey = keyOf(request) || lastKey;
  });
}

/**
 * Sends the key in two frames of one message, and then echoes each frame of under 126 bytes.
 * @param {http.IncomingMessage} request @param {import("net").Socket} socket
 */
function serveWebSocket(request, socket) {
  record(request, 0, "");
  const nonce = `${request.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
  const accept = createHash("sha1").update(nonce).digest("base64");
  const frame = (/** @type {number} */ start, /** @type {Uint8Array} */ payload) =>
    Buffer.concat([Buffer.from([start, payload.length]), payload]);
  const key = Buffer.from(keyOf(request));
  socket.on("error", () => {});
  socket.write(`HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`);
  socket.write(frame(0x01, key.subarray(0, 15)));
  socket.write(frame(0x80, key.subarray(15)));
  socket.on("data", (received) => {
    const payload = received.subarray(6).map((byte, index) => byte ^ received[2 + (index % 4)]);
    const isClose = received[0] === 0x88;
    socket[isClose ? "end" : "write"](frame(received[0], payload));
  });
}

const tls = { cert: readFileSync(certificate), key: readFileSync(privateKey), allowHTTP1: true, maxSessionMemory: 1000 };
const secure = createSecureServer(tls, serve).on("upgrade", serveWebSocket);
const plain = http.createServer(serve).on("upgrade", serveWebSocket);
plain.listen(80, address, () => secure.listen(443, address, () => appendFileSync(log, "")));
