import {
  type Attributes,
  type BatchObservableResult,
  type MeterProvider,
  metrics,
  trace,
} from "@opentelemetry/api";
import type { Policy } from "../facade/policy.js";
import { getPolicyHealth, validatePolicies } from "../facade/readiness.js";
import { MAX_METRIC_LABELS } from "../generated/core.constants.js";
import { STATES } from "../native/enums.js";
import type { Listener, PolicyEvent } from "../policy/events.js";

/** In seconds. The SDK's default boundaries assume milliseconds. */
const DURATION_BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];

/** Returns the low-cardinality attributes of `event`. */
function getMetricAttributes(event: PolicyEvent, origin: string | undefined): Attributes {
  const common = { "yanagi.policy": event.policy, ...(origin && { "yanagi.origin": origin }) };
  if (event.type === "outcome") return { ...common, "yanagi.outcome": event.outcome };
  if (event.type === "wait") return { ...common, "yanagi.cause": event.cause };
  if (event.type === "end") return { ...common, "yanagi.reason": event.ending.reason };
  if (event.type === "breaker") return { ...common, "yanagi.state": event.to };
  return common;
}

/** Omits error messages, since they may contain a URL's credentials. */
function getSpanAttributes(event: PolicyEvent): Attributes {
  return {
    ...getMetricAttributes(event, event.origin),
    ...("requestId" in event && { "yanagi.request_id": event.requestId }),
    ...("number" in event && { "yanagi.attempt": event.number }),
    ...(event.type === "wait" && event.ms < Infinity && { "yanagi.delay": event.ms / 1000 }),
    ...(event.type === "end" && { "yanagi.attempt": event.ending.attempts }),
    ...(event.type === "breaker" && { "yanagi.previous": event.from }),
  };
}

/** Whether `event` belongs to a first-attempt success. Such events would exhaust a span's limit of 128. */
function isRoutineEvent(event: PolicyEvent): boolean {
  if (event.type === "end") return event.ending.attempts === 1 && event.ending.reason === "success";
  return "number" in event && event.number === 1 && (event.type === "attempt" || event.outcome === "success");
}

/**
 * Creates a listener that records metrics, and adds events to the active span. It never exports an error's text, or
 * anything of a URL but its origin.
 * @param options `meterProvider` replaces the global one.
 * @returns The listener to pass to `listen` or `Policy.listen`.
 */
export function openTelemetry({ meterProvider }: { meterProvider?: MeterProvider } = {}): Listener {
  const meter = (meterProvider ?? metrics).getMeter("yanagi");
  const createCounter = (name: string, unit: string, description: string) =>
    meter.createCounter(name, { unit, description });
  const counters = {
    attempt: createCounter("yanagi.attempts", "{attempt}", "Attempts started, hedges included"),
    outcome: createCounter("yanagi.outcomes", "{attempt}", "Attempts finished"),
    wait: createCounter("yanagi.waits", "{wait}", "Waits before an attempt"),
    end: createCounter("yanagi.calls", "{call}", "Calls ended"),
    breaker: createCounter("yanagi.breaker.changes", "{change}", "Changes of a breaker's state"),
  };
  const duration = meter.createHistogram("yanagi.call.duration", {
    description: "The time of whole calls",
    unit: "s",
    advice: { explicitBucketBoundaries: DURATION_BUCKETS },
  });
  const origins = new Set<string>();
  return (event) => {
    const { origin } = event;
    if (origin && !origins.has(origin) && origins.size < MAX_METRIC_LABELS) origins.add(origin);
    const attributes = getMetricAttributes(event, origin && (origins.has(origin) ? origin : "other"));
    counters[event.type].add(1, attributes);
    if (event.type === "end") duration.record(event.durationMs / 1000, attributes);
    if (!isRoutineEvent(event))
      trace.getActiveSpan()?.addEvent(`yanagi.${event.type}`, getSpanAttributes(event));
  };
}

/**
 * Registers gauges for breaker state, health, budget tokens, permits and queue depth. They are read when metrics are
 * collected, so they add no work to a call.
 * @param policies The policies to observe.
 * @param options `meterProvider` replaces the global one.
 * @returns A function that stops observing them.
 * @throws TypeError if `policies` is empty or contains another value.
 */
export function registerGauges(
  policies: readonly Policy<unknown>[],
  { meterProvider }: { meterProvider?: MeterProvider } = {},
): () => void {
  const selected = validatePolicies(policies);
  const meter = (meterProvider ?? metrics).getMeter("yanagi");
  const createGauge = (name: string, unit: string, description: string) =>
    meter.createObservableGauge(name, { unit, description });
  const gauges = {
    state: createGauge("yanagi.breaker.state", "{policy}", "Policies whose breaker is in this state"),
    healthy: createGauge("yanagi.healthy", "{status}", "1 if the policy is healthy, and otherwise 0"),
    budget: createGauge("yanagi.budget.tokens", "{token}", "Tokens in the retry budget"),
    inProgress: createGauge("yanagi.permits.used", "{permit}", "Calls that hold a concurrency permit"),
    limit: createGauge("yanagi.permits.limit", "{permit}", "The current concurrency limit"),
    queued: createGauge("yanagi.queue.depth", "{call}", "Calls that wait for a permit"),
  };
  // Policies that share a name are combined, because they would overwrite each other's series.
  const observeGauges = (result: BatchObservableResult): void => {
    for (const name of new Set(selected.map((policy) => policy.name))) {
      const group = selected.filter((policy) => policy.name === name);
      const attributes = { "yanagi.policy": name };
      const health = group.map(getPolicyHealth);
      for (const state of STATES) {
        const policyCount = health.filter((entry) => entry.state === state).length;
        result.observe(gauges.state, policyCount, { ...attributes, "yanagi.state": state });
      }
      result.observe(gauges.healthy, Number(health.every(({ healthy }) => healthy)), attributes);
      const stats = group.map((policy) => policy.stats());
      const tokens = Math.min(...stats.map(({ budget }) => budget));
      if (tokens < Infinity) result.observe(gauges.budget, tokens, attributes);
      const limited = stats.filter(({ limit }) => limit < Infinity);
      if (limited.length === 0) continue;
      for (const key of ["inProgress", "limit", "queued"] as const) {
        const total = limited.reduce((sum, entry) => sum + entry[key], 0);
        result.observe(gauges[key], total, attributes);
      }
    }
  };
  meter.addBatchObservableCallback(observeGauges, Object.values(gauges));
  return () => meter.removeBatchObservableCallback(observeGauges, Object.values(gauges));
}
