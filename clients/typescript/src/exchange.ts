// One request and its answer, on a connection of their own.
//
// The runner takes a hang-up as an order to cancel. So no connection is shared or has a timeout, and
// each is closed as soon as its caller aborts or stops reading.

import http, { type ClientRequest, type IncomingMessage, type OutgoingHttpHeaders } from "node:http";

import { ConnectionError } from "./errors.js";
import { upload, type Content } from "./upload.js";

export interface Outgoing {
  socketPath: string;
  method: string;
  path: string;
  headers: OutgoingHttpHeaders;
  content: Content | undefined;
  signal: AbortSignal | undefined;
}

export class Exchange {
  /** Settles when the status and the headers have arrived. */
  readonly head: Promise<IncomingMessage>;
  private readonly request: ClientRequest;
  private contentFailure: { thrown: unknown } | undefined;

  constructor(private readonly outgoing: Outgoing) {
    const { socketPath, method, path, headers, content, signal } = outgoing;
    this.throwIfAborted();
    this.request = http.request({ socketPath, method, path, headers, agent: false });

    this.head = new Promise((resolve, reject) => {
      this.request.once("response", resolve);
      this.request.on("error", (cause) => reject(this.explain("gave no answer", cause)));
    });

    const hangUp = () => this.hangUp();
    signal?.addEventListener("abort", hangUp);
    this.request.once("close", () => signal?.removeEventListener("abort", hangUp));

    upload(this.request, content).catch((thrown: unknown) => {
      if (this.request.destroyed) return;
      this.contentFailure = { thrown };
      // Ending the body here would have the runner take a part for the whole.
      this.hangUp();
    });
  }

  /** The answer's body, read only as fast as the caller takes it. Leaving early hangs up. */
  async *chunks(): AsyncGenerator<Buffer, void, undefined> {
    try {
      for await (const chunk of this.receive()) {
        this.throwIfAborted();
        yield chunk;
      }
      // After a hang-up, Node throws away what it has buffered, and may end the body without an error.
      this.throwIfAborted();
    } finally {
      this.hangUp();
    }
  }

  async bytes(): Promise<Buffer> {
    const chunks = [];
    for await (const chunk of this.chunks()) chunks.push(chunk);
    return Buffer.concat(chunks);
  }

  async text(): Promise<string> {
    const bytes = await this.bytes();
    return bytes.toString();
  }

  hangUp(): void {
    this.request.destroy();
  }

  throwIfAborted(): void {
    const { signal } = this.outgoing;
    if (signal?.aborted) throw signal.reason;
  }

  /** It stands apart from `chunks`, so that an error which a reader throws in is not blamed on the runner. */
  private async *receive(): AsyncGenerator<Buffer, void, undefined> {
    const response = await this.head;
    try {
      yield* response;
    } catch (cause) {
      throw this.explain("cut its answer short", cause);
    }
  }

  /** A connection that this side closed is no fault of the runner's, so the caller gets the real cause. */
  private explain(problem: string, cause: unknown): unknown {
    const { signal, socketPath } = this.outgoing;
    if (signal?.aborted) return signal.reason;
    if (this.contentFailure) return this.contentFailure.thrown;
    const detail = cause instanceof Error ? cause.message : String(cause);
    return new ConnectionError(`the runner at ${socketPath} ${problem}: ${detail}`, { cause });
  }
}
