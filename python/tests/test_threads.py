"""Many threads on one object. On free-threaded CPython they run in parallel."""

import asyncio
import contextlib
import sys
import sysconfig
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import yanagi
from yanagi.idempotency import InFlight

THREAD_COUNT = 16
CALL_COUNT = 300


@pytest.fixture(autouse=True)
def switch_threads_often():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def run_in_threads(function):
    barrier = threading.Barrier(THREAD_COUNT)

    def run_thread(thread_index):
        barrier.wait()
        return function(thread_index)

    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        return list(executor.map(run_thread, range(THREAD_COUNT)))


def test_import_does_not_enable_the_gil():
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    assert has_gil == (not sysconfig.get_config_var("Py_GIL_DISABLED"))


@pytest.mark.parametrize("has_listener", [False, True])
def test_every_call_and_retry_is_counted(has_listener):
    policy = yanagi.Policy(retry={"base": "0ms"}, budget=False, breaker=False, timeout=False)
    events = []
    if has_listener:
        policy.listen(events.append)

    @policy.protect(on=OSError, idempotent=True)
    def return_after_errors(value, errors):
        if errors:
            raise errors.pop()
        return value

    def make_calls(_):
        return [return_after_errors(index, [OSError()] * (index % 2)) for index in range(CALL_COUNT)]

    assert run_in_threads(make_calls) == [list(range(CALL_COUNT))] * THREAD_COUNT
    stats, total_count = policy.stats(), THREAD_COUNT * CALL_COUNT
    assert (stats["calls"], stats["successes"], stats["retries"]) == (total_count, total_count, total_count // 2)
    assert sum(event.kind == "attempt" for event in events) == (total_count * 3 // 2 if has_listener else 0)


def test_queue_wakes_every_blocking_and_async_call_within_the_limit():
    policy = yanagi.Policy(concurrency={"max": 2, "queue": THREAD_COUNT}, timeout=False)
    permits = threading.BoundedSemaphore(2)

    @policy.protect(on=OSError)
    def hold_permit():
        assert permits.acquire(blocking=False)
        permits.release()

    @policy.protect(on=OSError)
    async def hold_permit_async():
        assert permits.acquire(blocking=False)
        await asyncio.sleep(0)
        permits.release()

    async def make_async_calls():
        for _ in range(CALL_COUNT):
            await hold_permit_async()

    def make_calls(thread_index):
        if thread_index % 2:
            return asyncio.run(make_async_calls())
        for _ in range(CALL_COUNT):
            hold_permit()

    run_in_threads(make_calls)
    stats = policy.stats()
    assert (stats["successes"], stats["in_progress"], stats["queued"]) == (THREAD_COUNT * CALL_COUNT, 0, 0)


def test_rate_limit_admits_exactly_its_tokens():
    policy = yanagi.Policy(rate={"limit": 1000, "per": "1h"})

    def count_admitted_calls(_):
        return sum(policy.run(lambda: 1, on=OSError, fallback=lambda error: 0) for _ in range(CALL_COUNT))

    assert sum(run_in_threads(count_admitted_calls)) == 1000


@pytest.mark.parametrize("capacity", [CALL_COUNT, 2 * THREAD_COUNT])
def test_memory_store_returns_each_key_its_own_result(capacity):
    idempotency = yanagi.Idempotency("orders", store=yanagi.MemoryStore(capacity, keep_at_least="0s"))
    executed_keys = []

    def run_keys(_):
        def run_key(key):
            while True:
                with contextlib.suppress(InFlight):
                    return idempotency.run(key, lambda: executed_keys.append(key) or [key])

        return [run_key(str(index)) for index in range(CALL_COUNT)]

    assert run_in_threads(run_keys) == [[[str(index)] for index in range(CALL_COUNT)]] * THREAD_COUNT
    if capacity == CALL_COUNT:
        assert set(Counter(executed_keys).values()) == {1}
