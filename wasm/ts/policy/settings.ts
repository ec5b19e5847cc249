// Generated from the core's schema by `make settings-types`. Do not edit.

/** One of `Words`. It accepts any string, which is their type in a variable or a JSON file. */
type Word<Words> = Words | (string & {});

/** Retries. `false` means one attempt. */
export interface RetrySettings {
  /** The maximum number of attempts in a call, the first included. Hedges are not counted. Default: `4`. */
  max_attempts?: number | Word<"unlimited"> | undefined;
  /** The same as `max_attempts`. */
  maxAttempts?: number | Word<"unlimited"> | undefined;
  /** How the delay grows from one retry to the next. Default: `"exponential"`. */
  backoff?: Word<"constant" | "linear" | "exponential"> | undefined;
  /** The delay before the first retry, before jitter. Default: `"200ms"`. */
  base?: string | undefined;
  /** What exponential backoff multiplies by. Default: `2`. */
  factor?: number | undefined;
  /** The maximum delay. A dependency's hint may exceed it. Default: `"20s"`. */
  cap?: string | Word<"unlimited"> | undefined;
  /** How each delay is drawn, after the cap. Default: `"equal"`. */
  jitter?: Word<"none" | "full" | "equal" | "decorrelated"> | undefined;
  /** Retry failures that an inner layer has already retried. Default: `false`. */
  nested?: boolean | undefined;
  /** When one call is throttled with a hint, pause every call for that long. Default: `false`. */
  share_hint?: boolean | undefined;
  /** The same as `share_hint`. */
  shareHint?: boolean | undefined;
  /**
   * How long a connection must stay up before reconnect delays start again from `base`. Default: `"1min"`.
   */
  reset_after?: string | undefined;
  /** The same as `reset_after`. */
  resetAfter?: string | undefined;
}

/** Time limits. `false` means none. */
export interface TimeoutSettings {
  /** The time for a whole call, waits included. Default: `"30s"`. */
  total?: string | Word<"unlimited"> | undefined;
  /** The time for one attempt. Default: `"10s"`. */
  attempt?: string | Word<"unlimited"> | undefined;
  /**
   * The time for each item of a stream after its first, and for each chunk of a response body. Default:
   * `"unlimited"`.
   */
  idle?: string | Word<"unlimited"> | undefined;
  /**
   * Let a longer timeout that is set on an HTTP client or request replace `attempt`, and raise `total` to
   * three times it. Off if either is written. Default: `true`.
   */
  extend?: boolean | undefined;
}

/** The token bucket that pays for retries and hedges. */
export interface BudgetSettings {
  /** The part of a token that each successful call earns. Default: `0.1`. */
  ratio?: number | string | undefined;
  /** The capacity of the bucket, which starts full. Default: `300`. */
  burst?: number | undefined;
  /** The tokens that each second adds. Default: `0.02`. */
  per_second?: number | undefined;
  /** The same as `per_second`. */
  perSecond?: number | undefined;
}

