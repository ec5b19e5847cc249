import { STEP_END } from "../generated/core.constants.js";
import { allows_fallback } from "../generated/core.js";
import { isolatesRequests } from "../native/core.js";
import { encodeEnding } from "../native/ending.js";
import { unwatchSignal, watchSignal } from "../runtime/abort-signals.js";
import { attachEnding, type Ending } from "../runtime/ending.js";
import { createRejectionError, TimeoutError } from "../runtime/errors.js";
import type { CallRecorder } from "../runtime/global-state.js";
import { getScope, recordCallStart, type Scope } from "../runtime/scope.js";
import { ActiveAttempt, CANCELLED, RETURNED, RUNNING, THREW, TIMED_OUT } from "./active-attempt.js";
import { classifyAttempt } from "./classify.js";
import type { Engine } from "./engine.js";
import { attachCharge } from "./limits.js";
import type { AnyOperation, AnyOptions } from "./options.js";
import type { Report } from "./report.js";
import { Stepper } from "./stepper.js";

const isFinished = (attempt: ActiveAttempt): boolean => attempt.state !== RUNNING;

function takeFinishedAttempt(attempts: ActiveAttempt[]): ActiveAttempt | undefined {
  const index = attempts.findIndex(isFinished);
  if (index < 0) return undefined;
  // `splice` is slow, and only a hedged call needs it.
  return index === 0 ? attempts.shift() : attempts.splice(index, 1)[0];
}

/** A thenable that rejects with `error`. It is cheaper than `throw`, which captures the stack again. */
const createRejectedThenable = (error: unknown): object => ({
  // biome-ignore lint/suspicious/noThenProperty: the object is a thenable by design.
  then: (_: unknown, reject: (error: unknown) => void) => reject(error),
});

/**
 * Performs the steps of a call. Timers, signals and other calls only wake its loop, so every attempt and
 * listener runs in the caller's async context.
 */
export class Driver {
  readonly #stepper: Stepper;
  readonly #operation: AnyOperation;
  readonly #options: AnyOptions;
  readonly #parent: Scope | undefined;
  /** The attempts that have not been reported. */
  #attempts: ActiveAttempt[] = [];
  /** The latest attempt that has been reported. */
  #lastAttempt: ActiveAttempt | undefined;
  #resolve: (() => void) | undefined;
  #isWoken = false;
  #recordEnd: ((ending: Ending) => void) | undefined;
  #cancelTimer: (() => void) | undefined;

