export { applyEnvironment } from "./facade/environment.js";
export { type HealthCheck, probing, recordProbe } from "./facade/health.js";
export { Policy, type PolicyOptions } from "./facade/policy.js";
export { getHealth, type Health, type PolicyHealth } from "./facade/readiness.js";
export type { FetchOptions } from "./http/fetch.js";
export * from "./idempotency/index.js";
export type { Cause, Outcome, Reason, State } from "./native/enums.js";
export type { Call, StartOptions, Step } from "./policy/call.js";
export type { Classification, Matcher } from "./policy/classify.js";
export { Backoff, Breaker, Budget, type PartOptions, Reconnect, type Ticket } from "./policy/components.js";
export { currentAttempt } from "./policy/current-attempt.js";
export type { PolicyDocument } from "./policy/document.js";
export type { Endpoint } from "./policy/endpoints.js";
export { type Listener, listen, type PolicyEvent } from "./policy/events.js";
export { classifyError } from "./policy/known-errors.js";
export { correctCost } from "./policy/limits.js";
export type { Attempt, CallOptions, Operation, RunOptions } from "./policy/options.js";
export type { PollOptions } from "./policy/polling.js";
export type { ProtectOptions } from "./policy/protect.js";
export type { Report } from "./policy/report.js";
export type * from "./policy/settings.js";
export type { PolicyStore } from "./policy/sharing.js";
export type { Stats } from "./policy/stats.js";
export type { Clock } from "./runtime/clock.js";
export type { Duration } from "./runtime/duration.js";
export { type Ending, ending } from "./runtime/ending.js";
export {
  CircuitOpen,
  ConfigError,
  DeadlineExceeded,
  Overloaded,
  RateLimited,
  Rejected,
  SnapshotError,
  TimeoutError,
  YanagiError,
} from "./runtime/errors.js";
export { deadline, remainingMs } from "./runtime/scope.js";
