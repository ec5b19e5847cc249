import {
  ENDING_REASON_MASK,
  ENDING_SPENT,
  ENDING_TIMED_OUT,
  ENDING_UNKNOWN,
} from "../generated/core.constants.js";
import { fromOptionalWord, getRegisters, toWord } from "./core.js";
import { REASONS, type Reason } from "./enums.js";

/** How a call ended. */
export interface Ending {
  /** Why the call ended, such as `"success"`, `"attempts"`, `"deadline"` or `"circuit_open"`. */
  readonly reason: Reason;
  /** The number of attempts started. Zero means that the call was rejected. */
  readonly attempts: number;
  /** The delay after which a retry may succeed, if it is known. */
  readonly retryAfterMs: number | undefined;
  /** Outer policies must propagate this failure without retrying it. */
  readonly spent: boolean;
  /** An operation that is not idempotent may have taken effect. */
  readonly unknown: boolean;
  /** @internal The last attempt timed out. The property is not enumerable. */
  readonly timedOut?: boolean;
}

/** Returns the three arguments that the binding takes for an optional ending. */
export function encodeEnding(
  ending: Ending | undefined,
): [flags: number, attempts: number, retryAfterMs: number] {
  if (!ending) return [ENDING_REASON_MASK, 0, 0];
  const flags =
    REASONS.indexOf(ending.reason) |
    (ending.spent ? ENDING_SPENT : 0) |
    (ending.unknown ? ENDING_UNKNOWN : 0) |
    (ending.timedOut ? ENDING_TIMED_OUT : 0);
  return [flags, ending.attempts, toWord(ending.retryAfterMs ?? Infinity)];
}

/** Decodes the optional ending in the three registers that start at `firstIndex`. */
export function readEnding(firstIndex = 0): Ending | undefined {
  const words = getRegisters();
  const flags = words[firstIndex] as number;
  const reason = REASONS[flags & ENDING_REASON_MASK];
  if (!reason) return undefined;
  const ending = {
    reason,
    attempts: (words[firstIndex + 1] as number) >>> 0,
    retryAfterMs: fromOptionalWord(words[firstIndex + 2] as number),
    spent: (flags & ENDING_SPENT) > 0,
    unknown: (flags & ENDING_UNKNOWN) > 0,
  };
  return flags & ENDING_TIMED_OUT ? Object.defineProperty(ending, "timedOut", { value: true }) : ending;
}
