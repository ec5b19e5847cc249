import type { Ending } from "../native/ending.js";
import { type Clock, systemClock } from "./clock.js";

/** The part of a `Scope` to which nested calls report. */
export interface CallRecorder {
  readonly parent: CallRecorder | undefined;
  handleCallEnd(ending: Ending): void;
  handleWrite(ending?: Ending): void;
}

/** Defaults and hooks that other entry points replace. They also apply to objects created at import time. */
export interface GlobalState {
  /** The clock of every object that has no `clock` option. */
  clock: Clock;
  /** The seed of every object that has no `seed` option. */
  seed: number | bigint | undefined;
  /** Incremented whenever `clock` or `seed` changes. Each object resets its state when it sees a new value. */
  epoch: number;
  /** Wraps the operation of every attempt, to inject faults. */
  interceptor: ((policy: string, operation: () => unknown, http: boolean) => unknown) | undefined;
  /** Returns the current async context's scope, in which a call is recorded besides `parent`, its signal's scope. */
  getAmbientScope: ((parent?: CallRecorder) => CallRecorder | undefined) | undefined;
}

export const globalState: GlobalState = {
  clock: systemClock,
  seed: undefined,
  epoch: 0,
  interceptor: undefined,
  getAmbientScope: undefined,
};
