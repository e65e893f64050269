// Turns a call on a route into a request, and its answer into JSON, bytes or events.

import type { OutgoingHttpHeaders } from "node:http";

import { readEvents, type LiveStream } from "./events.js";
import { Exchange } from "./exchange.js";
import { parseError, parseObject } from "./json.js";
import type { Content } from "./upload.js";

export interface CallOptions {
  /** Aborting it hangs up, and the call throws the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface KeyedOptions extends CallOptions {
  /** Makes the request safe to repeat: a repeat joins the first one's job, or gets its outcome. */
  idempotencyKey?: string | undefined;
}

export interface Call {
  route: { method: string; path: string };
  /** The values for the route's `{placeholders}`. */
  segments?: Record<string, string | number>;
  query?: object;
  headers?: OutgoingHttpHeaders;
  json?: object;
  content?: Content | undefined;
  options: KeyedOptions;
}

export class Transport {
  constructor(private readonly socketPath: string) {}

  async json<Answer>(call: Call): Promise<Answer> {
    const exchange = await this.succeed(call);
    return parseObject(await exchange.text()) as Answer;
  }

  async bytes(call: Call): Promise<Buffer> {
    const exchange = await this.succeed(call);
    return exchange.bytes();
  }

  async *chunks(call: Call): AsyncGenerator<Buffer, void, undefined> {
    const exchange = await this.succeed(call);
    yield* exchange.chunks();
  }

  async *events<Result>(call: Call): LiveStream<Result> {
    const exchange = await this.succeed({ ...call, headers: { Accept: "application/x-ndjson" } });
    yield* readEvents<Result>(exchange);
  }

  /** Sends the request, and leaves it to the caller to judge the answer. */
  send(call: Call): Exchange {
    const { signal, idempotencyKey } = call.options;
    const headers = { ...call.headers };
    if (idempotencyKey !== undefined) headers["Idempotency-Key"] = idempotencyKey;
    if (call.json) headers["Content-Type"] = "application/json";
    return new Exchange({
      socketPath: this.socketPath,
      method: call.route.method,
      path: pathOf(call) + queryOf(call),
      headers,
      content: call.json ? JSON.stringify(call.json) : call.content,
      signal,
    });
  }

  private async succeed(call: Call): Promise<Exchange> {
    const exchange = this.send(call);
    const { statusCode = 0 } = await exchange.head;
    if (statusCode >= 200 && statusCode < 300) return exchange;
    throw parseError(await exchange.text(), statusCode);
  }
}

function pathOf({ route, segments = {} }: Call): string {
  return route.path.replace(/\{(\w+)\}/g, (_, name: string) => {
    const value = segments[name] ?? "";
    if (value === "") throw new TypeError(`${route.method} ${route.path} needs a value for ${name}`);
    return encodeURIComponent(value);
  });
}

function queryOf({ query = {} }: Call): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== null);
  const pairs = given.map(([name, value]) => `${encodeURIComponent(name)}=${encodeURIComponent(value)}`);
  return pairs.length === 0 ? "" : `?${pairs.join("&")}`;
}
