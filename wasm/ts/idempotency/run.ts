import { encodeEnding } from "../native/ending.js";
import { globalState } from "../runtime/global-state.js";
import { getScope, remainingMs, Scope } from "../runtime/scope.js";
import type { RecordRepository } from "./repository.js";

/** The argument of a handler. */
export interface Run {
  /** The call's idempotency key. */
  readonly key: string;
  /** The same for this scope and key in every process and language. Use it as a downstream idempotency key. */
  readonly stableKey: string;
  /**
   * Aborts if the lease is lost or the caller's `signal` aborts, and carries the caller's deadline. Pass it to
   * nested calls.
   */
  readonly signal: AbortSignal;
  /**
   * With `marksEffect`, declares that a later failure may have taken effect.
   * @throws The reason of `signal` if it has aborted, which is `LeaseLost` if another call has taken over the record.
   */
  beginEffect(): void;
}

/** The signals through which a caller reaches an execution. */
export interface CallerSignals {
  /** Cancels the execution, and limits the claim to its deadline. */
  readonly signal?: AbortSignal | null | undefined;
  /** The scope of an HTTP request. Its deadline limits the claim, but it does not cancel the handler. */
  readonly requestScope?: Scope | undefined;
}

export class ActiveRun implements Run {
  readonly #repository: RecordRepository;
  readonly #caller: CallerSignals;
  readonly #declareEffect: () => void;
  #scope: Scope | undefined;
  /** The handler has ended. */
  isClosed = false;

  constructor(
    repository: RecordRepository,
    readonly key: string,
    caller: CallerSignals,
    declareEffect: () => void,
  ) {
    this.#repository = repository;
    this.#caller = caller;
    this.#declareEffect = declareEffect;
  }

  get stableKey(): string {
    return this.#repository.config.computeStableKey(this.key);
  }

  get signal(): AbortSignal {
    return this.scope.signal;
  }

  /** A getter, so that a handler can destructure it. */
  get beginEffect(): () => void {
    return () => {
      this.#caller.signal?.throwIfAborted();
      this.#scope?.signal.throwIfAborted();
      this.#declareEffect();
    };
  }

  /** Returns the ending and the write state of the handler's calls, as the binding takes them. */
  encodeNestedCalls(): Uint32Array {
    return Uint32Array.of(...encodeEnding(this.#scope?.nestedEnding), this.#scope?.writeState ?? 0);
  }

  abortSignal(reason: unknown): void {
    this.scope.abort(reason);
  }

  /** Removes the deadline from `signal`, for work that outlives the handler. */
  closeScope(): void {
    this.isClosed = true;
    if (this.#scope) this.#scope.closed = !this.#scope.signal.aborted;
  }

  /** A handler may neither read `signal` nor call a policy, so the scope is created on first use. */
  get scope(): Scope {
    if (this.#scope) return this.#scope;
    const { signal, requestScope } = this.#caller;
    const { clock } = globalState;
    const scope = new Scope(clock, clock.now() + remainingMs(signal), signal);
    scope.parent = requestScope ?? getScope(signal);
    scope.requestId = scope.parent?.requestId;
    scope.closed = this.isClosed;
    this.#scope = scope;
    return scope;
  }
}
