// Live streams: JSON lines that end with a result or an error.

import { StringDecoder } from "node:string_decoder";

import { ConnectionError } from "./errors.js";
import type { Exchange } from "./exchange.js";
import { EVENT_TYPES, type LiveEvent } from "./generated.js";
import { parseError, parseObject } from "./json.js";

/** The last event of a live stream. */
export interface ResultEvent<Result> {
  type: "result";
  /** What the call would have returned without streaming. */
  result: Result;
}

/**
 * Events as they happen, and then the result. A failure is thrown from the loop.
 * The request is sent when the loop starts, and leaving the loop early hangs up.
 */
export type LiveStream<Result> = AsyncGenerator<LiveEvent | ResultEvent<Result>, void, undefined>;

/** Reads a stream to its end, and returns its result. The next event waits until `onEvent` has settled. */
export async function resultOf<Result>(
  stream: LiveStream<Result>,
  onEvent?: (event: LiveEvent) => unknown,
): Promise<Result> {
  for await (const event of stream) {
    if (event.type === "result") return event.result;
    await onEvent?.(event);
  }
  throw new TypeError("the stream has no result left to give, because it was already read or closed");
}

/** A line of a type that only a later runner knows is left out. */
export async function* readEvents<Result>(exchange: Exchange): LiveStream<Result> {
  for await (const line of readLines(exchange.chunks())) {
    exchange.throwIfAborted();
    const event = parseObject(line);
    if (event.type === "error") throw parseError(line);
    if (event.type === "result") {
      exchange.hangUp();
      yield { type: "result", result: event.result as Result };
      return;
    }
    if (EVENT_TYPES.includes(event.type as string)) yield event as LiveEvent;
  }
  throw new ConnectionError("the runner ended a live stream before its result");
}

/** Gives only whole lines. A chunk may end anywhere, even inside a character. */
async function* readLines(chunks: AsyncIterable<Buffer>): AsyncGenerator<string, void, undefined> {
  const decoder = new StringDecoder("utf8");
  let unfinished = "";
  for await (const chunk of chunks) {
    const pieces = decoder.write(chunk).split("\n");
    const rest = pieces.pop() ?? "";
    for (const piece of pieces) {
      const line = unfinished + piece;
      unfinished = "";
      if (line !== "") yield line;
    }
    unfinished += rest;
  }
}
