import {
  CALL_IDEMPOTENT,
  CALL_READ_ONLY,
  CALL_ROUTE_SHIFT,
  MAX_ROUTE,
  REPORT_SUCCESS,
  STEP_ATTEMPT,
  STEP_END,
  STEP_HAS_EVENT,
  STEP_WAIT,
} from "../generated/core.constants.js";
import {
  abandon_call,
  cancel_call,
  compute_route,
  report_attempt,
  resume_call,
  start_call,
  try_end_on_fast_path,
  try_start_on_fast_path,
} from "../generated/core.js";
import {
  createFinalizer,
  fromOptionalWord,
  fromWord,
  getRegisters,
  reserveStack,
  toWord,
} from "../native/core.js";
import { type Ending, readEnding } from "../native/ending.js";
import { CAUSES, type Cause } from "../native/enums.js";
import { validateMs } from "../runtime/duration.js";
import { generateEventId } from "../runtime/random.js";
import { validateInteger } from "./endpoints.js";
import type { Engine } from "./engine.js";
import {
  createAttemptEvent,
  createEndEvent,
  createOutcomeEvent,
  createWaitEvent,
  type PolicyEvent,
} from "./events.js";
import { encodeLimitKey, validateCost } from "./limits.js";
import type { CallOptions } from "./options.js";
import { createPermitRelease, permitFinalizer } from "./permits.js";
import { encodeHint, encodeReport, type Report } from "./report.js";
import type { Exchanges } from "./sharing.js";

/** The options of a call. `http` holds the request of a call to `fetch`. */
type StepperOptions = CallOptions & { http?: { method: string; address: string } };

/** Returns the bits of the flags that hold the route. Hashing is slow, so a call on the fast path does it only if it fails. */
function encodeRoute({ route, http }: StepperOptions): number {
  const hash =
    route === undefined
      ? http && compute_route(http.method, http.address)
      : typeof route === "string"
        ? compute_route("", route)
        : route;
  return (hash ?? 0) << CALL_ROUTE_SHIFT;
}

/** The first step of a call that the fast path admitted: an attempt that holds no permit or probe. */
export const STEP_FAST_ATTEMPT = -1;

/** Returns the kind of the first step. The registers hold its fields and the call's handle. */
export function startCall(
  engine: Engine,
  options: StepperOptions,
  flags: number,
  deadlineMs: number,
  now: number,
): number {
  engine.ensureSeeded();
  const { idempotent, readOnly, route, clientTimeoutMs, cost, limitKey } = options;
  if (route !== undefined && typeof route !== "string") validateInteger("route", route, 1, MAX_ROUTE);
  const allFlags = flags | (idempotent ? CALL_IDEMPOTENT : 0) | (readOnly ? CALL_READ_ONLY : 0);
  const clientTimeout =
    clientTimeoutMs === undefined ? 0 : toWord(validateMs("clientTimeoutMs", clientTimeoutMs));
  const costWord = cost === undefined ? 1 : validateCost(cost, engine.costLimit);
  const key = limitKey === undefined ? 0n : encodeLimitKey(limitKey);
  // A call on the fast path holds no permit or probe, so a stack overflow can safely abandon it.
  if (try_start_on_fast_path(engine.id, allFlags, toWord(deadlineMs), clientTimeout, now))
    return STEP_FAST_ATTEMPT;
  reserveStack();
  return start_call(
    engine.id,
    allFlags | encodeRoute(options),
    toWord(deadlineMs),
    clientTimeout,
    costWord,
    key,
    now,
  );
}

/** Ends a call whose first attempt succeeded. */
export function reportSuccess(engine: Engine, handle: number, now: number): void {
  if (try_end_on_fast_path(engine.id, handle, now)) return;
  if (report_attempt(engine.id, handle, 1, REPORT_SUCCESS, 0, now) & STEP_HAS_EVENT) engine.dispatchEvents();
}

const abandonedCallFinalizer = createFinalizer<[Engine, number]>(([engine, handle]) => {
  abandon_call(engine.id, handle);
  engine.dispatchEvents();
});

/** A native call. Each input stores the next step in the fields; after the call ends, inputs are ignored. */
export class Stepper {
  kind = STEP_ATTEMPT;
  /** The timestamp of the latest step. */
  now = 0;
  /** The number of attempts started. */
  attempts = 0;
  /** When the latest attempt started. */
  attemptStartTime = 0;
  /** The timeout of an attempt, or the duration of a wait. */
  ms = 0;
  /** An index into the engine's addresses, or -1. */
  endpoint = -1;
  hedgeAfterMs: number | undefined;
  cause: Cause | undefined;
  /** Set when the call ends. */
  ending!: Ending;
  /** Set it if the call was started with `CALL_KEEPS_PERMIT`. */
  keepsPermit = false;
  /** Set when a call that keeps its permit ends. */
  releasePermit: (() => void) | undefined;
  /** Called once, when the call ends. */
  onEnd: ((ending: Ending) => void) | undefined;
  /** Set if the policy has a store. */
  exchanges: Exchanges | undefined;
  #stopWatchingStore: (() => void) | undefined;
  readonly #handle: number;
  readonly #startTime: number;
  readonly #options: StepperOptions;
  readonly #onWake: () => void;
  #guarded = true;
  #permit: number | undefined;
  /** Whether the latest step, other than a wait for the store, was a wait for the rate limit. */
  #wasRateLimited = false;
  #requestId: string | undefined;