/** The circuit breaker. */
export interface BreakerSettings {
  /** Open when this share of the attempts in `window` has failed for `failing_for`. Default: `0.9`. */
  failure_ratio?: number | string | boolean | undefined;
  /** The same as `failure_ratio`. */
  failureRatio?: number | string | boolean | undefined;
  /** The minimum number of attempts in `window` before `failure_ratio` applies. Default: `20`. */
  min_calls?: number | undefined;
  /** The same as `min_calls`. */
  minCalls?: number | undefined;
  /** The duration of the sliding window of outcomes, which has eight buckets. Default: `"30s"`. */
  window?: string | undefined;
  /**
   * Open after this long of nothing but failures, five or more. `false` drops that rule, and `failure_ratio`
   * then acts at once. Default: `"1s"`.
   */
  failing_for?: string | boolean | undefined;
  /** The same as `failing_for`. */
  failingFor?: string | boolean | undefined;
  /** Open after this many failures in a row, however quickly they come. Default: `false`. */
  consecutive_failures?: number | boolean | undefined;
  /** The same as `consecutive_failures`. */
  consecutiveFailures?: number | boolean | undefined;
  /** Count a success that took longer than this as a failure. Default: `false`. */
  slow_call?: string | boolean | undefined;
  /** The same as `slow_call`. */
  slowCall?: string | boolean | undefined;
  /** How long it stays open at first. Each failed probe doubles that. Default: `"500ms"`. */
  open?: string | undefined;
  /** The maximum time that it stays open. Default: `"1s"`. */
  open_cap?: string | undefined;
  /** The same as `open_cap`. */
  openCap?: string | undefined;
  /** Draw each open time from its upper half, so that clients do not probe together. Default: `true`. */
  jitter?: boolean | undefined;
  /** How many attempts a half-open breaker admits at a time. Default: `1`. */
  probes?: number | undefined;
  /** How many probes must succeed before it closes. Default: `1`. */
  successes_to_close?: number | undefined;
  /** The same as `successes_to_close`. */
  successesToClose?: number | undefined;
  /**
   * For how long after it first opens calls wait for it instead of being rejected. Zero if a rule above is
   * written or retries are off. Default: `"15s"`.
   */
  max_wait?: string | Word<"unlimited"> | undefined;
  /** The same as `max_wait`. */
  maxWait?: string | Word<"unlimited"> | undefined;
  /** The maximum number of asynchronous calls that wait for it. Default: `500`. */
  max_waiters?: number | Word<"unlimited"> | undefined;
  /** The same as `max_waiters`. */
  maxWaiters?: number | Word<"unlimited"> | undefined;
  /** The maximum number of threads that wait for it. Default: `2`. */
  max_blocking_waiters?: number | Word<"unlimited"> | undefined;
  /** The same as `max_blocking_waiters`. */
  maxBlockingWaiters?: number | Word<"unlimited"> | undefined;
  /**
   * While it is open, admit HTTP requests whose method and path have not failed. Off if a rule above is
   * written. Default: `true`.
   */
  per_route?: boolean | undefined;
  /** The same as `per_route`. */
  perRoute?: boolean | undefined;
}

/** How the HTTP clients behave. */
export interface HttpSettings {
  /** The origins that are sent the deadline, attempt number and request id. Default: `[]`. */
  propagate_to?: readonly string[] | undefined;
  /** The same as `propagate_to`. */
  propagateTo?: readonly string[] | undefined;
  /** The statuses that are retried. */
  statuses?: readonly (number | Word<"5xx">)[] | undefined;
  /**
   * The methods that are idempotent without an `Idempotency-Key`. Default: `["GET", "HEAD", "OPTIONS",
   * "TRACE", "PUT", "DELETE", "QUERY"]`.
   */
  methods?: readonly string[] | undefined;
  /**
   * The time for connecting, within an attempt. Nothing has been sent by then, so any method is retried.
   * Default: `"unlimited"`.
   */
  connect_timeout?: string | Word<"unlimited"> | undefined;
  /** The same as `connect_timeout`. */
  connectTimeout?: string | Word<"unlimited"> | undefined;
  /**
   * Give other methods an `Idempotency-Key`, and so retry them. Only for servers that support it. Default:
   * `false`.
   */
  generate_key?: boolean | undefined;
  /** The same as `generate_key`. */
  generateKey?: boolean | undefined;
  /** How many origins' health a client keeps. The least recently used is evicted. Default: `1024`. */
  max_origins?: number | undefined;
  /** The same as `max_origins`. */
  maxOrigins?: number | undefined;
}

/** A limit on calls in progress. */
export interface ConcurrencySettings {
  /** The maximum number of calls in progress. Default: `100`. */
  max?: number | undefined;
  /** The maximum number of calls that wait for a permit, first come first served. Default: `1000`. */
  queue?: number | undefined;
  /** Lower the limit on throttling and rising latency, and raise it again up to `max`. Default: `false`. */
  adaptive?: boolean | undefined;
  /** Count time in the queue towards `timeout.total`. Default: `true`. */
  queue_in_total?: boolean | undefined;
  /** The same as `queue_in_total`. */
  queueInTotal?: boolean | undefined;
}