  constructor(
    engine: Engine,
    handle: number,
    startTime: number,
    operation: AnyOperation,
    options: AnyOptions,
    requestId?: string,
  ) {
    this.#operation = operation;
    this.#options = options;
    this.#parent = getScope(options.signal);
    this.#stepper = new Stepper(
      engine,
      handle,
      startTime,
      options,
      requestId ?? options.requestId ?? this.#parent?.requestId,
      this.#wakeLoop,
    );
  }

  /** Continues from the call's first step. */
  handleFirstStep(step: number, ambient: CallRecorder | undefined): Promise<unknown> {
    const { idempotent, transfer } = this.#options;
    this.#recordEnd = recordCallStart(this.#parent, ambient, idempotent);
    this.#stepper.keepsPermit = !!transfer?.keepsPermit;
    this.#stepper.handleFirstStep(step, !isolatesRequests);
    this.#watchSignal();
    // Defer a rejection by one microtask: rejecting a promise that has no handler yet is expensive.
    return this.#stepper.kind === STEP_END
      ? Promise.resolve().then(this.#finishCall.bind(this))
      : this.#runLoop();
  }

  /** Continues from the call's first attempt, which has finished unless the caller's signal has aborted. */
  adoptAttempt(attempt: ActiveAttempt): unknown {
    this.#attempts = [attempt];
    this.#watchSignal();
    return this.#advanceCall() ? this.#runLoop() : this.#finishCall();
  }

  /** Ends the call synchronously, so that an enclosing attempt sees its ending before it is classified. */
  handleAbort(): void {
    if (this.#parent?.remainingMs === 0) {
      for (const attempt of this.#attempts) attempt.markFinished(TIMED_OUT);
      while (this.#advanceCall() && this.#attempts.length > 0);
    }
    this.#stepper.cancelCall();
    this.#releaseResources();
    this.#wakeLoop();
  }

  #watchSignal(): void {
    const { signal } = this.#options;
    if (signal?.aborted) this.handleAbort();
    else if (signal) watchSignal(signal, this);
  }

  readonly #wakeLoop = (): void => {
    this.#isWoken = true;
    this.#resolve?.();
  };

  async #runLoop(): Promise<unknown> {
    do await this.#performStep();
    while (this.#advanceCall());
    return this.#finishCall();
  }

  /** Starts the step's attempt or timer. Resolves when there is an input for the core. */
  #performStep(): Promise<void> {
    const stepper = this.#stepper;
    const { engine, cause } = stepper;
    const ms = cause ? stepper.ms : stepper.hedgeAfterMs;
    if (!cause) {
      const attempt = new ActiveAttempt(
        engine,
        this.#options,
        stepper.attempts,
        stepper.ms,
        stepper.endpoint,
        stepper.now,
      );
      this.#attempts.push(attempt);
      this.#replaceLastAttempt(undefined);
      attempt.startOperation(this.#operation, this.#wakeLoop);
    }
    // Workers terminate a request that has no pending timer or I/O.
    if (ms !== undefined && (ms < Infinity || isolatesRequests) && stepper.kind !== STEP_END) {
      const purpose =
        cause && cause !== "queue" && cause !== "attempts" && cause !== "store" ? "wait" : undefined;
      this.#cancelTimer = engine.clock.timer(ms, this.#wakeLoop, purpose);
    }
    return new Promise((resolve) => {
      this.#resolve = resolve;
      if (this.#isWoken) resolve();
    });
  }

  /** Reports one finished attempt, or resumes the call. Returns whether the call continues. */
  #advanceCall(): boolean {
    const attempt = takeFinishedAttempt(this.#attempts);
    this.#cancelTimer?.();
    this.#cancelTimer = undefined;
    this.#isWoken = this.#attempts.some(isFinished);
    if (attempt) this.#reportAttempt(attempt);
    else this.#stepper.resumeCall();
    return this.#stepper.kind !== STEP_END;
  }

  #reportAttempt(attempt: ActiveAttempt): void {
    if (attempt.state === TIMED_OUT) {
      const { name } = this.#stepper.engine;
      attempt.value = new TimeoutError(
        `${name}: attempt ${attempt.number} timed out after ${attempt.timeoutMs} ms`,
      );
      attempt.scope.abort(attempt.value);
    }
    let report: Report | undefined;
    try {
      report = classifyAttempt(attempt, this.#options, this.#stepper.engine.id);
    } catch (error) {
      attempt.discardResult();
      [attempt.state, attempt.value, report] = [THREW, error, { outcome: "permanent" }];
    }
    this.#replaceLastAttempt(attempt);
    this.#stepper.reportAttempt(attempt.number, report, attempt.value);
  }

  #replaceLastAttempt(attempt: ActiveAttempt | undefined): void {
    this.#lastAttempt?.discardResult();
    this.#lastAttempt = attempt;
  }

  /** Releases the timer, the abort listener and the unreported attempts of a call that has ended. */
  #releaseResources(): void {
    const { signal } = this.#options;
    const recordEnd = this.#recordEnd;
    const unreportedAttempts = this.#attempts;
    this.#recordEnd = undefined;
    this.#attempts = [];
    this.#cancelTimer?.();
    if (signal) unwatchSignal(signal, this);
    for (const attempt of unreportedAttempts) {
      if (!attempt.markFinished(CANCELLED)) attempt.discardResult();
      attempt.scope.abort(signal?.reason);
    }
    recordEnd?.(this.#stepper.ending);
  }

  /** The process may freeze once the caller has its result, so what the fleet must learn is sent first. */
  #finishCall(): unknown {
    this.#releaseResources();
    return this.#stepper.exchanges?.flush()?.then(() => this.#settleCall()) ?? this.#settleCall();
  }

  #settleCall(): unknown {
    const { ending, engine, releasePermit } = this.#stepper;
    const { signal, fallback, http, transfer } = this.#options;
    const { reason } = ending;
    const isCancelled = reason === "cancelled" && signal?.aborted;
    if (isCancelled) this.#replaceLastAttempt(undefined);
    const lastAttempt = this.#lastAttempt;
    let value = lastAttempt
      ? lastAttempt.value
      : isCancelled
        ? signal.reason
        : createRejectionError(engine.name, ending);
    const hasResult = lastAttempt?.state === RETURNED;
    const usesFallback = fallback && allows_fallback(...encodeEnding(ending));
    if (transfer && hasResult && !usesFallback) value = transfer.handleResult(value, ending, releasePermit);
    else releasePermit?.();
    if (reason !== "success") {
      transfer?.handleFailure?.(value, ending);
      if (hasResult && !usesFallback) this.#parent?.handleReturnedFailure(ending);
    }
    if (reason !== "success" || ending.attempts > 1 || http) attachEnding(value, ending);
    if (lastAttempt && engine.costLimit < Infinity) attachCharge(value, lastAttempt.charge);
    if (usesFallback) return fallback(value, ending);
    return hasResult ? value : createRejectedThenable(value);
  }
}
