import {
  ANSWERS,
  EXECUTION_STEPS,
  FINDINGS,
  ON_UNKNOWN_MODES,
  OPERATIONS,
  RESOLUTIONS,
} from "../generated/idempotency.constants.js";
import type { ExecutionMachine } from "../generated/idempotency.js";
import { getRegisters } from "../native/core.js";
import { encodeEnding, readEnding } from "../native/ending.js";
import { unwatchSignal, watchSignal } from "../runtime/abort-signals.js";
import type { Clock } from "../runtime/clock.js";
import { ending } from "../runtime/ending.js";
import { TimeoutError } from "../runtime/errors.js";
import { getScope, recordCallStart, remainingMs } from "../runtime/scope.js";
import { describeType } from "../runtime/validation.js";
import { exitScope, getAmbientScope, runInScope } from "./ambient-scope.js";
import type { Answer, ExecutionEvent, Resolution, Step } from "./enums.js";
import {
  FunctionMismatch,
  IdempotencyError,
  InFlight,
  LeaseLost,
  OutcomeUnknown,
  PayloadMismatch,
  StoreFull,
  StoreUnavailable,
  UNKNOWN_ENDING,
} from "./errors.js";
import type { HandlerNames } from "./handler-names.js";
import { acquireMachine } from "./machine-pool.js";
import { type Finding, type HandlerOptions, matchesReleaseOn } from "./options.js";
import type { RecordHandle, RecordRepository } from "./repository.js";
import { decodeResult, encodeResult, rejectGenerator } from "./result.js";
import { ActiveRun, type CallerSignals, type Run } from "./run.js";
import { StoreDriver } from "./store-driver.js";

const UNKNOWN_WITHOUT_EFFECT_MESSAGE =
  "a call failed and no effect was observed, but the key is unknown because the handler may have other effects; " +
  "set marksEffect if it has none outside policies and beginEffect()";

/** What the executions of one `Idempotency` share. */
export interface ExecutionContext {
  readonly repository: RecordRepository;
  readonly handlerNames: HandlerNames;
  /** The `onError` option. It never throws. */
  reportError(error: unknown): void;
}

export interface ExecutionOptions extends HandlerOptions, CallerSignals {
  inTransaction?: boolean;
  /** The handler is itself a protected function. */
  isProtected?: boolean;
  /** Resolves an unknown record instead of running a handler. */
  resolution?: Resolution;
  /** Returns the HTTP status of the handler's response. */
  getStatus?: () => number;
}

function startMachine(
  machine: ExecutionMachine,
  { config, clock, storeTimeoutMs, isDurable }: RecordRepository,
  options: ExecutionOptions,
): void {
  const { resolution, onUnknown = "refuse", marksEffect, inTransaction, requestScope, signal } = options;
  if (resolution) {
    machine.startResolution(config, storeTimeoutMs, RESOLUTIONS.indexOf(resolution), clock.now());
    return;
  }
  const mode = ON_UNKNOWN_MODES.indexOf(typeof onUnknown === "function" ? "look_up" : onUnknown);
  const timeLeftMs = isDurable
    ? (requestScope?.remainingMs ?? remainingMs(signal))
    : Number.POSITIVE_INFINITY;
  machine.startCall(
    config,
    storeTimeoutMs,
    mode,
    !!marksEffect,
    !!options.isProtected,
    !!inTransaction,
    timeLeftMs,
    clock.now(),
  );
}

/** The caller's side of one idempotent call. It follows the steps of the core's state machine. */
export class Execution {
  readonly #context: ExecutionContext;
  readonly #record: RecordHandle;
  readonly #options: ExecutionOptions;
  readonly #clock: Clock;
  readonly #machine: ExecutionMachine;
  readonly #driver: StoreDriver;
  readonly #run: ActiveRun;
  /** The result or the error of the handler or the lookup. */
  #outcome: unknown;

  /** `claimAnswer` is the answer to a claim that the caller has already made. */
  constructor(
    context: ExecutionContext,
    record: RecordHandle,
    options: ExecutionOptions,
    claimAnswer?: Answer,
  ) {
    const { repository } = context;
    this.#context = context;
    this.#record = record;
    this.#options = options;
    this.#clock = repository.clock;
    this.#machine = acquireMachine();
    startMachine(this.#machine, repository, options);
    this.#driver = new StoreDriver(this.#machine, repository, record, (event) => this.#handleEvent(event));
    this.#run = new ActiveRun(repository, record.key, options, () => this.#declareEffect());
    if (claimAnswer) {
      this.#machine.handleAnswer(
        OPERATIONS.indexOf("claim"),
        ANSWERS.indexOf(claimAnswer),
        this.#clock.now(),
      );
    }
  }

