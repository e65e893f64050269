// What the package exports.

export { Sandstep } from "./client.js";
export { Command } from "./command.js";
export { ApiError, ConnectionError, ProtocolError, SandstepError } from "./errors.js";
export { resultOf, type LiveStream, type ResultEvent } from "./events.js";
export { ForwardedResponse, type ForwardRequest } from "./forward.js";
export * from "./generated.js";
export { Session, type Exec } from "./session.js";
export type { CallOptions, KeyedOptions } from "./transport.js";
export type { Content } from "./upload.js";
