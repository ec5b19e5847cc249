import { ATTEMPT_SCOPE } from "../generated/core.constants.js";
import { isolatesRequests } from "../native/core.js";
import { unwatchSignal, watchSignal } from "../runtime/abort-signals.js";
import { hasReplacedTimers, systemClock } from "../runtime/clock.js";
import { attachmentCount, type Ending } from "../runtime/ending.js";
import { globalState } from "../runtime/global-state.js";
import { getScope, Scope } from "../runtime/scope.js";
import type { Engine } from "./engine.js";
import { Charge } from "./limits.js";
import type { AnyOperation, AnyOptions, Attempt } from "./options.js";
import { runWithPermit } from "./permits.js";

export const RUNNING = 0;
export const RETURNED = 1;
export const THREW = 2;
export const TIMED_OUT = 3;
export const CANCELLED = 4;

/** The attempts that started at `batchStartTime` and have no timer or abort listener yet. */
const batch: ActiveAttempt[] = [];
let batchStartTime = -1;
let batchTimer: ReturnType<typeof setTimeout> | undefined;

function startBatchTimers(): void {
  batchStartTime = -1;
  // The batch is cleared last, so that a stack overflow here leaves no attempt without a timer.
  for (const attempt of batch) attempt.startWatching();
  batch.length = 0;
}

/** An attempt in progress, and its result once it has finished. */
export class ActiveAttempt implements Attempt<unknown> {
  declare readonly number: number;
  declare readonly timeoutMs: number;
  declare readonly endpoint: unknown;
  state = RUNNING;
  /** The operation's result or error. */
  value: unknown;
  readonly initialAttachmentCount = attachmentCount;
  readonly #engine: Engine;
  readonly #options: AnyOptions;
  /** When the timeout started. */
  #startTime: number;
  #scope: Scope | undefined;
  #charge: Charge | undefined;
  #onFinish: (() => unknown) | undefined;
  #batchIndex = -1;
  #cancelTimer: (() => void) | undefined;
  /** The caller's signal, if no `Driver` watches it. */
  #callerSignal: AbortSignal | null | undefined;
  #isWatchingSignal = false;

  /** `endpoint` is an index into the engine's addresses, or -1. */
  constructor(
    engine: Engine,
    options: AnyOptions,
    number: number,
    timeoutMs: number,
    endpoint: number,
    now: number,
  ) {
    this.number = number;
    this.timeoutMs = timeoutMs;
    this.endpoint = endpoint < 0 ? undefined : engine.addresses[endpoint];
    this.#engine = engine;
    this.#options = options;
    this.#startTime = now;
  }

  /** Created lazily. */
  get scope(): Scope {
    if (!this.#scope) {
      const { transfer, signal, requestId } = this.#options;
      this.#scope = new Scope(this.#engine.clock, this.#startTime + this.timeoutMs, transfer && signal);
      this.#scope.kind = ATTEMPT_SCOPE;
      if (this.state === RUNNING) this.#scope.permitOwner = this.#engine;
      this.#scope.parent = getScope(signal);
      this.#scope.requestId = requestId ?? this.#scope.parent?.requestId;
      this.#scope.closed = this.state === RETURNED || this.state === THREW;
      this.#watchSignal();
    }
    return this.#scope;
  }

  /** Created lazily, before the timeout is extended. */
  get charge(): Charge {
    this.#charge ??= new Charge(this.#engine, this.#options, this.#startTime);
    return this.#charge;
  }

  /** A property, so that an operation can destructure it. */
  get correctCost(): (cost: number) => void {
    return (cost) => this.charge.correctCost(cost);
  }

  /** The merged ending of the nested calls that failed. */
  get nestedEnding(): Ending | undefined {
    return this.#scope?.nestedEnding;
  }

  /** The ending of the latest nested call that failed and returned its last result instead of throwing. */
  get returnedFailure(): Ending | undefined {
    return this.#scope?.returnedFailure;
  }

  get signal(): AbortSignal {
    return this.scope.signal;
  }

