// Test controls. Each applies to every policy, including those created at import time.

import { Backoff } from "../policy/components.js";
import { type Clock, systemClock } from "../runtime/clock.js";
import { globalState } from "../runtime/global-state.js";
import { type Seed, validateSeed } from "../runtime/random.js";
import { checkOptions } from "../runtime/validation.js";
import { VirtualClock } from "../runtime/virtual-clock.js";

export { VirtualClock };

/**
 * Sets the clock of every policy that has no `clock` option, and resets every policy's state.
 * @param clock The clock, which stays in use until `reset`.
 * @returns The same clock.
 */
export function useClock<T extends Clock>(clock: T): T {
  globalState.clock = clock;
  globalState.epoch++;
  return clock;
}

/** Returns a new virtual clock, after passing it to `useClock`. */
export const virtualClock = (): VirtualClock => useClock(new VirtualClock());

/**
 * Sets the seed of every policy that has no `seed` option, and resets every policy's state.
 * @param seed Determines the jitter, until `reset`.
 */
export function useSeed(seed: Seed): void {
  globalState.seed = validateSeed(seed);
  globalState.epoch++;
}

/** Skips the waits between attempts. The clock still advances by each wait, and timeouts still take real time. */
export function noWait(): void {
  let skippedMs = 0;
  const now = (): number => systemClock.now() + skippedMs;
  useClock({
    now,
    timer(ms, callback, purpose) {
      if (purpose !== "wait") return systemClock.timer(ms, callback, purpose);
      const expiresAt = now() + ms;
      return systemClock.timer(0, () => {
        skippedMs += Math.max(0, expiresAt - now());
        callback();
      });
    },
  } satisfies Clock);
}

/** The options of `injectFaults`. */
export interface Faults {
  /** The fraction of attempts that fail, from 0 to 1. */
  rate: number;
  /** Creates the error to throw. The default is an `InjectedFault`. */
  error?: () => unknown;
  /** For `fetch`, return a response with this status instead of throwing. */
  status?: number;
  /** Hang until the attempt times out instead of throwing. */
  hang?: boolean;
  /** Fail only after the operation has run, to simulate a lost response. */
  after?: boolean;
  /** Inject faults only into the policy with this name. */
  policy?: string;
  /** Determines which attempts `rate` selects. The default is 0. */
  seed?: Seed;
}

/** The default error of `injectFaults`. */
export class InjectedFault extends Error {
  override name = "InjectedFault";
}

const MILLION = 1_000_000;

/**
 * Makes a pseudorandom fraction of attempts fail.
 * @param faults Which attempts fail, and how.
 * @returns A function that stops the injection.
 * @throws RangeError if `rate` is not from 0 to 1.
 */
export function injectFaults(faults: Faults): () => void {
  checkOptions(faults, ["rate", "error", "status", "hang", "after", "policy", "seed"]);
  const {
    rate,
    status,
    seed = 0,
    error = () => new InjectedFault(`injectFaults failed this attempt (rate: ${rate})`),
  } = faults;
  if (!(rate >= 0 && rate <= 1)) throw new RangeError(`rate must be from 0 to 1, got ${rate}`);
  // Full jitter is a uniform draw from the core's generator.
  const maxDelay = `${MILLION - 1}ms`;
  const rng = new Backoff({ retry: { base: maxDelay, cap: maxDelay, jitter: "full" } }, { seed });
  const previousInterceptor = globalState.interceptor;
  const injectFault = async (operation: () => unknown, http: boolean): Promise<unknown> => {
    if (faults.after) {
      const result = await operation();
      if (http) await (result as Response).body?.cancel();
    }
    if (faults.hang) return new Promise(() => {});
    if (http && status) return new Response(null, { status });
    throw error();
  };
  globalState.interceptor = (policy, operation, http) => {
    if (policy === (faults.policy ?? policy) && rng.nextMs() < rate * MILLION)
      return injectFault(operation, http);
    return previousInterceptor ? previousInterceptor(policy, operation, http) : operation();
  };
  return () => {
    globalState.interceptor = previousInterceptor;
  };
}

/** Restores the default clock and seed, stops fault injection, and resets every policy's state. */
export function reset(): void {
  globalState.seed = globalState.interceptor = undefined;
  useClock(systemClock);
}
