import { COUNTERS } from "../generated/core.constants.js";
import {
  get_concurrency_limit,
  get_counter,
  get_in_progress_count,
  get_policy_tokens,
  get_queued_count,
  is_endpoint_up,
} from "../generated/core.js";
import { getRegisters } from "../native/core.js";
import { REASONS, type Reason } from "../native/enums.js";
import type { Engine } from "./engine.js";

/**
 * The counters since the policy was created, summed over its origins: `calls`, `attempts`, `retries`, `hedges`,
 * `successes`, `failures`, `rejections` and `breakerOpenings`. The other properties are gauges.
 */
export interface Stats<Address = string> extends Record<(typeof COUNTERS)[number], number> {
  /** The number of calls that ended for each reason. */
  endings: Record<Reason, number>;
  /** The number of calls that hold a permit. */
  inProgress: number;
  /** The number of calls that are waiting for a permit. */
  queued: number;
  /** The current concurrency limit, or `Infinity`. With several origins, the minimum. */
  limit: number;
  /** The tokens in the retry budget, or `Infinity`. With several origins, the minimum. */
  budget: number;
  /** The address of each endpoint, whether it is up, and its load. */
  endpoints: { address: Address; up: boolean; load: number }[];
}

export function addCounts(totals: number[], engine: Engine): void {
  engine.readClock();
  for (let index = 0; index < COUNTERS.length + REASONS.length; index++)
    totals[index] = (totals[index] ?? 0) + get_counter(engine.id, index);
}

type Gauge = (id: number, now: number) => number;

/** `engines` holds `engine` and the engines of its origins. */
export function readStats<Address>(engine: Engine, engines: Engine[]): Stats<Address> {
  const now = engine.readClock();
  const totals = [...engine.evictedCounts];
  for (const member of engines) addCounts(totals, member);
  const takeTotals = (names: readonly string[]): object =>
    Object.fromEntries(names.map((name) => [name, totals.shift()]));
  const sumGauge = (readGauge: Gauge): number =>
    engines.reduce((total, { id }) => total + readGauge(id, now), 0);
  const getMinGauge = (readGauge: Gauge): number =>
    engines.reduce((min, { id }) => Math.min(min, readGauge(id, now)), Infinity);
  return {
    ...takeTotals(COUNTERS),
    endings: takeTotals(REASONS),
    inProgress: sumGauge(get_in_progress_count),
    queued: sumGauge(get_queued_count),
    limit: getMinGauge(get_concurrency_limit),
    budget: getMinGauge(get_policy_tokens),
    endpoints: engine.addresses.map((address, index) => ({
      address,
      up: is_endpoint_up(engine.id, index, now),
      load: getRegisters()[0],
    })),
  } as Stats<Address>;
}