/** A limit on attempts over time. */
export interface RateSettings {
  /**
   * How many attempts may start in each `per`. If only `cost_limit` is written, the same as that. Default:
   * `100`.
   */
  limit?: number | undefined;
  /**
   * The maximum total cost, such as LLM tokens, of the attempts in any interval of `per`. An attempt costs 1
   * unless its call gives a cost. Default: `false`.
   */
  cost_limit?: number | boolean | undefined;
  /** The same as `cost_limit`. */
  costLimit?: number | boolean | undefined;
  /** The period of `limit` and `cost_limit`. Default: `"1s"`. */
  per?: string | undefined;
  /**
   * Use a token bucket of this size, refilled at `limit` per `per`. With `false`, no interval of `per` has
   * more than `limit` attempts. Default: `false`.
   */
  burst?: number | boolean | undefined;
}

/** Extra attempts concurrent with a slow one, for idempotent calls in asynchronous drivers. */
export interface HedgeSettings {
  /** When a hedge starts: after a duration, or a quantile of recent calls' latency. Default: `"50ms"`. */
  after?: string | undefined;
  /** The maximum number of hedges in a call. Default: `1`. */
  max?: number | undefined;
}

/** How traffic is spread over a list of endpoints. */
export interface EndpointsSettings {
  /** The time between health probes of an endpoint. Default: `"5s"`. */
  probe_every?: string | undefined;
  /** The same as `probe_every`. */
  probeEvery?: string | undefined;
  /** How many successful health probes in a row mark an endpoint up. Default: `2`. */
  rise?: number | undefined;
  /** How many failed health probes in a row mark an endpoint down. Default: `3`. */
  fall?: number | undefined;
  /** How many failed attempts in a row eject an endpoint. Default: `5`. */
  eject_after?: number | boolean | undefined;
  /** The same as `eject_after`. */
  ejectAfter?: number | boolean | undefined;
  /** How long the first ejection lasts. Each one after it lasts twice as long. Default: `"2s"`. */
  eject_for?: string | undefined;
  /** The same as `eject_for`. */
  ejectFor?: string | undefined;
  /** The maximum duration of an ejection. Default: `"1min"`. */
  eject_cap?: string | undefined;
  /** The same as `eject_cap`. */
  ejectCap?: string | undefined;
  /** The largest share of endpoints that may be ejected at once. One always may. Default: `0.5`. */
  max_ejected?: number | string | undefined;
  /** The same as `max_ejected`. */
  maxEjected?: number | string | undefined;
  /** How long a recovered endpoint takes to reach its full share of traffic. Default: `"10s"`. */
  slow_start?: string | undefined;
  /** The same as `slow_start`. */
  slowStart?: string | undefined;
}

/** A policy document. A duration is text with a unit. Values are checked when a policy is created. */
export interface PolicySettings {
  /** The location of the JSON Schema, for editors. */
  $schema?: string | undefined;
  /** Names the dependency in errors, events and logs. Not part of the fingerprint. Default: `"default"`. */
  name?: string | undefined;
  /** The defaults that unwritten keys take. Default: `"default"`. */
  preset?: Word<"default" | "device" | "batch" | "database" | "dotnet-standard"> | undefined;
  /**
   * How many limit keys a policy tracks. A call with a new key is rejected while all of them are in use.
   * Default: `10000`.
   */
  max_limit_keys?: number | undefined;
  /** The same as `max_limit_keys`. */
  maxLimitKeys?: number | undefined;
  /** Retries. `false` means one attempt. Default: `true`. */
  retry?: RetrySettings | boolean | undefined;
  /** Time limits. `false` means none. Default: `true`. */
  timeout?: TimeoutSettings | boolean | undefined;
  /** The token bucket that pays for retries and hedges. Default: `true`. */
  budget?: BudgetSettings | boolean | undefined;
  /** The circuit breaker. Default: `true`. */
  breaker?: BreakerSettings | boolean | undefined;
  /** How the HTTP clients behave. */
  http?: HttpSettings | undefined;
  /** A limit on calls in progress. Default: `false`. */
  concurrency?: ConcurrencySettings | boolean | undefined;
  /** A limit on attempts over time. Default: `false`. */
  rate?: RateSettings | boolean | undefined;
  /**
   * Extra attempts concurrent with a slow one, for idempotent calls in asynchronous drivers. Default:
   * `false`.
   */
  hedge?: HedgeSettings | boolean | undefined;
  /** How traffic is spread over a list of endpoints. */
  endpoints?: EndpointsSettings | undefined;
}
