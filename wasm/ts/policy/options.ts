// A protected operation, and the options of a call.

import type { Ending } from "../native/ending.js";
import { type Duration, parseDurationMs, validateMs } from "../runtime/duration.js";
import type { Classification } from "./classify.js";
import type { LimitOptions } from "./limits.js";

/** The argument of an operation. */
export interface Attempt<Address = string> {
  /** Starts at 1, and counts hedges. */
  readonly number: number;
  /** The attempt's timeout, or `Infinity`. */
  readonly timeoutMs: number;
  /** The time until that timeout expires. */
  readonly remainingMs: number;
  /** The address of the selected endpoint, if the policy has endpoints. */
  readonly endpoint: Address;
  /** Aborts on timeout, on cancellation, or when a hedge succeeds first. It passes the deadline to nested calls. */
  readonly signal: AbortSignal;
  /**
   * Replaces the `cost` that this attempt was charged with its real cost. It also works after the attempt ends.
   * @param cost The real cost, which is rounded up.
   * @throws RangeError if `cost` is negative or not finite.
   */
  correctCost(cost: number): void;
}

/** One attempt of a call. It may run several times, and concurrently if the call is hedged. */
export type Operation<T, Address = string> = (attempt: Attempt<Address>) => T | PromiseLike<T>;

/** The options of every call. */
export interface CallOptions extends LimitOptions {
  /** The call may be retried or hedged even after an attempt that may have taken effect. */
  idempotent?: boolean | undefined;
  /** A read-only endpoint can serve the call. */
  readOnly?: boolean | undefined;
  /** The limit for the whole call, such as `"2s"`. It can only shorten the policy's timeouts. */
  timeout?: Duration | undefined;
  /** Like `timeout`, for a remaining time that the caller has computed. */
  deadlineMs?: number | undefined;
  /** The timeout of the client that the operation uses. It extends the timeouts that the policy does not set. */
  clientTimeoutMs?: number | undefined;
  /** The operation's path or name, or a number from 1 to 65,535. An open breaker admits a route that has not failed. */
  route?: string | number | undefined;
  /** Identifies the call in events and headers. By default, one is generated on first use. */
  requestId?: string | undefined;
}

export const CALL_OPTIONS = [
  "idempotent",
  "readOnly",
  "timeout",
  "deadlineMs",
  "clientTimeoutMs",
  "route",
  "requestId",
  "cost",
  "limitKey",
];

/** Returns the shorter of `timeout` and `deadlineMs`, or `Infinity`. */
export function getOwnLimitMs({ timeout, deadlineMs }: CallOptions): number {
  const ms = deadlineMs === undefined ? Infinity : validateMs("deadlineMs", deadlineMs);
  return timeout === undefined ? ms : Math.min(ms, parseDurationMs("timeout", timeout));
}

export interface BaseRunOptions<T = unknown, Fallback = never> extends CallOptions {
  /** Cancels the call. If it belongs to an attempt or a request, the call inherits its deadline. */
  signal?: AbortSignal | null | undefined;
  /** Returns the result of a failed or rejected call, unless the reason is `permanent` or `cancelled`. */
  fallback?: ((cause: unknown, ending: Ending) => Fallback | PromiseLike<Fallback>) | undefined;
  /** Releases a result that is not returned to the caller: that of a retried attempt or a losing hedge. */
  discard?: ((result: T) => unknown) | undefined;
}

/** The options of `Policy.run` and `Policy.stream`. */
export type RunOptions<T = unknown, Fallback = never> = BaseRunOptions<T, Fallback> & Classification;

export const RUN_OPTIONS = ["on", "classify", "signal", "fallback", "discard", ...CALL_OPTIONS];

export type AnyOperation = Operation<unknown, never>;
export type AnyOptions = RunOptions<never, unknown> & {
  /** Set for an HTTP request. */
  http?: {
    method: string;
    /** The URL, or the path under each endpoint. */
    address: string;
    /** Whether `response` succeeds without classification. */
    isPlainSuccess(response: Response): boolean;
  };
  /** Set if the result is read after the call ends, so each attempt's signal keeps following the caller's. */
  transfer?: {
    /** Attempts may run concurrently. */
    overlap: boolean;
    /** The permit outlives a call that returns a result, and `handleResult` must release it. */
    keepsPermit: boolean;
    /** Returns what the caller receives for the last attempt's result. */
    handleResult(result: unknown, ending: Ending, releasePermit: (() => void) | undefined): unknown;
    /** Receives the error or result of a call that did not succeed. */
    handleFailure?(value: unknown, ending: Ending): void;
  };
};
