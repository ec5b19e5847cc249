// A call's cost and limit key, and the correction of a cost once it is known.

import { compute_limit_key, correct_cost } from "../generated/core.js";
import { reserveStack, toWord } from "../native/core.js";
import { describeType } from "../runtime/validation.js";
import type { Engine } from "./engine.js";

export interface LimitOptions {
  /** What each attempt is charged against `rate.cost_limit`, such as its estimated LLM tokens. 1 by default. */
  cost?: number | undefined;
  /** Identifies a tenant, which gets its own concurrency, rate and cost limits. The breaker stays shared. */
  limitKey?: string | number | bigint | null | undefined;
}

/** Returns `cost` rounded up. Throws unless it is a number from 0 to `limit`. */
export function validateCost(cost: number, limit = Infinity): number {
  if (typeof cost !== "number") throw new TypeError(`cost must be a number, got ${describeType(cost)}`);
  if (!(cost >= 0 && cost < Infinity))
    throw new RangeError(`cost must be finite and at least 0, got ${cost}`);
  if (cost > limit) throw new RangeError(`cost ${cost} can never fit in rate.cost_limit, which is ${limit}`);
  return toWord(Math.ceil(cost));
}

/** Returns the core's digest of `key`, or zero if there is none. */
export function encodeLimitKey(key: LimitOptions["limitKey"]): bigint {
  if (key == null) return 0n;
  if (typeof key === "string" || typeof key === "bigint" || Number.isSafeInteger(key))
    return compute_limit_key(`${key}`);
  throw new TypeError(`limitKey must be a string or an integer, got ${describeType(key)}`);
}

/** What one attempt has been charged. */
export class Charge {
  #cost: number;
  readonly #key: bigint;

  constructor(
    readonly engine: Engine,
    { cost = 1, limitKey }: LimitOptions,
    readonly chargedAt: number,
  ) {
    this.#cost = validateCost(cost);
    this.#key = encodeLimitKey(limitKey);
  }

  correctCost(cost: number): void {
    const { engine } = this;
    const actualCost = validateCost(cost);
    reserveStack();
    const now = engine.readClock();
    correct_cost(engine.id, this.#key, this.#cost, this.chargedAt, actualCost, now);
    this.#cost = actualCost;
    engine.fleet?.pollExchanges(now);
    engine.dispatchEvents();
  }
}

const chargesByResult = new WeakMap<object, Charge>();

export function attachCharge(result: unknown, charge: Charge): void {
  if (Object(result) === result) chargesByResult.set(result as object, charge);
}

/**
 * Replaces the estimated cost of a finished call's last attempt with its real one. Inside an operation, use
 * `attempt.correctCost` instead.
 * @param cost The real cost, which is rounded up.
 * @param result The response, other object or error that the call settled with.
 * @returns Whether `result` came from a policy with `rate.cost_limit`. If not, nothing changes.
 * @throws TypeError or RangeError if `cost` is not a finite number of at least 0.
 */
export function correctCost(cost: number, result: object): boolean {
  validateCost(cost);
  const charge = chargesByResult.get(result);
  charge?.correctCost(cost);
  return !!charge;
}
