# Generated from the core's schema by `make settings-types`. Do not edit.
"""The types of the policy document, with which a type checker rejects a misspelled key.

Annotate a variable that holds settings, as in `settings: PolicySettings = {"retry": {"max_attempts": 3}}`.
A duration is a `timedelta`, or text with a unit. Ranges are checked when a policy is created.
"""

from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Literal, NoReturn, TypeAlias, TypedDict

__all__ = [
    "BreakerSettings",
    "BudgetSettings",
    "ConcurrencySettings",
    "EndpointsSettings",
    "HedgeSettings",
    "HttpSettings",
    "LoadedSettings",
    "PolicySettings",
    "RateSettings",
    "RetrySettings",
    "TimeoutSettings",
]

LoadedSettings: TypeAlias = Mapping[str, NoReturn]
"""Matches a `dict[str, Any]`, as a JSON, TOML or YAML loader returns it, but not a dict literal."""


class RetrySettings(TypedDict, total=False):
    """Retries. `false` means one attempt.

    Attributes:
        max_attempts: The maximum number of attempts in a call, the first included. Hedges are not counted. Default:
            `4`.
        backoff: How the delay grows from one retry to the next. Default: `"exponential"`.
        base: The delay before the first retry, before jitter. Default: `"200ms"`.
        factor: What exponential backoff multiplies by. Default: `2`.
        cap: The maximum delay. A dependency's hint may exceed it. Default: `"20s"`.
        jitter: How each delay is drawn, after the cap. Default: `"equal"`.
        nested: Retry failures that an inner layer has already retried. Default: `false`.
        share_hint: When one call is throttled with a hint, pause every call for that long. Default: `false`.
        reset_after: How long a connection must stay up before reconnect delays start again from `base`. Default:
            `"1min"`.
    """

    max_attempts: int | Literal["unlimited"]
    backoff: Literal["constant", "linear", "exponential"]
    base: timedelta | str
    factor: float
    cap: timedelta | str | Literal["unlimited"]
    jitter: Literal["none", "full", "equal", "decorrelated"]
    nested: bool
    share_hint: bool
    reset_after: timedelta | str


class TimeoutSettings(TypedDict, total=False):
    """Time limits. `false` means none.

    Attributes:
        total: The time for a whole call, waits included. Default: `"30s"`.
        attempt: The time for one attempt. Default: `"10s"`.
        idle: The time for each item of a stream after its first, and for each chunk of a response body. Default:
            `"unlimited"`.
        extend: Let a longer timeout that is set on an HTTP client or request replace `attempt`, and raise `total` to
            three times it. Off if either is written. Default: `true`.
    """

    total: timedelta | str | Literal["unlimited"]
    attempt: timedelta | str | Literal["unlimited"]
    idle: timedelta | str | Literal["unlimited"]
    extend: bool


class BudgetSettings(TypedDict, total=False):
    """The token bucket that pays for retries and hedges.

    Attributes:
        ratio: The part of a token that each successful call earns. Default: `0.1`.
        burst: The capacity of the bucket, which starts full. Default: `300`.
        per_second: The tokens that each second adds. Default: `0.02`.
    """

    ratio: float | str
    burst: int
    per_second: float


class BreakerSettings(TypedDict, total=False):
    """The circuit breaker.

    Attributes:
        failure_ratio: Open when this share of the attempts in `window` has failed for `failing_for`. Default: `0.9`.
        min_calls: The minimum number of attempts in `window` before `failure_ratio` applies. Default: `20`.
        window: The duration of the sliding window of outcomes, which has eight buckets. Default: `"30s"`.
        failing_for: Open after this long of nothing but failures, five or more. `false` drops that rule, and
            `failure_ratio` then acts at once. Default: `"1s"`.
        consecutive_failures: Open after this many failures in a row, however quickly they come. Default: `false`.
        slow_call: Count a success that took longer than this as a failure. Default: `false`.
        open: How long it stays open at first. Each failed probe doubles that. Default: `"500ms"`.
        open_cap: The maximum time that it stays open. Default: `"1s"`.
        jitter: Draw each open time from its upper half, so that clients do not probe together. Default: `true`.
        probes: How many attempts a half-open breaker admits at a time. Default: `1`.
        successes_to_close: How many probes must succeed before it closes. Default: `1`.
        max_wait: For how long after it first opens calls wait for it instead of being rejected. Zero if a rule above is
            written or retries are off. Default: `"15s"`.
        max_waiters: The maximum number of asynchronous calls that wait for it. Default: `500`.
        max_blocking_waiters: The maximum number of threads that wait for it. Default: `2`.
        per_route: While it is open, admit HTTP requests whose method and path have not failed. Off if a rule above is
            written. Default: `true`.
    """

    failure_ratio: float | str | Literal[False]
    min_calls: int
    window: timedelta | str
    failing_for: timedelta | str | Literal[False]
    consecutive_failures: int | Literal[False]
    slow_call: timedelta | str | Literal[False]
    open: timedelta | str
    open_cap: timedelta | str
    jitter: bool
    probes: int
    successes_to_close: int
    max_wait: timedelta | str | Literal["unlimited"]
    max_waiters: int | Literal["unlimited"]
    max_blocking_waiters: int | Literal["unlimited"]
    per_route: bool


