import {
  CALL_GUARDED,
  CALL_HAS_FALLBACK,
  CALL_KEEPS_PERMIT,
  CALL_OVERLAP,
  CALL_REENTRANT,
  HANDLE_REGISTER,
  STEP_ATTEMPT,
} from "../generated/core.constants.js";
import { fromWord, getRegisters, isolatesRequests } from "../native/core.js";
import { attachEnding, type Ending } from "../runtime/ending.js";
import { globalState } from "../runtime/global-state.js";
import { generateEventId } from "../runtime/random.js";
import { getScope } from "../runtime/scope.js";
import { checkFunction } from "../runtime/validation.js";
import { ActiveAttempt, RETURNED } from "./active-attempt.js";
import { isGenerator, validateClassification } from "./classify.js";
import { Driver } from "./driver.js";
import type { Engine } from "./engine.js";
import { createAttemptEvent, createEndEvent, createOutcomeEvent } from "./events.js";
import { type AnyOperation, type AnyOptions, getOwnLimitMs } from "./options.js";
import { isReentrant } from "./permits.js";
import { reportSuccess, STEP_FAST_ATTEMPT, startCall } from "./stepper.js";

/** Throws if the arguments are invalid or the signal has aborted. Returns the caller's remaining time. */
function validateCall(operation: AnyOperation, options: AnyOptions): number {
  const { signal, fallback } = options;
  checkFunction("operation", operation);
  if (fallback) checkFunction("fallback", fallback);
  validateClassification(options);
  const ownMs = getOwnLimitMs(options);
  if (!signal) return ownMs;
  if (!signal.throwIfAborted)
    throw new TypeError(`signal must be an AbortSignal, got ${signal.constructor?.name}`);
  const inheritedMs = getScope(signal)?.remainingMs ?? Infinity;
  // An expired deadline ends the call as a rejection, not as a cancellation.
  if (inheritedMs > 0) signal.throwIfAborted();
  return Math.min(ownMs, inheritedMs);
}

const isPlainSuccess = (value: unknown, { http, classify }: AnyOptions): boolean =>
  http ? http.isPlainSuccess(value as Response) : !classify && !isGenerator(value);

const FIRST_ATTEMPT_SUCCESS: Ending = /* @__PURE__ */ Object.freeze({
  reason: "success",
  attempts: 1,
  retryAfterMs: undefined,
  spent: false,
  unknown: false,
});

/** Runs a call. Most calls succeed on the first attempt, so a `Driver` is created only when one is needed. */
export function runCall(engine: Engine, operation: AnyOperation, options: AnyOptions): Promise<unknown> {
  const remainingMs = validateCall(operation, options);
  // They are read again when a cost is corrected or a permit released, and the caller may reuse the object.
  if (options.cost !== undefined || options.limitKey !== undefined) options = { ...options };
  const { http, transfer, signal } = options;
  let flags = (isolatesRequests ? 0 : CALL_GUARDED) | (options.fallback ? CALL_HAS_FALLBACK : 0);
  if (transfer?.overlap !== false) flags |= CALL_OVERLAP;
  if (transfer?.keepsPermit) flags |= CALL_KEEPS_PERMIT;
  if (engine.hasConcurrencyLimit && isReentrant(engine, signal)) flags |= CALL_REENTRANT;
  const parent = getScope(signal);
  const ambient = globalState.getAmbientScope?.(parent);
  const now = engine.readClock();
  const step = startCall(engine, options, flags, remainingMs, now);
  const words = getRegisters();
  const handle = words[HANDLE_REGISTER];
  const isHedged = words[3] !== -1;
  // A cancelled call must release its permit or probe synchronously, which only a `Driver` does.
  const isPlainAttempt = step === STEP_FAST_ATTEMPT || (step === STEP_ATTEMPT && !isHedged && !signal);
  if (
    !isPlainAttempt ||
    parent ||
    ambient ||
    transfer?.keepsPermit ||
    engine.costLimit < Infinity ||
    engine.fleet ||
    isolatesRequests
  ) {
    return new Driver(engine, handle, now, operation, options).handleFirstStep(step, ambient);
  }
  const attempt = new ActiveAttempt(engine, options, 1, fromWord(words[1]), words[2], now);
  /** Set if the attempt's event was emitted. */
  const requestId = engine.hasListeners ? (options.requestId ?? generateEventId()) : undefined;
  const finishCall = (): unknown => {
    const { state, value } = attempt;
    const hasNewListener = requestId === undefined && engine.hasListeners;
    if (state !== RETURNED || hasNewListener || signal?.aborted || !isPlainSuccess(value, options)) {
      return new Driver(engine, handle, now, operation, options, requestId).adoptAttempt(attempt);
    }
    if (requestId !== undefined) engine.emitEvent(createOutcomeEvent(engine, requestId, 1, "success", value));
    const endTime = engine.readClock();
    reportSuccess(engine, handle, endTime);
    if (requestId !== undefined)
      engine.emitEvent(createEndEvent(engine, requestId, FIRST_ATTEMPT_SUCCESS, endTime - now));
    if (!transfer) return value;
    const result = transfer.handleResult(value, FIRST_ATTEMPT_SUCCESS, undefined);
    if (http) attachEnding(result, FIRST_ATTEMPT_SUCCESS);
    return result;
  };
  if (requestId !== undefined) {
    engine.emitEvent(createAttemptEvent(engine, requestId, 1, attempt.timeoutMs, attempt.endpoint));
    // A listener may have cancelled the call.
    if (signal?.aborted) return Promise.resolve().then(finishCall);
  }
  // With no timeout and no signal, only the operation's own promise can end the attempt.
  if (attempt.timeoutMs === Infinity && !signal) return attempt.startOperation(operation, finishCall);
  return new Promise<void>((resolve) => void attempt.startOperation(operation, resolve, signal)).then(
    finishCall,
  );
}
