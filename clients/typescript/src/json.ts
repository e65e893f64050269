// Reads the JSON of an answer. It checks only the outline, and trusts the runner for the fields.

import { ApiError, ProtocolError } from "./errors.js";
import type { ErrorDetails } from "./generated.js";

const QUOTED_CHARACTERS = 200;

export function parseObject(text: string): Record<string, unknown> {
  const value = tryParse(text);
  if (!isObject(value)) throw new ProtocolError(`expected a JSON object from the runner, but got ${quote(text)}`);
  return value;
}

/** The error that a failed answer, or the last line of a live stream, stands for. */
export function parseError(text: string, status?: number): ApiError | ProtocolError {
  const body = tryParse(text);
  const details = isObject(body) ? body.error : undefined;
  if (isErrorDetails(details)) return new ApiError(details, status);
  const subject = status === undefined ? "a stream's error" : `an answer with status ${status}`;
  return new ProtocolError(`${subject} has no error code: ${quote(text)}`);
}

function tryParse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function isErrorDetails(value: unknown): value is ErrorDetails {
  return isObject(value) && typeof value.code === "string" && typeof value.message === "string";
}

function quote(text: string): string {
  return JSON.stringify(text.slice(0, QUOTED_CHARACTERS));
}
