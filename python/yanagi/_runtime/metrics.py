"""Reads the counters and gauges that the Prometheus collector and the OpenTelemetry gauges export."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, get_args

from .._core import list_reasons
from ..events import State
from .health import get_policy_health, select_policies
from .policy import Policy


class Metric(NamedTuple):
    name: str
    unit: str
    description: str
    label: str | None = None
    """Its label besides the policy's name."""


CALLS = Metric("yanagi.calls", "{call}", "Calls ended", "reason")
ATTEMPTS = Metric("yanagi.attempts", "{attempt}", "Attempts started, hedges included")
RETRIES = Metric("yanagi.retries", "{attempt}", "Attempts started after a failure")
HEDGES = Metric("yanagi.hedges", "{attempt}", "Attempts started concurrently with a slow one")
BREAKER_OPENINGS = Metric("yanagi.breaker.openings", "{change}", "Times that a breaker opened")
COUNTERS = (CALLS, ATTEMPTS, RETRIES, HEDGES, BREAKER_OPENINGS)

BREAKER_STATE = Metric("yanagi.breaker.state", "{policy}", "Policies whose breaker is in this state", "state")
HEALTHY = Metric("yanagi.healthy", "{status}", "1 if the policy is healthy, and otherwise 0")
BUDGET_TOKENS = Metric("yanagi.budget.tokens", "{token}", "Tokens in the retry budget")
PERMITS_USED = Metric("yanagi.permits.used", "{permit}", "Calls that hold a concurrency permit")
PERMITS_LIMIT = Metric("yanagi.permits.limit", "{permit}", "The current concurrency limit")
QUEUE_DEPTH = Metric("yanagi.queue.depth", "{call}", "Calls that wait for a permit")
GAUGES = (BREAKER_STATE, HEALTHY, BUDGET_TOKENS, PERMITS_USED, PERMITS_LIMIT, QUEUE_DEPTH)

# Each metric's values, by the policy's name and then the value of its own label, if it has one.
Samples = dict[Metric, dict[tuple[str, ...], float]]


def read_samples(policies: list[Policy]) -> Samples:
    """Combines policies that share a name, because a duplicate series would fail the whole scrape."""
    samples: Samples = defaultdict(dict)
    for policy in select_policies(policies):
        name = policy.name
        for metric, value, label in _read_policy(policy):
            values, key = samples[metric], (name,) if label is None else (name, label)
            if key in values:
                value = min(value, values[key]) if metric in (HEALTHY, BUDGET_TOKENS) else value + values[key]
            values[key] = value
    return samples


def _read_policy(policy: Policy) -> Iterator[tuple[Metric, float, str | None]]:
    stats, health = policy.stats(), get_policy_health(policy)
    # Zeros are included, because `rate()` misses the first increment of a series that was absent.
    for reason in list_reasons():
        yield CALLS, stats["endings"].get(reason, 0), reason
    yield ATTEMPTS, stats["attempts"], None
    yield RETRIES, stats["retries"], None
    yield HEDGES, stats["hedges"], None
    yield BREAKER_OPENINGS, stats["breaker_openings"], None
    for state in get_args(State):
        yield BREAKER_STATE, int(state == health["state"]), state
    yield HEALTHY, int(health["healthy"]), None
    if policy.settings()["budget"]:
        yield BUDGET_TOKENS, stats["budget"], None
    if stats["limit"] is not None:
        yield PERMITS_USED, stats["in_progress"], None
        yield PERMITS_LIMIT, stats["limit"], None
        yield QUEUE_DEPTH, stats["queued"], None
