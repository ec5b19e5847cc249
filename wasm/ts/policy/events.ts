import type { Cause, Outcome, State } from "../native/enums.js";
import type { Ending } from "../runtime/ending.js";
import { checkFunction, isGeneratorFunction } from "../runtime/validation.js";

/** An event of one call. */
type CallEvent =
  | {
      type: "attempt";
      /** The number of the attempt that is starting, from 1. */
      number: number;
      /** The time allowed for it, or `Infinity`. */
      timeoutMs: number;
      /** The address of its endpoint, if the policy has endpoints. */
      endpoint: unknown;
    }
  | {
      type: "outcome";
      /** The number of the attempt that has finished. */
      number: number;
      /** Its classification. */
      outcome: Outcome;
      /** Its result or error. It is `undefined` in the step loop. */
      value: unknown;
    }
  | {
      type: "wait";
      /** The duration of the wait that is starting, or `Infinity`. */
      ms: number;
      /** What the call waits for. */
      cause: Cause;
    }
  | {
      type: "end";
      /** How the call ended. */
      ending: Ending;
      /** The duration of the whole call. */
      durationMs: number;
    };

type EngineEvent =
  | (CallEvent & {
      /** Identifies the call. */
      requestId: string;
    })
  | {
      type: "breaker";
      /** The breaker's state before the change. */
      from: State;
      /** Its state after the change. */
      to: State;
    };

/** A step of a call, or a state change of the breaker. `type` identifies which. */
export type PolicyEvent = EngineEvent & {
  /** The policy's name. */
  policy: string;
  /** The origin of a fetched URL, with no path or credentials. */
  origin: string | undefined;
};

/** The policy that emits an event. */
interface EventSource {
  readonly name: string;
  readonly origin: string | undefined;
}

// Each event is one object literal, because a spread costs more than the rest of a call.

export const createAttemptEvent = (
  { name: policy, origin }: EventSource,
  requestId: string,
  number: number,
  timeoutMs: number,
  endpoint: unknown,
): PolicyEvent => ({ type: "attempt", number, timeoutMs, endpoint, requestId, policy, origin });

export const createOutcomeEvent = (
  { name: policy, origin }: EventSource,
  requestId: string,
  number: number,
  outcome: Outcome,
  value: unknown,
): PolicyEvent => ({ type: "outcome", number, outcome, value, requestId, policy, origin });

export const createWaitEvent = (
  { name: policy, origin }: EventSource,
  requestId: string,
  ms: number,
  cause: Cause,
): PolicyEvent => ({ type: "wait", ms, cause, requestId, policy, origin });

export const createEndEvent = (
  { name: policy, origin }: EventSource,
  requestId: string,
  ending: Ending,
  durationMs: number,
): PolicyEvent => ({ type: "end", ending, durationMs, requestId, policy, origin });

/** Runs in the call's async context, and may use the policy. Its errors are logged and ignored. */
export type Listener = (event: PolicyEvent) => unknown;

export const globalListeners = new Set<Listener>();

export function addListener(listeners: Set<Listener>, listener: Listener): () => void {
  checkFunction("listener", listener);
  if (isGeneratorFunction(listener))
    throw new TypeError("listener must not be a generator function, whose body would never run");
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

/**
 * Subscribes to the events of every policy, including those created later.
 * @param listener Receives each event synchronously. Its errors are logged and ignored.
 * @returns A function that removes the listener.
 * @throws TypeError if `listener` is not a function, or is a generator function.
 */
export const listen = (listener: Listener): (() => void) => addListener(globalListeners, listener);

const logListenerError = (error: unknown): void =>
  console.error("yanagi: an event listener threw an error:", error);

export function notifyListeners(listeners: Set<Listener>, event: PolicyEvent): void {
  if (listeners.size === 0) return;
  for (const listener of listeners) {
    try {
      (listener(event) as Promise<unknown> | undefined)?.catch?.(logListenerError);
    } catch (error) {
      logListenerError(error);
    }
  }
}
