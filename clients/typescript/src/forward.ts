// A request that the runner sends on to a server, with a key that the caller never sees.

import type { IncomingHttpHeaders, OutgoingHttpHeaders } from "node:http";

import type { Exchange } from "./exchange.js";
import { ROUTES } from "./generated.js";
import { parseError } from "./json.js";
import type { CallOptions, Transport } from "./transport.js";
import type { Content } from "./upload.js";

export interface ForwardRequest {
  /** A connection. Its team's rules apply. */
  connection: string;
  /** One of that team's credentials. */
  credential: string;
  /** The server's https URL, with its query. */
  url: string | URL;
  /** `GET` by default. */
  method?: "GET" | "POST" | "PUT" | "PATCH" | "DELETE" | undefined;
  /** Headers for the server. Send no key of your own. */
  headers?: OutgoingHttpHeaders | undefined;
  body?: Content | undefined;
}

/** The server's answer, whatever its status. Read its body once, or close it. */
export class ForwardedResponse {
  private isTaken = false;

  constructor(
    private readonly exchange: Exchange,
    readonly status: number,
    /** The names are in lower case. */
    readonly headers: IncomingHttpHeaders,
  ) {}

  /** The body as it arrives. Leaving the loop early hangs up. */
  async *stream(): AsyncGenerator<Buffer, void, undefined> {
    yield* this.take().chunks();
  }

  async bytes(): Promise<Buffer> {
    return this.take().bytes();
  }

  async text(): Promise<string> {
    return this.take().text();
  }

  async json(): Promise<unknown> {
    return JSON.parse(await this.text());
  }

  /** Hangs up without reading the body. */
  close(): void {
    this.isTaken = true;
    this.exchange.hangUp();
  }

  private take(): Exchange {
    if (this.isTaken) throw new TypeError("the body of this answer was already read or closed");
    this.isTaken = true;
    return this.exchange;
  }
}

export async function forward(
  transport: Transport,
  request: ForwardRequest,
  options: CallOptions,
): Promise<ForwardedResponse> {
  const route = { ...ROUTES.forward, method: request.method ?? "GET" };
  const headers = {
    ...request.headers,
    "Sandstep-Connection": request.connection,
    "Sandstep-Credential": request.credential,
    "Sandstep-Url": escapeForHeader(String(request.url)),
  };
  const exchange = transport.send({ route, headers, content: request.body, options });
  const head = await exchange.head;
  const status = head.statusCode ?? 0;
  // Only this header tells the server's 403 from the runner's.
  if (head.headers["sandstep-forwarded"] === undefined) throw parseError(await exchange.text(), status);
  return new ForwardedResponse(exchange, status, head.headers);
}

/** Escapes what is not printable ASCII. The rest stays as it is, so the runner judges what the caller wrote. */
function escapeForHeader(url: string): string {
  return url.replace(/[^!-~]+/g, encodeURIComponent);
}