  get remainingMs(): number {
    return Math.max(0, this.#startTime + this.timeoutMs - this.#engine.clock.now());
  }

  get threw(): boolean {
    return this.state !== RETURNED;
  }

  get expired(): boolean {
    return this.state === TIMED_OUT || this.remainingMs === 0;
  }

  /** Calls `operation`, and calls `onFinish` when it settles or times out, or `callerSignal` aborts. */
  startOperation(
    operation: AnyOperation,
    onFinish: () => unknown,
    callerSignal?: AbortSignal | null,
  ): Promise<unknown> {
    this.#onFinish = onFinish;
    this.#callerSignal = callerSignal;
    if (callerSignal || this.timeoutMs < Infinity) this.#scheduleWatching();
    let result: unknown;
    try {
      result =
        globalState.interceptor || this.#engine.hasConcurrencyLimit
          ? this.#runWrapped(operation)
          : operation(this as never);
    } catch (error) {
      result = Promise.reject(error);
    }
    return Promise.resolve(result).then(this.#handleResult.bind(this), this.#handleError.bind(this));
  }

  #handleResult(value: unknown): unknown {
    return this.markFinished(RETURNED, value) ? this.#onFinish?.() : this.#callDiscard(value);
  }

  #handleError(error: unknown): unknown {
    return this.markFinished(THREW, error) && this.#onFinish?.();
  }

  #runWrapped(operation: AnyOperation): unknown {
    const engine = this.#engine;
    const { http } = this.#options;
    const { interceptor } = globalState;
    const callOperation = (): unknown => operation(this as never);
    const intercept = interceptor ? () => interceptor(engine.name, callOperation, !!http) : callOperation;
    return http || !engine.hasConcurrencyLimit ? intercept() : runWithPermit(engine, this, intercept);
  }

  /** Makes the attempt time out `ms` from now, if that is later than its current deadline. */
  extendTimeout(ms: number): void {
    if (this.state !== RUNNING || ms <= this.remainingMs) return;
    void this.charge;
    this.#startTime = this.#engine.clock.now() + ms - this.timeoutMs;
    this.scope.expiresAt = this.#startTime + this.timeoutMs;
    this.#cancelTimer?.();
    this.#cancelTimer = undefined;
    this.startWatching();
  }

  /**
   * A timer or an abort listener costs more than the rest of a call, so an attempt gets them only if it outlasts its
   * first millisecond. HTTP requests almost always do, and custom clocks, fake timers and Workers cannot share the
   * batch's timer, so those get them now.
   */
  #scheduleWatching(): void {
    const now = this.#startTime;
    if (this.#engine.clock !== systemClock || isolatesRequests || this.#options.http || hasReplacedTimers()) {
      this.startWatching();
      return;
    }
    if (now !== batchStartTime) {
      startBatchTimers();
      clearTimeout(batchTimer);
      batchTimer = setTimeout(startBatchTimers);
      batchStartTime = now;
    }
    this.#batchIndex = batch.push(this) - 1;
  }

  startWatching(): void {
    this.#watchSignal();
    if (this.timeoutMs === Infinity) return;
    this.#cancelTimer ??= this.#engine.clock.timer(
      this.remainingMs,
      () => this.markFinished(TIMED_OUT) && this.#onFinish?.(),
    );
  }

  #watchSignal(): void {
    const signal = this.#callerSignal;
    if (!signal || this.state !== RUNNING) return;
    this.#isWatchingSignal = true;
    if (signal.aborted) this.handleAbort();
    else watchSignal(signal, this);
  }

  /** Leaves the attempt running. The `Driver` that adopts it cancels it. */
  handleAbort(): void {
    this.#scope?.abort(this.#callerSignal?.reason);
    this.#onFinish?.();
  }

  /** Releases the result, which will not be returned to the caller. */
  discardResult(): void {
    if (this.state === RETURNED) this.#callDiscard(this.value);
  }

  #callDiscard(result: unknown): void {
    const { discard } = this.#options;
    // An error from `discard` must not replace the call's result.
    if (discard) (async () => discard(result as never))().catch(() => {});
  }

  /** Records the final `state` and `value`. Returns false if the attempt had already finished. */
  markFinished(state: number, value?: unknown): boolean {
    if (this.state !== RUNNING) return false;
    this.state = state;
    this.value = value;
    this.#cancelTimer?.();
    if (this.#isWatchingSignal) unwatchSignal(this.#callerSignal as AbortSignal, this);
    if (this.#scope) {
      this.#scope.closed = state === RETURNED || state === THREW;
      this.#scope.permitOwner = undefined;
    }
    if (this.#batchIndex >= 0 && batch[this.#batchIndex] === this) {
      const last = batch.pop() as ActiveAttempt;
      last.#batchIndex = this.#batchIndex;
      if (last !== this) batch[this.#batchIndex] = last;
    }
    return true;
  }
}
