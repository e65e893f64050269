// The ways in which a call fails. A call that is aborted throws its signal's reason instead.

import type { ErrorCode, ErrorDetails } from "./generated.js";

/** The base of this package's errors. */
export class SandstepError extends Error {
  override name = "SandstepError";
}

/** The runner refused the request, or the job could not give a result. */
export class ApiError extends SandstepError {
  override name = "ApiError";
  /** A later runner may send a code that this package does not list. */
  readonly code: ErrorCode;
  /** The same request may succeed later. */
  readonly retryable: boolean;
  /** The job, if the request got as far as becoming one. */
  readonly jobId: string | undefined;

  constructor(
    /** All that the runner said, such as the step's `exitCode` and the `artifactId` of its log. */
    readonly details: ErrorDetails,
    /** The HTTP status. An error that ends a live stream has none. */
    readonly status?: number,
  ) {
    super(details.message);
    this.code = details.code;
    this.retryable = details.retryable;
    this.jobId = details.jobId ?? undefined;
  }
}

/**
 * The runner could not be reached, or its answer was cut short.
 * The request may still have taken effect. `cause` has the system's error, if there was one.
 */
export class ConnectionError extends SandstepError {
  override name = "ConnectionError";
}

/** An answer arrived, but it is not one that the API describes. */
export class ProtocolError extends SandstepError {
  override name = "ProtocolError";
}
