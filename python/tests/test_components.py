"""Standalone Backoff, Breaker, Budget and Reconnect."""

from itertools import islice

import pytest

import yanagi


def test_backoff_iterates_and_resets():
    backoff = yanagi.Backoff(base="1s", cap="5s", jitter="none")
    assert list(islice(backoff, 5)) == [1, 2, 4, 5, 5]
    backoff.reset()
    assert next(backoff) == 1
    assert next(yanagi.Backoff(yanagi.Policy(retry={"base": "3s"}), jitter="none")) == 3


@pytest.mark.parametrize("retry", [64, 1025, 2**32 - 1, 2**40])
def test_backoff_stays_within_its_cap(retry):
    assert 10 <= yanagi.Backoff().delay(retry) <= 20
    assert yanagi.Backoff(base="0s").delay(retry) == 0


def test_jitter_does_not_collapse_at_the_cap():
    assert len({yanagi.Backoff().delay(50) for _ in range(1000)}) > 900


def test_component_error_names_invalid_key():
    with pytest.raises(yanagi.ConfigError, match=r"breaker\.probe"):
        yanagi.Breaker(probe=1)


def test_breaker_opens_probes_and_closes(yanagi_clock):
    breaker = yanagi.Breaker(consecutive_failures=2, open="1s", jitter=False)
    for _ in range(2):
        breaker.record(breaker.admit(), "transient")
    with pytest.raises(yanagi.CircuitOpen) as raised:
        breaker.admit()
    yanagi_clock.advance(raised.value.retry_after)
    assert breaker.state == "half_open"
    breaker.record(breaker.admit(), "success")
    assert breaker.state == "closed"


def test_budget_ratio_is_not_rounded(yanagi_clock):
    budget = yanagi.Budget(ratio=0.6, burst=10, per_second=0)
    assert sum(iter(budget.withdraw, False)) == 10
    for _ in range(10):
        budget.deposit()
    assert sum(iter(budget.withdraw, False)) == 6
    budget.refund()
    assert budget.tokens == 1


def test_reconnect_resets_only_after_stable_connection(yanagi_clock):
    reconnect = yanagi.Reconnect(base="1s", jitter="none", reset_after="1 min")

    def simulate_connection(duration):
        reconnect.connected()
        yanagi_clock.advance(duration)
        return reconnect.disconnected()

    assert [simulate_connection(duration) for duration in (0, 1, 59, 60, 0)] == [1, 2, 4, 1, 2]
    restored = yanagi.Reconnect(base="1s", jitter="none")
    restored.restore(reconnect.snapshot())
    assert (restored.failures, restored.disconnected()) == (2, 4)
