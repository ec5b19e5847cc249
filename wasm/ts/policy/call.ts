import {
  CALL_BLOCKING,
  CALL_HAS_FALLBACK,
  CALL_KEEPS_PERMIT,
  CALL_OVERLAP,
  CALL_REENTRANT,
  HANDLE_REGISTER,
  STEP_END,
} from "../generated/core.constants.js";
import { getRegisters } from "../native/core.js";
import type { Cause, Outcome } from "../native/enums.js";
import type { Ending } from "../runtime/ending.js";
import { globalState } from "../runtime/global-state.js";
import { recordCallStart } from "../runtime/scope.js";
import { checkOptions } from "../runtime/validation.js";
import type { Engine } from "./engine.js";
import { Charge, type LimitOptions } from "./limits.js";
import { CALL_OPTIONS, type CallOptions, getOwnLimitMs } from "./options.js";
import { isReentrant } from "./permits.js";
import { type Report, toReport } from "./report.js";
import { Stepper, startCall } from "./stepper.js";

/** The next action for a call. An unlimited time is `Infinity`. */
export type Step<Address = string> =
  /** Run the operation, then report. If it is still running after `hedgeAfterMs`, resume. */
  | {
      kind: "attempt";
      /** The attempt's number, starting at 1. */
      number: number;
      /** The time allowed for the attempt. */
      timeoutMs: number;
      /** The address of the selected endpoint, if the policy has endpoints. */
      endpoint: Address;
      /** The time after which a hedge is due, if the call may be hedged. */
      hedgeAfterMs: number | undefined;
    }
  /** Wait, then resume. It is safe to resume early. */
  | {
      kind: "wait";
      /** The time to wait. */
      ms: number;
      /** What the call waits for. */
      cause: Cause;
    }
  /** The call has ended. Cancel any attempts that are still running. */
  | ({ kind: "end" } & Ending);

/** The options of `Policy.start`. */
export interface StartOptions extends CallOptions {
  /** The caller can run several attempts concurrently, so the call may be hedged. */
  overlap?: boolean | undefined;
  /** Set it to `false` if the caller's waits block a thread, so that `breaker.max_blocking_waiters` applies. */
  asynchronous?: boolean | undefined;
  /** The caller has a fallback, which it prefers to waiting for an open breaker. */
  hasFallback?: boolean | undefined;
  /** An enclosing call holds a permit of the same policy, so this call takes none. */
  reentrant?: boolean | undefined;
  /** The concurrency permit outlives the call, until `releasePermit`. Cancelling the call also releases it. */
  keepsPermit?: boolean | undefined;
  /** Called in a microtask when a permit is available for the queued call, or the store has replied. Call `resume` then. */
  onWake?: (() => void) | undefined;
}

const START_OPTIONS = [
  ...CALL_OPTIONS,
  "overlap",
  "asynchronous",
  "hasFallback",
  "reentrant",
  "keepsPermit",
  "onWake",
];

/** A call whose steps the caller performs. After it ends, every method returns the same ending. */
export class Call<Address = string> {
  readonly #stepper: Stepper;
  readonly #limits: LimitOptions;
  /** The charge of the latest attempt, and that attempt's number. */
  #charge: [Charge, number] | undefined;

  /** @internal */
  constructor(engine: Engine, options: StartOptions) {
    checkOptions(options, START_OPTIONS);
    const { keepsPermit, requestId, onWake } = options;
    const flags =
      (options.overlap ? CALL_OVERLAP : 0) |
      (options.asynchronous === false ? CALL_BLOCKING : 0) |
      (options.hasFallback ? CALL_HAS_FALLBACK : 0) |
      ((options.reentrant ?? (engine.hasConcurrencyLimit && isReentrant(engine, undefined)))
        ? CALL_REENTRANT
        : 0) |
      (keepsPermit ? CALL_KEEPS_PERMIT : 0);
    this.#limits = { cost: options.cost, limitKey: options.limitKey };
    const now = engine.readClock();
    const step = startCall(engine, options, flags, getOwnLimitMs(options), now);
    this.#stepper = new Stepper(
      engine,
      getRegisters()[HANDLE_REGISTER],
      now,
      { route: options.route, ...this.#limits },
      requestId,
      () => onWake && queueMicrotask(onWake),
    );
    this.#stepper.keepsPermit = !!keepsPermit;
    this.#stepper.onEnd = recordCallStart(undefined, globalState.getAmbientScope?.(), options.idempotent);
    this.#stepper.handleFirstStep(step, false);
  }

  /** The latest step. */
  get step(): Step<Address> {
    const { kind, ending, ms, cause, attempts, endpoint, hedgeAfterMs, engine } = this.#stepper;
    if (kind === STEP_END) return { kind: "end", ...ending };
    if (cause) return { kind: "wait", ms, cause };
    const address = engine.addresses[endpoint] as Address;
    return { kind: "attempt", number: attempts, timeoutMs: ms, endpoint: address, hedgeAfterMs };
  }

  /**
   * Reports how an attempt ended.
   * @param attempt The `number` of the step that started it.
   * @param outcome The name of an outcome, or a report with details.
   * @returns The next step.
   * @throws TypeError if `outcome` is not an outcome.
   */
  report(attempt: number, outcome: Outcome | Report): Step<Address> {
    this.#stepper.reportAttempt(attempt, toReport(outcome));
    return this.step;
  }

  /**
   * Continues after a wait, or when a hedge is due.
   * @returns The next step. If it is called early, that is the rest of the wait.
   */
  resume(): Step<Address> {
    this.#stepper.resumeCall();
    return this.step;
  }

  /**
   * Ends the call with the reason `cancelled`, and releases its permit.
   * @returns The `"end"` step.
   */
  cancel(): Step<Address> {
    this.#stepper.cancelCall();
    return this.step;
  }

  /**
   * Replaces the `cost` that the latest attempt was charged with its real cost, even after the call has ended.
   * @param cost The real cost, which is rounded up.
   * @throws TypeError if the call has made no attempt.
   * @throws RangeError if `cost` is negative or not finite.
   */
  correctCost(cost: number): void {
    const { engine, attempts, attemptStartTime } = this.#stepper;
    if (attempts === 0) throw new TypeError("correctCost() was called before the call's first attempt");
    if (this.#charge?.[1] !== attempts)
      this.#charge = [new Charge(engine, this.#limits, attemptStartTime), attempts];
    this.#charge[0].correctCost(cost);
  }

  /** Releases the permit of an ended call that was started with `keepsPermit`. Otherwise it has no effect. */
  releasePermit(): void {
    this.#stepper.releasePermit?.();
  }
}
