"""A worker whose clock is wrong by more than `ttl`, on every store."""

import contextlib
import json
import time
from pathlib import Path

import pytest
from conftest import open_harness
from test_stores import fail_if_called

from yanagi import Idempotency
from yanagi._core import stores as core
from yanagi.idempotency import InFlight

SKEW_NS = 25 * 3600 * 10**9
SCENARIOS = json.loads((Path(__file__).parents[1] / "conformance/stores/scenarios.json").read_text())
KINDS = ["sqlite", "redis", "redis-asyncio:a", "postgres-pool", "postgres-async-pool:a", "dynamodb"]


@pytest.fixture(params=KINDS)
async def harness(request, name):
    async with open_harness(request.param, request, name) as harness:
        del harness.store.now
        yield harness


@contextlib.contextmanager
def shift_wall_clock(offset_ns):
    read_clock = time.time_ns
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: read_clock() + offset_ns)
        yield


async def test_fast_worker_replays_and_deletes_no_live_record(harness):
    charges, refunds = (Idempotency(scope, store=harness.store) for scope in ("charge", "refund"))
    for key in "ab":
        await harness.run_handler(charges, key, lambda: "charged")
    with shift_wall_clock(SKEW_NS):
        assert await harness.run_handler(charges, "a", fail_if_called) == "charged"
        await harness.run_handler(refunds, "a", lambda: "refunded")
        if hasattr(harness.store, "clean_up"):
            assert await harness.await_result(harness.store.clean_up()) == 0
    assert await harness.run_handler(charges, "b", fail_if_called) == "charged"


async def test_fast_worker_does_not_take_over_running_record(harness):
    once = harness.create_idempotency(on_unknown="rerun")

    async def call_from_fast_worker():
        with shift_wall_clock(SKEW_NS):
            assert await harness.call_method(once, "unknown") == []
            with pytest.raises(InFlight):
                await harness.run_handler(once, "k", fail_if_called)

    await harness.run_handler(once, "k", call_from_fast_worker)


async def test_record_of_slow_worker_lasts_for_ttl(harness):
    once = harness.create_idempotency()
    with shift_wall_clock(-SKEW_NS):
        await harness.run_handler(once, "k", lambda: "charged")
    assert await harness.run_handler(once, "k", fail_if_called) == "charged"


def test_binding_matches_conformance_scenarios():
    for case in SCENARIOS["clock_offset"]:
        inputs = (case[name] for name in ("server_ms", "resolution_ms", "sent_ms", "received_ms"))
        assert core.compute_clock_offset(*inputs) == case["expected"], case["name"]
    for case in SCENARIOS["clock_reading"]:
        is_stale = core.is_clock_reading_stale(case["wall_elapsed_ms"], case["monotonic_elapsed_ms"])
        assert is_stale == case["is_stale"], case["name"]
    for case in SCENARIOS["redis_eviction"]:
        message = core.check_redis_eviction(case["info"])
        assert (message and message.split()[-1]) == case["rejected_policy"], case["name"]
