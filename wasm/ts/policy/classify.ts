import {
  RESULT_ERROR,
  RESULT_NESTED_REJECTION,
  RESULT_NESTED_TIMEOUT,
  RESULT_VALUE,
} from "../generated/core.constants.js";
import { classify_attempt } from "../generated/core.js";
import { fromWord, getRegisters } from "../native/core.js";
import { type Ending, encodeEnding } from "../native/ending.js";
import type { Outcome } from "../native/enums.js";
import { findEndingSince } from "../runtime/ending.js";
import { Rejected, TimeoutError } from "../runtime/errors.js";
import { classifyError, classifyKnownError } from "./known-errors.js";
import { decodeReport, encodeHint, encodeReport, type Report, toReport } from "./report.js";

// biome-ignore lint/suspicious/noExplicitAny: as in `Promise.catch`, an error may be anything.
type Thrown = any;

/** An error class, or a predicate on errors. */
export type Matcher = (abstract new (...args: never[]) => Error) | ((error: Thrown) => unknown);

/** One of `on` and `classify` selects the failures to retry. An idempotent call needs neither. */
export type Classification =
  | {
      /** The errors that are safe to retry. */
      on: Matcher | readonly Matcher[];
      classify?: undefined;
    }
  | {
      /** Returns the outcome of a result or an error, or `undefined` for the default classification. */
      classify: (resultOrError: Thrown, threw: boolean) => Outcome | Report | undefined;
      on?: undefined;
    }
  | {
      /** Retries the errors that `classifyError` knows. */
      idempotent: true;
      on?: undefined;
      classify?: undefined;
    };

export function isGenerator(value: unknown): boolean {
  const tag =
    typeof value === "object" && (value as { [Symbol.toStringTag]?: unknown } | null)?.[Symbol.toStringTag];
  return tag === "Generator" || tag === "AsyncGenerator";
}

const isFunction = (value: unknown): boolean => typeof value === "function";

export function validateClassification({
  on,
  classify,
  idempotent,
}: Classification & { idempotent?: unknown }): void {
  const valid = on
    ? !classify && (isFunction(on) || (Array.isArray(on) && on.every(isFunction)))
    : isFunction(classify) || (classify === undefined && idempotent);
  if (!valid) {
    throw new TypeError(
      "options must set `idempotent: true`, or exactly one of `on` (error classes or a predicate) and `classify` " +
        `(a function, such as classifyError), got on: ${typeof on}, classify: ${typeof classify}`,
    );
  }
}

/** Duck typing, since an error class from another realm does not extend this realm's `Error`. */
const isErrorClass = (matcher: Matcher): boolean => "message" in (matcher.prototype ?? {});

const isTimeoutClass = (matcher: Matcher): boolean =>
  matcher === TimeoutError || (isErrorClass(matcher) && matcher.name.includes("Timeout"));

export function matchesError(matcher: Matcher, error: unknown): boolean {
  const isMatch = isErrorClass(matcher)
    ? error instanceof matcher
    : (matcher as (error: unknown) => unknown)(error);
  if (isMatch instanceof Promise)
    throw new TypeError("a predicate in `on` must not be async, but it returned a Promise");
  return !!isMatch;
}

/** What the runtime observed of an attempt that has finished. */
interface FinishedAttempt {
  /** The operation's result or error. */
  readonly value: unknown;
  readonly threw: boolean;
  readonly expired: boolean;
  readonly nestedEnding: Ending | undefined;
  readonly returnedFailure?: Ending | undefined;
  readonly initialAttachmentCount: number;
}

function getResultKind({ value, threw }: FinishedAttempt): number {
  if (!threw) return RESULT_VALUE;
  if (value instanceof Rejected) return RESULT_NESTED_REJECTION;
  return value instanceof TimeoutError ? RESULT_NESTED_TIMEOUT : RESULT_ERROR;
}

/** Returns the core's report for `attempt`, or `undefined` for a plain success. `id` is the native policy's. */
export function classifyAttempt(
  attempt: FinishedAttempt,
  { on, classify, idempotent }: Classification & { idempotent?: unknown },
  id: number,
): Report | undefined {
  const { value, threw } = attempt;
  if (isGenerator(value)) {
    throw new TypeError(
      "operation returned a generator, which would run after the attempt; use policy.stream",
    );
  }
  const usesKnownErrors = !on && (!classify || classify === classifyError);
  const classification = usesKnownErrors
    ? threw
      ? classifyKnownError(value, id, !!idempotent)
      : undefined
    : classify?.(value, threw);
  if (!threw && !classification) return undefined;
  if (classification instanceof Promise)
    throw new TypeError("`classify` must not be async, but it returned a Promise");
  const report = classification && toReport(classification);
  const matchers = (Array.isArray(on) ? on : on ? [on] : []) as Matcher[];
  // A failed response is not an error, so the error that the operation throws for it rarely names it as a cause.
  const cause = encodeEnding(
    findEndingSince(value, attempt.initialAttachmentCount) ?? (threw ? attempt.returnedFailure : undefined),
  );
  const nested = encodeEnding(attempt.nestedEnding);
  // A spread in the arguments would prevent inlining.
  const flags = classify_attempt(
    getResultKind(attempt),
    matchers.some((matcher) => matchesError(matcher, value)),
    !matchers.some((matcher) => isTimeoutClass(matcher) && value instanceof matcher),
    attempt.expired,
    !!report,
    report ? encodeReport(report) : 0,
    report ? encodeHint(report) : 0,
    cause[0],
    cause[1],
    cause[2],
    nested[0],
    nested[1],
    nested[2],
  );
  return decodeReport(flags, fromWord(getRegisters()[0]));
}
