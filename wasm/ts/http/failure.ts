import { FETCH_NOT_SENT_ERRORS, NOT_SENT_ERRORS, PERMANENT_ERRORS } from "../generated/core.constants.js";
import type { Outcome } from "../native/enums.js";
import { createErrorMatcher } from "../policy/known-errors.js";
import { collectCauses } from "../runtime/ending.js";
import { isStream } from "./body.js";
import { isConnectError } from "./connect-errors.js";

/** Returns the outcome for an `error` from `fetch`, or `undefined` if the request may have been sent. */
export function classifyConnectError(error: unknown): Outcome | undefined {
  const isKnownAs = createErrorMatcher(error);
  if (isKnownAs(PERMANENT_ERRORS)) return "permanent";
  const isNotSent =
    isKnownAs(NOT_SENT_ERRORS, FETCH_NOT_SENT_ERRORS) || [...collectCauses(error)].some(isConnectError);
  return isNotSent ? "transient" : undefined;
}

export const isOffline = (): boolean => globalThis.navigator?.onLine === false;

/** Whether `fetch` rejects these arguments. It throws the same `TypeError` as for a network error. */
export function isMalformed(url: string, init: RequestInit): boolean {
  try {
    // The attempt consumed the stream, so substitute a new one.
    new Request(url, { ...init, body: isStream(init.body) ? new ReadableStream() : init.body, signal: null });
    return false;
  } catch {
    return true;
  }
}