class HttpSettings(TypedDict, total=False):
    """How the HTTP clients behave.

    Attributes:
        propagate_to: The origins that are sent the deadline, attempt number and request id. Default: `[]`.
        statuses: The statuses that are retried.
        methods: The methods that are idempotent without an `Idempotency-Key`. Default: `["GET", "HEAD", "OPTIONS",
            "TRACE", "PUT", "DELETE", "QUERY"]`.
        connect_timeout: The time for connecting, within an attempt. Nothing has been sent by then, so any method is
            retried. Default: `"unlimited"`.
        generate_key: Give other methods an `Idempotency-Key`, and so retry them. Only for servers that support it.
            Default: `false`.
        max_origins: How many origins' health a client keeps. The least recently used is evicted. Default: `1024`.
    """

    propagate_to: Collection[str]
    statuses: Collection[int | str]
    methods: Collection[str]
    connect_timeout: timedelta | str | Literal["unlimited"]
    generate_key: bool
    max_origins: int


class ConcurrencySettings(TypedDict, total=False):
    """A limit on calls in progress.

    Attributes:
        max: The maximum number of calls in progress. Default: `100`.
        queue: The maximum number of calls that wait for a permit, first come first served. Default: `1000`.
        adaptive: Lower the limit on throttling and rising latency, and raise it again up to `max`. Default: `false`.
        queue_in_total: Count time in the queue towards `timeout.total`. Default: `true`.
    """

    max: int
    queue: int
    adaptive: bool
    queue_in_total: bool


class RateSettings(TypedDict, total=False):
    """A limit on attempts over time.

    Attributes:
        limit: How many attempts may start in each `per`. If only `cost_limit` is written, the same as that. Default:
            `100`.
        cost_limit: The maximum total cost, such as LLM tokens, of the attempts in any interval of `per`. An attempt
            costs 1 unless its call gives a cost. Default: `false`.
        per: The period of `limit` and `cost_limit`. Default: `"1s"`.
        burst: Use a token bucket of this size, refilled at `limit` per `per`. With `false`, no interval of `per` has
            more than `limit` attempts. Default: `false`.
    """

    limit: int
    cost_limit: int | Literal[False]
    per: timedelta | str
    burst: int | Literal[False]


class HedgeSettings(TypedDict, total=False):
    """Extra attempts concurrent with a slow one, for idempotent calls in asynchronous drivers.

    Attributes:
        after: When a hedge starts: after a duration, or a quantile of recent calls' latency. Default: `"50ms"`.
        max: The maximum number of hedges in a call. Default: `1`.
    """

    after: timedelta | str
    max: int


class EndpointsSettings(TypedDict, total=False):
    """How traffic is spread over a list of endpoints.

    Attributes:
        probe_every: The time between health probes of an endpoint. Default: `"5s"`.
        rise: How many successful health probes in a row mark an endpoint up. Default: `2`.
        fall: How many failed health probes in a row mark an endpoint down. Default: `3`.
        eject_after: How many failed attempts in a row eject an endpoint. Default: `5`.
        eject_for: How long the first ejection lasts. Each one after it lasts twice as long. Default: `"2s"`.
        eject_cap: The maximum duration of an ejection. Default: `"1min"`.
        max_ejected: The largest share of endpoints that may be ejected at once. One always may. Default: `0.5`.
        slow_start: How long a recovered endpoint takes to reach its full share of traffic. Default: `"10s"`.
    """

    probe_every: timedelta | str
    rise: int
    fall: int
    eject_after: int | Literal[False]
    eject_for: timedelta | str
    eject_cap: timedelta | str
    max_ejected: float | str
    slow_start: timedelta | str


class _CommonSettings(TypedDict, total=False):
    """The keys that are keywords too.

    Attributes:
        preset: The defaults that unwritten keys take. Default: `"default"`.
        max_limit_keys: How many limit keys a policy tracks. A call with a new key is rejected while all of them are in
            use. Default: `10000`.
        retry: Retries. `false` means one attempt. Default: `true`.
        timeout: Time limits. `false` means none. Default: `true`.
        budget: The token bucket that pays for retries and hedges. Default: `true`.
        breaker: The circuit breaker. Default: `true`.
        http: How the HTTP clients behave.
        concurrency: A limit on calls in progress. Default: `false`.
        rate: A limit on attempts over time. Default: `false`.
        hedge: Extra attempts concurrent with a slow one, for idempotent calls in asynchronous drivers. Default:
            `false`.
    """

    preset: Literal["default", "device", "batch", "database", "dotnet-standard"]
    max_limit_keys: int
    retry: RetrySettings | LoadedSettings | bool
    timeout: TimeoutSettings | LoadedSettings | bool
    budget: BudgetSettings | LoadedSettings | bool
    breaker: BreakerSettings | LoadedSettings | bool
    http: HttpSettings | LoadedSettings
    concurrency: ConcurrencySettings | LoadedSettings | bool
    rate: RateSettings | LoadedSettings | bool
    hedge: HedgeSettings | LoadedSettings | bool


_SchemaKey = TypedDict("_SchemaKey", {"$schema": str}, total=False)


class PolicySettings(_CommonSettings, _SchemaKey, total=False):
    """A policy document.

    Attributes:
        name: Names the dependency in errors, events and logs. Not part of the fingerprint. Default: `"default"`.
        preset: The defaults that unwritten keys take. Default: `"default"`.
        max_limit_keys: How many limit keys a policy tracks. A call with a new key is rejected while all of them are in
            use. Default: `10000`.
        retry: Retries. `false` means one attempt. Default: `true`.
        timeout: Time limits. `false` means none. Default: `true`.
        budget: The token bucket that pays for retries and hedges. Default: `true`.
        breaker: The circuit breaker. Default: `true`.
        http: How the HTTP clients behave.
        concurrency: A limit on calls in progress. Default: `false`.
        rate: A limit on attempts over time. Default: `false`.
        hedge: Extra attempts concurrent with a slow one, for idempotent calls in asynchronous drivers. Default:
            `false`.
        endpoints: How traffic is spread over a list of endpoints.
    """

    name: str
    endpoints: EndpointsSettings | LoadedSettings
