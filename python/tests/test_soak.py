"""Stress tests with threads, cancellations and forks, which must leak no permit, timer, task or memory.

Set YANAGI_SOAK_CALLS for a longer run.
"""

import asyncio
import contextlib
import gc
import os
import random
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import SHORT_BACKOFF, ScriptedOperation, await_until, wait_forever

import yanagi

CALLS = int(os.environ.get("YANAGI_SOAK_CALLS", 4000))
PERMITS = 4


@pytest.fixture
def policy():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    policy = yanagi.Policy(
        retry=SHORT_BACKOFF,
        timeout={"attempt": "3ms", "total": "20ms"},
        budget={"per_second": 2000},
        breaker={"consecutive_failures": 6, "open": "1ms", "open_cap": "2ms"},
        concurrency={"max": PERMITS, "queue": 16},
        hedge={"after": "1ms", "max": 2},
        endpoints=["a", "b", "c"],
    )
    policy.listen(lambda event: event.kind == "breaker" and policy.stats())
    yield policy
    sys.setswitchinterval(interval)


def assert_no_leaks(policy):
    stats = policy.stats()
    assert (stats["in_progress"], stats["queued"]) == (0, 0)
    assert stats["calls"] == stats["successes"] + stats["failures"] + stats["rejections"]
    assert [endpoint["load"] for endpoint in stats["endpoints"]] == [0, 0, 0]
    policy.reconfigure(timeout=False)  # Otherwise the first permits could expire on a slow machine.
    calls = [yanagi.Call(policy) for _ in range(PERMITS + 1)]
    policy.reset()
    assert [call.start().kind for call in calls] == ["attempt"] * PERMITS + ["wait"]


def generate_thread_load(policy, seed, calls):
    rng = random.Random(seed)

    @policy.protect(on=OSError)
    def run_operation():
        assert policy.stats()["in_progress"] <= PERMITS
        time.sleep(rng.choice([0, 0, 0.001]))
        ScriptedOperation(rng.choice([None, None, None, OSError, KeyError, SystemExit]))()

    for _ in range(calls):
        with contextlib.suppress(OSError, KeyError, SystemExit, yanagi.Rejected):
            run_operation()


async def generate_task_load(policy, seed, calls):
    rng, loop = random.Random(seed), asyncio.get_running_loop()

    async def run_operation():
        await rng.choice([lambda: asyncio.sleep(0)] * 3 + [lambda: asyncio.sleep(0.001), wait_forever])()
        ScriptedOperation(rng.choice([None, None, OSError]))()

    async def run_block():
        async for attempt in policy.attempts(on=OSError):
            with attempt:
                await run_operation()

    drivers = [run_block, *(policy.protect(on=OSError, idempotent=hedged)(run_operation) for hedged in (False, True))]

    async def run_client():
        for _ in range(calls // 16):
            task = asyncio.create_task(rng.choice(drivers)())
            cancels = [loop.call_later(rng.random() / 200, task.cancel) for _ in range(rng.randrange(3))]
            await asyncio.wait([task])
            assert task.cancelled() or isinstance(task.exception(), OSError | yanagi.Rejected | None)
            for cancel in cancels:
                cancel.cancel()

    await asyncio.gather(*(run_client() for _ in range(16)))
    await await_until(lambda: len(asyncio.all_tasks()) == 1)


def list_call_objects():
    gc.collect()
    return [item for item in gc.get_objects() if type(item).__name__ in ("TaskTimer", "ActiveCall")]


def test_concurrent_threads_and_cancelled_tasks_leak_no_permit(policy):
    earlier_objects = list_call_objects()
    with ThreadPoolExecutor(10) as pool:
        threads = [pool.submit(generate_thread_load, policy, seed, CALLS // 16) for seed in range(8)]
        loops = [pool.submit(asyncio.run, generate_task_load(policy, seed, CALLS // 4)) for seed in range(2)]
        for future in threads + loops:
            future.result()
    assert set(policy.stats()["endings"]) >= {"success", "cancelled", "permanent", "overloaded"}
    assert_no_leaks(policy)
    assert set(map(id, list_call_objects())) <= set(map(id, earlier_objects))


def test_fork_under_load_leaks_no_permit(policy):
    stop = threading.Event()

    def generate_load(seed):
        while not stop.is_set():
            generate_thread_load(policy, seed, 20)

    with ThreadPoolExecutor(6) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        futures = [pool.submit(generate_load, seed) for seed in range(6)]
        try:
            for _ in range(CALLS // 400):
                if (child := os.fork()) == 0:
                    status = 1
                    try:
                        generate_thread_load(policy, 0, 20)
                        status = policy.stats()["in_progress"] + policy.stats()["queued"]
                    finally:
                        os._exit(status)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()
        for item in futures:
            item.result()
    assert_no_leaks(policy)


async def test_calls_leak_no_memory():
    policy, opened = yanagi.Policy(retry={"base": "0s"}, budget=False, breaker=False), yanagi.Policy()
    opened.open()
    reply = type("Reply", (), {})

    async def start_task_chain(length):
        """Each task starts the next inside its own deadline scope, and then returns."""
        with yanagi.deadline("1 min"):
            if length:
                tasks.append(asyncio.create_task(start_task_chain(length - 1)))
                await asyncio.sleep(0)

    async def count_blocks_after_round():
        for _ in range(500):
            policy.protect(on=OSError, fallback=str)(ScriptedOperation(OSError))()
            policy.protect(classify=lambda _: "transient")(reply)()
            opened.protect(on=OSError, fallback=str)(reply)()
            await policy.protect(on=OSError)(asyncio.sleep)(0)
        await start_task_chain(500)
        while tasks:
            await tasks.pop()
        gc.collect()
        return sys.getallocatedblocks()

    tasks = []
    baseline = await count_blocks_after_round()
    assert await count_blocks_after_round() - baseline < 250
