import { BLOCK_SCOPE, FORWARDED_ENDING_REGISTER } from "../generated/core.constants.js";
import { handle_call_end, update_write_state } from "../generated/core.js";
import { loadCore } from "../native/core.js";
import { type Ending, encodeEnding, readEnding } from "../native/ending.js";
import { combineSignals } from "./abort-signals.js";
import type { Clock } from "./clock.js";
import { type Duration, parseDurationMs, validateMs } from "./duration.js";
import { TimeoutError } from "./errors.js";
import { type CallRecorder, globalState } from "./global-state.js";
import { checkOptions } from "./validation.js";

/** Shared with other copies of the package. Increment the version when the interface of `Scope` changes. */
const SCOPE = /* @__PURE__ */ Symbol.for("yanagi.scope.v3");

export const getScope = (signal: AbortSignal | null | undefined): Scope | undefined =>
  (signal as { [SCOPE]?: Scope } | undefined)?.[SCOPE];

/** A block of work with a deadline. Its signal passes the deadline to nested calls, and it records their endings. */
export class Scope {
  kind: number = BLOCK_SCOPE;
  /** The enclosing scope, to which endings are forwarded. */
  parent: Scope | undefined;
  /** The ending of the latest nested call that failed, merged with those of earlier failures. */
  nestedEnding: Ending | undefined;
  /** The ending of the latest nested call that failed and returned its last result, such as a 503 response. */
  returnedFailure: Ending | undefined;
  /** The core's record of the nested calls that are not idempotent. */
  writeState = 0;
  /** For an attempt in progress, the engine whose concurrency permit its call holds. */
  permitOwner: object | undefined;
  /** `signal` does not abort with `outer`. Set it before reading `signal`. */
  isDetached = false;
  requestId: string | undefined;
  /** The block has finished, so the deadline no longer applies to work that outlives it. */
  closed = false;
  #controller: AbortController | undefined;
  #signal: AbortSignal | undefined;

  /** `signal` follows `outer` even after the scope closes, so that it can abort a streaming body. */
  constructor(
    readonly clock: Clock,
    public expiresAt: number,
    readonly outer?: AbortSignal | null,
  ) {
    this.parent = getScope(outer);
  }

  /** Created lazily, since an `AbortSignal` is expensive. */
  get signal(): AbortSignal {
    if (!this.#signal) {
      this.#controller ??= new AbortController();
      this.#signal =
        this.outer && !this.isDetached
          ? combineSignals(this.#controller, this.outer)
          : this.#controller.signal;
      Object.defineProperty(this.#signal, SCOPE, { value: this });
    }
    return this.#signal;
  }

  get remainingMs(): number {
    return this.closed ? Infinity : Math.max(0, this.expiresAt - this.clock.now());
  }

  abort(reason: unknown): void {
    this.#controller ??= new AbortController();
    this.#controller.abort(reason);
  }

  /** Records the ending of a nested call in this scope and those that enclose it. */
  handleCallEnd(ending: Ending): void {
    loadCore();
    handle_call_end(this.kind, ...encodeEnding(this.nestedEnding), ...encodeEnding(ending));
    this.nestedEnding = readEnding();
    const forwarded = readEnding(FORWARDED_ENDING_REGISTER);
    if (forwarded) this.parent?.handleCallEnd(forwarded);
  }

  /** Sets `returnedFailure` in this scope and those that enclose it, up to the nearest attempt. */
  handleReturnedFailure(ending: Ending): void {
    this.returnedFailure = ending;
    if (this.kind === BLOCK_SCOPE) this.parent?.handleReturnedFailure(ending);
  }

  /** Records, in this scope only, the start of a call that is not idempotent, or its `ending`. */
  handleWrite(ending?: Ending): void {
    this.writeState = update_write_state(this.writeState, ...encodeEnding(ending));
  }
}

/** Returns `scope` and the scopes that enclose it. */
export function listScopes<T extends { parent: T | undefined }>(scope: T | undefined): T[] {
  const scopes = [];
  for (let current = scope; current; current = current.parent) scopes.push(current);
  return scopes;
}

/**
 * Records the start of a call in `parent`, `ambient` and their parents, without changing the registers.
 * Returns a function that records its end.
 */
export function recordCallStart(
  parent: CallRecorder | undefined,
  ambient: CallRecorder | undefined,
  idempotent: boolean | undefined,
): ((ending: Ending) => void) | undefined {
  if (!parent && !ambient) return undefined;
  const parents = listScopes(parent);
  const writeScopes = new Set(idempotent ? [] : [...parents, ...listScopes(ambient)]);
  for (const scope of writeScopes) scope.handleWrite();
  return (ending) => {
    for (const scope of writeScopes) scope.handleWrite(ending);
    parent?.handleCallEnd(ending);
    if (ambient && !parents.includes(ambient)) ambient.handleCallEnd(ending);
  };
}

/** Opens a scope that lasts at most `ms` within `outer`. Returns it with a function that closes it. */
export function openScope(ms: number, outer: AbortSignal | null | undefined): [Scope, () => void] {
  const { clock } = globalState;
  const timeoutMs = Math.min(ms, remainingMs(outer));
  const scope = new Scope(clock, clock.now() + timeoutMs, outer);
  scope.requestId = getScope(outer)?.requestId;
  const handleTimeout = (): void => scope.abort(new TimeoutError(`the deadline of ${timeoutMs} ms expired`));
  const cancelTimer = timeoutMs < Infinity ? clock.timer(timeoutMs, handleTimeout) : undefined;
  const closeScope = (): void => {
    scope.closed = !scope.signal.aborted;
    cancelTimer?.();
  };
  return [scope, closeScope];
}

/**
 * Reads the deadline that a signal carries.
 * @param signal The signal of an attempt, a request or a `deadline` block.
 * @returns The milliseconds until its deadline, or `Infinity` if it has none.
 */
export const remainingMs = (signal: AbortSignal | null | undefined): number =>
  getScope(signal)?.remainingMs ?? Infinity;

/**
 * Runs `work` with a signal that carries a deadline. Every call that is given that signal inherits the deadline.
 * @param limit The time until the signal aborts with a `TimeoutError`.
 * @param work Receives the signal. It is not interrupted unless it observes the signal.
 * @param options `signal` is an enclosing signal, whose deadline applies if it is earlier.
 * @returns The result of `work`.
 * @throws ConfigError if `limit` is not a duration with its unit.
 */
export async function deadline<T>(
  limit: Duration | { ms: number },
  work: (signal: AbortSignal) => T | PromiseLike<T>,
  options: { signal?: AbortSignal | undefined } = {},
): Promise<T> {
  checkOptions(options, ["signal"]);
  const ms = typeof limit === "object" ? validateMs("ms", limit.ms) : parseDurationMs("deadline", limit);
  const [scope, closeScope] = openScope(Math.floor(ms), options.signal);
  try {
    return await work(scope.signal);
  } finally {
    closeScope();
  }
}
