import { type Matcher, matchesError } from "../policy/classify.js";
import type { Duration } from "../runtime/duration.js";
import { checkOptions, describeType } from "../runtime/validation.js";
import type { MemoryStore } from "./memory-store.js";
import type { Awaitable, Retention } from "./repository.js";
import type { Codec } from "./result.js";
import type { Run } from "./run.js";
import type { DurableStore } from "./store.js";

/** The return value of a lookup: the operation's result, `"rerun"` if it had no effect, or `"refuse"`. */
export type Finding =
  | {
      /** The result to store and return. */
      result: unknown;
    }
  | "rerun"
  | "refuse";

/** The options of an `Idempotency` that a single call can override. */
export interface HandlerOptions {
  /** The errors that prove that the handler had no effect, so that its key is released. */
  releaseOn?: Matcher | readonly Matcher[];
  /** Declares that the handler calls `beginEffect()`. A failure before that call releases the key. */
  marksEffect?: boolean;
  /** What to do for a key whose earlier call may have taken effect. `"refuse"` by default. */
  onUnknown?: "refuse" | "rerun" | ((run: Run) => Awaitable<Finding>);
  /** Serializes results that are neither JSON nor bytes. */
  codec?: Codec;
}

/** The options of `Idempotency.run`. */
export interface RunOptions extends HandlerOptions {
  /** Bytes or JSON. A later call with the same key and a different payload throws `PayloadMismatch`. */
  payload?: unknown;
  /** Cancels the wait for the store, and aborts the handler's signal. The call inherits its deadline. */
  signal?: AbortSignal | null | undefined;
}

/** The options of an `Idempotency`. */
export interface IdempotencyOptions<Store = MemoryStore | DurableStore> extends HandlerOptions, Retention {
  /** A `MemoryStore` for one process, or a durable store such as a `RedisStore`. */
  store: Store;
  /** The maximum wait for a durable store, for the claim and again for the final write. 20 seconds by default. */
  storeTimeout?: Duration;
  /** Receives the errors that no call throws, such as a failed renewal. `console.warn` by default. */
  onError?: (error: unknown) => void;
}

const HANDLER_OPTIONS = ["releaseOn", "marksEffect", "onUnknown", "codec"];
export const RUN_OPTIONS = ["payload", "signal", ...HANDLER_OPTIONS];
export const CONSTRUCTOR_OPTIONS = ["store", "ttl", "lease", "storeTimeout", "onError", ...HANDLER_OPTIONS];

export function checkFunctionOptions(options: RunOptions, allowed: readonly string[]): void {
  checkOptions(options, allowed);
  const { releaseOn, onUnknown = "refuse", codec, signal } = options;
  for (const matcher of releaseOn === undefined ? [] : [releaseOn].flat()) {
    if (typeof matcher === "function") continue;
    throw new TypeError(`releaseOn must be error classes or predicates, got ${describeType(matcher)}`);
  }
  if (onUnknown !== "refuse" && onUnknown !== "rerun" && typeof onUnknown !== "function") {
    throw new TypeError(`onUnknown must be "refuse", "rerun" or a function, got ${String(onUnknown)}`);
  }
  if (codec !== undefined && (typeof codec?.encode !== "function" || typeof codec.decode !== "function")) {
    throw new TypeError(`codec must have the functions encode and decode, got ${describeType(codec)}`);
  }
  if (signal && !signal.throwIfAborted) {
    throw new TypeError(`signal must be an AbortSignal, got ${describeType(signal)}`);
  }
}

export const matchesReleaseOn = (releaseOn: HandlerOptions["releaseOn"], error: unknown): boolean =>
  [releaseOn ?? []].flat().some((matcher) => matchesError(matcher, error));