  /** `onWake` is called when a permit is available for the queued call, or the store has replied. */
  constructor(
    readonly engine: Engine,
    handle: number,
    startTime: number,
    options: StepperOptions,
    requestId: string | undefined,
    onWake: () => void,
  ) {
    this.#handle = handle;
    this.#startTime = startTime;
    this.#options = options;
    this.#requestId = requestId;
    this.#onWake = onWake;
  }

  get requestId(): string {
    this.#requestId ??= generateEventId();
    return this.#requestId;
  }

  /** Reads the step that `startCall` returned. Unless the call is `guarded`, a finalizer can abandon it. */
  handleFirstStep(step: number, guarded: boolean): void {
    this.#guarded = guarded;
    if (!guarded) abandonedCallFinalizer?.register(this, [this.engine, this.#handle], this);
    this.#readStep(step === STEP_FAST_ATTEMPT ? STEP_ATTEMPT : step, this.#startTime);
  }

  /** An undefined `report` means that the attempt succeeded. */
  reportAttempt(number: number, report: Report | undefined, value?: unknown): void {
    const { engine } = this;
    if (engine.hasListeners && this.kind !== STEP_END) {
      engine.emitEvent(
        createOutcomeEvent(engine, this.requestId, number, report?.outcome ?? "success", value),
      );
    }
    if (this.kind === STEP_END) return;
    reserveStack();
    const now = engine.readClock();
    this.#readStep(
      report_attempt(
        engine.id,
        this.#handle,
        number,
        report ? encodeReport(report) | encodeRoute(this.#options) : REPORT_SUCCESS,
        report ? encodeHint(report) : 0,
        now,
      ),
      now,
    );
  }

  resumeCall(): void {
    this.#sendInput(resume_call);
  }

  cancelCall(): void {
    this.#sendInput(cancel_call);
  }

  #sendInput(input: typeof resume_call): void {
    if (this.kind === STEP_END) return;
    reserveStack();
    const now = this.engine.readClock();
    this.#readStep(input(this.engine.id, this.#handle, now), now);
  }

  #readStep(step: number, now: number): void {
    const { 0: first, 1: ms, 2: third, 3: fourth } = getRegisters();
    const wasQueued = this.#permit !== undefined;
    this.kind = step & ~STEP_HAS_EVENT;
    this.now = now;
    this.cause = this.kind === STEP_WAIT ? CAUSES[first] : undefined;
    if (this.kind === STEP_END) {
      this.ending = readEnding() as Ending;
      if (!this.#guarded) abandonedCallFinalizer?.unregister(this);
      if (this.keepsPermit) {
        this.releasePermit = createPermitRelease(this.engine, fourth, encodeLimitKey(this.#options.limitKey));
        if (!this.#guarded) permitFinalizer?.register(this, this.releasePermit);
      }
      this.onEnd?.(this.ending);
    } else {
      this.ms = fromWord(ms);
      if (this.kind === STEP_ATTEMPT) {
        this.attempts = first;
        this.attemptStartTime = now;
        this.endpoint = third;
        this.hedgeAfterMs = fromOptionalWord(fourth);
      }
    }
    if (this.engine.fleet) {
      this.#stopWatchingStore?.();
      this.exchanges = this.engine.fleet.pollExchanges(now);
      this.#stopWatchingStore = this.cause === "store" ? this.exchanges.watch(this.#onWake) : undefined;
    }
    const isQueued = this.cause === "queue";
    if (isQueued || wasQueued) this.#setQueuePermit(isQueued ? third : undefined);
    // Do not emit a second wait event when a queued call is polled again.
    const mayPoll = this.engine.fleet || this.engine.costLimit < Infinity;
    const isPolled = isQueued ? wasQueued : mayPoll && this.#wasRateLimited && this.cause === "rate";
    if (this.cause !== "store") this.#wasRateLimited = this.cause === "rate";
    const event = this.engine.hasListeners && !isPolled && this.#createStepEvent();
    if (step & STEP_HAS_EVENT) this.engine.dispatchEvents();
    if (isQueued) this.engine.removeExpiredWaiters();
    if (event) this.engine.emitEvent(event);
  }

  #setQueuePermit(permit: number | undefined): void {
    const { waiters } = this.engine;
    if (permit !== this.#permit) waiters.delete(this.#permit as number);
    if (permit !== undefined) waiters.set(permit, this.#onWake);
    this.#permit = permit;
  }

  #createStepEvent(): PolicyEvent | false {
    const { engine, requestId, ms, cause } = this;
    if (this.kind === STEP_END)
      return createEndEvent(engine, requestId, this.ending, this.now - this.#startTime);
    if (cause)
      return cause !== "attempts" && cause !== "store" && createWaitEvent(engine, requestId, ms, cause);
    return createAttemptEvent(engine, requestId, this.attempts, ms, engine.addresses[this.endpoint]);
  }
}
