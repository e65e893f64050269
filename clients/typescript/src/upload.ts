// Sends a request's body, no faster than the runner takes it.

import type { ClientRequest } from "node:http";
import { Readable } from "node:stream";

/** Text, which is sent as UTF-8; bytes; or a stream of either, such as a `Readable`. */
export type Content = string | Uint8Array | AsyncIterable<string | Uint8Array>;

/** Rejects only if the content itself fails. The request reports its own failures. */
export async function upload(request: ClientRequest, content: Content | undefined): Promise<void> {
  if (content === undefined) {
    request.end();
  } else if (typeof content === "string" || content instanceof Uint8Array) {
    request.setHeader("Content-Length", Buffer.byteLength(content));
    request.end(content);
  } else {
    await uploadStream(request, content);
  }
}

async function uploadStream(request: ClientRequest, chunks: AsyncIterable<string | Uint8Array>): Promise<void> {
  // Node does not frame the body of a GET or a DELETE unless it is told to.
  if (!request.hasHeader("Content-Length")) request.setHeader("Transfer-Encoding", "chunked");
  // The runner can then refuse the request while the source still has nothing to send.
  request.flushHeaders();
  // A source that is waiting for data would not notice that the loop below wants to end.
  if (chunks instanceof Readable) request.once("close", () => chunks.destroy());

  for await (const chunk of chunks) {
    if (!request.destroyed) await write(request, chunk);
    if (request.destroyed) return;
  }
  request.end();
}

/** Waits until the kernel has the chunk, so that the source may fill the same buffer again. */
function write(request: ClientRequest, chunk: string | Uint8Array): Promise<void> {
  return new Promise((resolve) => {
    const finish = () => {
      request.off("close", finish);
      resolve();
    };
    request.on("close", finish);
    request.write(chunk, finish);
  });
}
