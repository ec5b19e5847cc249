import { poll_probe, record_probe } from "../generated/core.js";
import { joinUrl } from "../http/url.js";
import { fromWord, getRegisters, reserveStack } from "../native/core.js";
import { TimeoutError } from "../runtime/errors.js";
import { Scope } from "../runtime/scope.js";
import type { Policy } from "./policy.js";

/** Returns whether an endpoint is healthy. An error, or taking longer than `endpoints.probe_every`, is a failure. */
export type HealthCheck<Address = string> = (
  address: Address,
  signal: AbortSignal,
) => boolean | PromiseLike<boolean>;

/**
 * Records the result of a health probe that the caller ran.
 * @param policy A policy that has endpoints.
 * @param endpoint The endpoint's index in the policy's list.
 * @param healthy Whether the probe succeeded.
 * @throws RangeError if there is no endpoint at that index.
 */
export function recordProbe(policy: Policy<unknown>, endpoint: number, healthy: boolean): void {
  const { engine } = policy;
  if (!(endpoint in engine.addresses))
    throw new RangeError(`policy ${policy.name} has no endpoint at index ${endpoint}`);
  reserveStack();
  record_probe(engine.id, endpoint, healthy, engine.readClock());
  engine.dispatchEvents();
}

/**
 * Probes each endpoint every `endpoints.probe_every`. Its timers do not keep the process alive.
 * @param policy A policy that has endpoints.
 * @param check The probe, or a path that is fetched under each base URL and must return a 2xx status.
 * @returns A function that stops the probes.
 * @throws TypeError if the policy has no endpoints.
 */
export function probing<Address>(policy: Policy<Address>, check: HealthCheck<Address> | string): () => void {
  const { engine } = policy;
  if (engine.addresses.length === 0) throw new TypeError(`policy ${policy.name} has no endpoints to probe`);
  const isHealthy = typeof check === "string" ? createFetchCheck(check) : check;
  const probeCancellers = new Set<() => void>();
  let cancelTimer: () => void;

  const startProbe = (index: number, timeoutMs: number): void => {
    const scope = new Scope(engine.clock, engine.readClock() + timeoutMs);
    const cancelProbe = (): void => {
      cancelTimeout();
      scope.abort(new TimeoutError(`the health probe of endpoint ${index} has ended`));
    };
    const finishProbe = (healthy: boolean): void => {
      if (!probeCancellers.delete(cancelProbe)) return;
      cancelProbe();
      recordProbe(policy, index, healthy);
    };
    const cancelTimeout = engine.clock.timer(timeoutMs, () => finishProbe(false), "background");
    probeCancellers.add(cancelProbe);
    Promise.resolve()
      .then(() => isHealthy(engine.addresses[index] as Address, scope.signal))
      .then(finishProbe, () => finishProbe(false));
  };

  const startDueProbes = (): void => {
    for (;;) {
      const index = poll_probe(engine.id, engine.readClock());
      const ms = fromWord(getRegisters()[0]);
      if (index < 0) {
        cancelTimer = engine.clock.timer(ms, startDueProbes, "background");
        return;
      }
      startProbe(index, ms);
    }
  };

  startDueProbes();
  return () => {
    cancelTimer();
    for (const cancelProbe of probeCancellers) cancelProbe();
    probeCancellers.clear();
  };
}

function createFetchCheck(path: string): HealthCheck<unknown> {
  return async (base, signal) => (await fetch(joinUrl(base, path), { signal })).ok;
}