  /** Returns the final step. It calls `handler` synchronously if the store answers synchronously. */
  async runToCompletion(handler?: (run: ActiveRun) => unknown): Promise<Step> {
    const { signal, onUnknown } = this.#options;
    const watcher = { handleAbort: () => this.#handleCancel() };
    try {
      if (signal) watchSignal(signal, watcher);
      for (;;) {
        this.#driver.startOperations();
        const step = EXECUTION_STEPS[this.#machine.pollStep()] as Step;
        if (step === "wait") await this.#driver.waitForStore();
        else if (step !== "run_handler" && step !== "look_up") return step;
        else {
          try {
            const callback = (step === "look_up" ? onUnknown : handler) as (run: Run) => unknown;
            let value = runInScope(this.#run, callback);
            if (typeof (value as PromiseLike<unknown> | undefined)?.then === "function") {
              this.#driver.processOutputs();
              value = await value;
            }
            if (step === "look_up") this.#handleFinding(value as Finding);
            else this.#handleResult(value);
          } catch (error) {
            this.#handleFailure(error);
          }
        }
      }
    } finally {
      if (signal) unwatchSignal(signal, watcher);
      exitScope(this.#run);
      this.#run.closeScope();
      this.#driver.detachCaller();
    }
  }

  /** Reports the `status` of a response whose head is sent before the handler ends. */
  announceStatus(status: number): void {
    if (!this.#driver.isFreed) this.#reportRetainedEnding(status);
  }

  /** Aborts the handler's signal and lets the lease expire. A late result is still stored. */
  stopHandler(reason: unknown): void {
    if (this.#driver.isFreed || this.#machine.hasHandlerEnded()) return;
    this.#machine.stopRenewal();
    this.#driver.processOutputs();
    this.#run.abortSignal(reason);
  }

  /** Returns the caller's result for the final `step`, or throws its error. */
  getResult(step: Step): unknown {
    if (step === "succeeded") return this.#outcome;
    const { key, result } = this.#record;
    if (step === "replay")
      return decodeResult(result, this.#context.repository.scope, key, this.#options.codec);
    if (step === "unknown") {
      const parent = getScope(this.#options.signal);
      recordCallStart(parent, getAmbientScope(parent), true)?.(UNKNOWN_ENDING);
    }
    throw this.getError(step);
  }

  /** Returns the error for a final `step` that has no result. */
  getError(step: Step): unknown {
    const { scope } = this.#context.repository;
    const { key, neededCapacity = 0, exceededMaxBytes, storedName, identity } = this.#record;
    const { signal } = this.#options;
    switch (step) {
      case "in_flight":
        return new InFlight(scope, key);
      case "mismatch":
        return new PayloadMismatch(scope, key);
      case "other_function":
        return new FunctionMismatch(scope, key, storedName, `${identity.handler?.name}`);
      case "unknown":
        return new OutcomeUnknown(scope, key);
      case "full":
        return new StoreFull(scope, key, neededCapacity, exceededMaxBytes);
      case "lease_lost":
        return new LeaseLost(scope, key);
      case "store_failed":
        return new StoreUnavailable(scope, key, this.#driver.firstError);
      case "timed_out":
        return new StoreUnavailable(
          scope,
          key,
          new TimeoutError("no reply within storeTimeout or the deadline"),
        );
      case "cancelled":
        // At a deadline the signal races with the state machine's timer. Both produce the same error.
        return remainingMs(signal) === 0 ? this.getError("timed_out") : signal?.reason;
      default:
        return this.#outcome;
    }
  }

  #handleResult(result: unknown): void {
    this.#saveResult(result);
    const status = this.#options.getStatus?.();
    if (status === undefined) this.#machine.handleSuccess(this.#clock.now());
    else this.#machine.handleResponse(status, this.#run.encodeNestedCalls(), this.#clock.now());
    this.#reportRetainedEnding();
  }

  #handleFinding(finding: Finding): void {
    const isVerdict = finding === "rerun" || finding === "refuse";
    if (!isVerdict && !("result" in Object(finding))) {
      throw new TypeError(
        `onUnknown must return { result }, "rerun" or "refuse", got ${describeType(finding)}`,
      );
    }
    if (!isVerdict) this.#saveResult(finding.result);
    this.#machine.handleFinding(FINDINGS.indexOf(isVerdict ? finding : "happened"), this.#clock.now());
  }

  #saveResult(result: unknown): void {
    this.#outcome = rejectGenerator(result);
    this.#record.result = encodeResult(result, this.#options.codec);
  }

  #handleFailure(error: unknown): void {
    this.#outcome = error;
    const [own, nested] = [encodeEnding(ending(error)), this.#run.encodeNestedCalls()];
    this.#machine.handleFailure(this.#isListed(error), ...own, nested, this.#clock.now());
    this.#reportRetainedEnding();
  }

  /** Tells the server middleware not to invite a retry that cannot run the handler. */
  #reportRetainedEnding(predictedStatus?: number): void {
    const { requestScope } = this.#options;
    if (!requestScope) return;
    const words = predictedStatus
      ? this.#machine.predictRetainedEnding(predictedStatus, this.#run.encodeNestedCalls())
      : this.#machine.getRetainedEnding();
    getRegisters().set(words);
    const retained = readEnding();
    if (retained) requestScope.handleCallEnd(retained);
  }

  #isListed(error: unknown): boolean {
    try {
      return matchesReleaseOn(this.#options.releaseOn, error);
    } catch (predicateError) {
      this.#context.reportError(predicateError);
      return false;
    }
  }

  #handleCancel(): void {
    this.#machine.handleCancel(this.#clock.now());
    this.#driver.processOutputs();
  }

  #declareEffect(): void {
    if (this.#driver.isFreed || !this.#machine.beginEffect()) throw this.getError("lease_lost");
  }

  #handleEvent(event: ExecutionEvent): void {
    const { repository, reportError } = this.#context;
    if (event === "lease_lost") this.#run.abortSignal(this.getError("lease_lost"));
    else if (event === "unknown_without_effect")
      reportError(new IdempotencyError(repository.scope, this.#record.key, UNKNOWN_WITHOUT_EFFECT_MESSAGE));
    else if (event === "final_write_rejected") reportError(this.getError("lease_lost"));
    else if (event === "final_write_timed_out") reportError(this.getError("timed_out"));
    else reportError(new StoreUnavailable(repository.scope, this.#record.key, this.#driver.lastError));
  }
}
