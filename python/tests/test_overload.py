"""Concurrency and rate limits, hedging, endpoints and the batch preset."""

import asyncio
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import DRIVERS, ScriptedOperation, await_until, capture_outcome, run_decorator, wait_until

import yanagi
from yanagi import Endpoint, Policy


async def test_queue_is_fifo_and_bounded(yanagi_clock):
    order = []

    @Policy(concurrency={"max": 2, "queue": 3}).protect(on=OSError)
    async def call(number):
        order.append((number, yanagi_clock.now()))
        await yanagi_clock.asleep(1)

    results = await asyncio.gather(*(capture_outcome(call(number)) for number in range(6)))
    assert order == [(0, 0), (1, 0), (2, 1), (3, 1), (4, 2)]
    assert type(results[5]) is yanagi.Overloaded


async def test_queue_timeout_leaks_no_permit(yanagi_clock):
    call = Policy(concurrency={"max": 1}).protect(on=OSError)(yanagi_clock.asleep)
    holder = asyncio.create_task(call(2))
    await asyncio.sleep(0)
    with yanagi.deadline("1s"), pytest.raises(yanagi.DeadlineExceeded):
        await call(0)
    await holder
    await call(0)
    assert yanagi_clock.now() == 2


async def test_threads_and_tasks_share_one_queue():
    policy, release = Policy(concurrency={"max": 1}, timeout=False), threading.Event()
    blocking = policy.protect(on=OSError)(lambda work: work())
    with ThreadPoolExecutor() as pool:
        holder = pool.submit(blocking, release.wait)
        await await_until(lambda: policy.stats()["in_progress"])
        task = asyncio.create_task(policy.protect(on=OSError)(asyncio.sleep)(0, "task"))
        await await_until(lambda: policy.stats()["queued"] == 1)
        thread = pool.submit(blocking, lambda: "thread")
        await await_until(lambda: policy.stats()["queued"] == 2)
        release.set()
        assert (await task, thread.result(), holder.result()) == ("task", "thread", True)


@pytest.mark.parametrize("drive", DRIVERS)
async def test_rate_limit_waits_only_within_deadline(drive, yanagi_clock):
    policy = Policy(rate={"limit": 2, "per": "1s", "burst": 1})
    assert [await drive(policy, yanagi_clock.now, on=OSError) for _ in range(3)] == [0, 0.5, 1]
    with yanagi.deadline("100ms"):
        rejection = await capture_outcome(drive(policy, yanagi_clock.now, on=OSError))
    assert (type(rejection), rejection.retry_after) == (yanagi.RateLimited, 0.5)


async def test_hedging_reduces_tail_latency(yanagi_clock):
    async def measure_p99_and_load(policy):
        rng, latencies = random.Random(1), []

        @policy.protect(on=OSError, idempotent=True)
        async def read():
            await yanagi_clock.asleep(rng.uniform(0.015, 0.025) * (50 if rng.random() < 0.02 else 1))

        async def run_client():
            for _ in range(250):
                start = yanagi_clock.now()
                await read()
                latencies.append(yanagi_clock.now() - start)

        await asyncio.gather(*(run_client() for _ in range(20)))
        return sorted(latencies)[len(latencies) * 99 // 100], policy.stats()["attempts"] / len(latencies)

    (plain, _), (hedged, load) = (
        await measure_p99_and_load(Policy()),
        await measure_p99_and_load(Policy(hedge={"after": "p95"})),
    )
    print(f"p99 {plain:.3f} s, hedged {hedged:.3f} s, at {load:.3f} attempts a call")
    assert hedged * 10 <= plain
    assert load <= 1.06


@pytest.mark.parametrize("hint", [None, 5])
@pytest.mark.parametrize("permits", [100, 2000])
async def test_batch_preset_completes_against_throttling_server(yanagi_clock, permits, hint):
    policy, active_count = (
        Policy(preset="batch", concurrency={"max": permits}) if permits != 100 else Policy(preset="batch"),
        0,
    )

    @policy.protect(classify=lambda status: yanagi.Report("throttled", hint) if status == 429 else None)
    async def call():
        nonlocal active_count
        if active_count == 100:
            return 429
        active_count += 1
        await yanagi_clock.asleep(40)
        active_count -= 1
        return 200

    assert await asyncio.gather(*(call() for _ in range(2000))) == [200] * 2000
    print(f"{policy.stats()['attempts'] / 2000} attempts a call, in {yanagi_clock.now()} s")
    assert policy.stats()["attempts"] <= 2400


def get_endpoint():
    return yanagi.current_attempt().endpoint


async def test_endpoints_are_selected_by_weight_and_priority(yanagi_clock):
    policy = Policy(endpoints=[Endpoint("a", weight=3), "b", Endpoint("standby", priority=1)])
    served = Counter([await run_decorator(policy, get_endpoint, on=OSError) for _ in range(1000)])
    assert (set(served), round(served["a"], -2)) in [({"a", "b"}, 700), ({"a", "b"}, 800)]


async def test_retry_selects_another_zone(yanagi_clock):
    endpoints = [Endpoint("east-1", zone="east"), Endpoint("east-2", zone="east"), Endpoint("west", zone="west")]

    def call():
        if get_endpoint() != "west":
            raise OSError
        return yanagi.current_attempt().number

    assert {await run_decorator(Policy(endpoints=endpoints, seed=seed), call, on=OSError) for seed in range(30)} == {
        1,
        2,
    }


async def test_read_only_endpoint_serves_only_read_only_calls(yanagi_clock):
    policy = Policy(endpoints=["writer", Endpoint("replica", read_only=True)])
    assert {await run_decorator(policy, get_endpoint, on=OSError) for _ in range(50)} == {"writer"}
    assert "replica" in {await run_decorator(policy, get_endpoint, on=OSError, read_only=True) for _ in range(50)}
    with pytest.raises(ValueError, match="every endpoint is read-only"):
        await run_decorator(Policy(endpoints=[Endpoint("replica", read_only=True)]), ScriptedOperation(1), on=OSError)


def get_healthy_addresses(policy):
    return {item["address"] for item in policy.stats()["endpoints"] if item["up"]}


def test_probes_on_threads_mark_endpoints_down_and_up():
    policy = Policy({"endpoints": {"probe_every": "20ms"}}, endpoints=["fine", "failing", "hung"])
    recovered = threading.Event()
    with policy.probing(lambda name: recovered.wait() if name == "hung" else name == "fine" or recovered.is_set()):
        wait_until(lambda: get_healthy_addresses(policy) == {"fine"})
        recovered.set()
        wait_until(lambda: len(get_healthy_addresses(policy)) == 3)


async def test_probes_on_tasks_mark_endpoints_down_and_up(yanagi_clock):
    policy = Policy(endpoints=["fine", "failing", "hung"])

    async def check_health(name):
        if name == "failing" and yanagi_clock.now() < 30:
            raise OSError
        if name == "hung" and yanagi_clock.now() < 30:
            await yanagi_clock.asleep(1000)

    async with policy.probing(check_health):
        await yanagi_clock.asleep(30)
        assert get_healthy_addresses(policy) == {"fine"}
        await yanagi_clock.asleep(30)
        assert len(get_healthy_addresses(policy)) == 3
    assert asyncio.all_tasks() == {asyncio.current_task()}
