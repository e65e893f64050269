// A server in a runner's place, for answers that a real runner does not give on demand.

import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import http, { type RequestListener } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";

import { Sandstep, type Session } from "sandstep";

const SESSION_ROUTE = "/v1/sessions/stand-in";

/** The session's id is `S`. The stand-in itself answers the request that makes its handle. */
export async function withStandIn(
  answer: RequestListener,
  work: (client: Sandstep, session: Session) => Promise<void>,
): Promise<void> {
  const directory = await mkdtemp(join(tmpdir(), "sandstep-stand-in-"));
  const socketPath = join(directory, "socket");
  const server = http.createServer((request, response) => {
    if (request.url === SESSION_ROUTE) response.end('{"sessionId": "S"}');
    else answer(request, response);
  });
  try {
    await once(server.listen(socketPath), "listening");
    const client = new Sandstep(socketPath);
    await work(client, await client.getSession("stand-in"));
  } finally {
    server.closeAllConnections();
    server.close();
    await rm(directory, { recursive: true });
  }
}
