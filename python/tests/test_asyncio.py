"""Timeouts, cancellation and hedges."""

import asyncio
import builtins
import contextlib
import gc
import sys
import weakref

import pytest
from support import (
    SHORT_BACKOFF,
    ScriptedOperation,
    await_until,
    capture_outcome,
    start_timer_queue,
    summarize_ending,
    wait_forever,
)

import yanagi

requires_cancel_count = pytest.mark.skipif(sys.version_info < (3, 11), reason="tasks count cancellations from 3.11")


async def run_with_decorator(policy, operation, **options):
    return await policy.protect(**options)(operation)()


async def run_on_fast_path(policy, operation, **options):
    await start_timer_queue()
    return await run_with_decorator(policy, operation, **options)


async def run_with_block(policy, operation, **options):
    async for attempt in policy.attempts(**options):
        with attempt:
            return await operation()


async def run_with_hedging(policy, operation, **options):
    policy.reconfigure(hedge={"after": "9s"})
    return await run_with_decorator(policy, operation, **options | {"idempotent": True})


@pytest.mark.parametrize("drive", [run_with_decorator, run_on_fast_path, run_with_block])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"on": EOFError}, ("outcome_unknown", 1)),
        ({"on": EOFError, "idempotent": True}, ("attempts", 4)),
        ({"on": TimeoutError}, ("attempts", 4)),
    ],
)
async def test_attempt_is_cancelled_at_its_timeout(drive, options, expected):
    policy = yanagi.Policy(name="slow", retry=SHORT_BACKOFF, timeout={"attempt": "10ms"})
    error = await capture_outcome(drive(policy, wait_forever, **options))
    assert (type(error), summarize_ending(error)) == (TimeoutError, expected)
    assert str(error) == f"slow: attempt {expected[1]} timed out after 10ms"
    assert getattr(asyncio.current_task(), "cancelling", int)() == 0


async def test_concurrent_timeouts_all_fire_and_none_fires_early():
    loop = asyncio.get_running_loop()

    async def measure_timeout_error_ms(ms):
        start = loop.time()
        await capture_outcome(run_with_decorator(yanagi.Policy(timeout={"attempt": f"{ms}ms"}), wait_forever, on=()))
        return (loop.time() - start) * 1000 - ms

    assert min(await asyncio.gather(*map(measure_timeout_error_ms, [60, 5, 40, 5, 20, 80, 1]))) > -1.01


async def test_inner_timeout_does_not_suppress_outer_timeout():
    async def run_outer_attempt():
        await capture_outcome(run_with_decorator(yanagi.Policy(), wait_forever, on=(), idempotent=True))
        await wait_forever()

    assert (
        type(
            await capture_outcome(
                run_with_decorator(yanagi.Policy(timeout={"attempt": "20ms"}), run_outer_attempt, on=())
            )
        )
        is TimeoutError
    )


async def test_outer_timeout_does_not_retry_unknown_outcome():
    charges = []

    async def charge():
        charges.append(1)
        await wait_forever()

    async def run_outer_attempt():
        await asyncio.gather(run_with_decorator(yanagi.Policy(), charge, on=()))

    await capture_outcome(
        run_with_decorator(
            yanagi.Policy(retry=SHORT_BACKOFF, timeout={"attempt": "200ms"}), run_outer_attempt, on=TimeoutError
        )
    )
    assert charges == [1]


@pytest.mark.parametrize("drive", [run_with_decorator, run_on_fast_path, run_with_block, run_with_hedging])
@pytest.mark.parametrize("phase", ["attempt", "wait"])
async def test_cancellation_propagates_without_changing_breaker_or_budget(drive, phase):
    policy = yanagi.Policy(retry={"base": "20s"}, breaker={"consecutive_failures": 2}, concurrency={"max": 1})
    calls = []

    async def operation():
        calls.append(1)
        if phase == "wait":
            raise OSError
        await wait_forever()

    task = asyncio.create_task(drive(policy, operation, on=lambda _: True))
    await await_until(lambda: calls)
    task.cancel()
    await asyncio.wait([task])
    stats = policy.stats()
    assert task.cancelled()
    assert (calls, stats["endings"], stats["budget"], stats["in_progress"]) == ([1], {"cancelled": 1}, 300, 0)
    assert policy.state == "closed"


@requires_cancel_count
@pytest.mark.parametrize("drive", [run_with_decorator, run_on_fast_path, run_with_block])
async def test_cancellation_converted_to_listed_error_is_not_retried(drive):
    async def operation():
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        try:
            await wait_forever()
        except asyncio.CancelledError:
            raise OSError from None

    task = asyncio.create_task(capture_outcome(drive(yanagi.Policy(), operation, on=OSError)))
    assert summarize_ending(await task) == ("cancelled", 1)


@requires_cancel_count
@pytest.mark.parametrize("drive", [run_with_decorator, run_on_fast_path])
async def test_cancellation_takes_precedence_over_simultaneous_timeout(drive):
    async def operation():
        try:
            await wait_forever()
        finally:
            asyncio.current_task().cancel()

    task = asyncio.create_task(drive(yanagi.Policy(timeout={"attempt": "5ms"}), operation, on=TimeoutError))
    await asyncio.wait([task])
    assert task.cancelled()


async def test_breaker_opens_when_callers_cancel_hung_attempts(yanagi_clock):
    policy = yanagi.Policy()
    for _ in range(6):
        task = asyncio.create_task(capture_outcome(run_with_decorator(policy, wait_forever, on=OSError)))
        await yanagi_clock.asleep(5)
        task.cancel()
        await asyncio.wait([task])
    assert policy.stats()["breaker_openings"] > 0


async def test_short_caller_deadlines_do_not_open_breaker(yanagi_clock):
    call = yanagi.Policy().protect(on=OSError)(yanagi_clock.asleep)

    async def run_client(number):
        await yanagi_clock.asleep(number / 10)
        with yanagi.deadline("2.5s" if number % 20 else "1 min"):
            return await capture_outcome(call(3))

    results = await asyncio.gather(*map(run_client, range(400)))
    assert results[::20] == [None] * 20
    assert type(results[1]) is TimeoutError


async def test_brief_failure_after_idle_period_rejects_no_call(yanagi_clock):
    @yanagi.Policy().protect(on=OSError)
    async def call():
        if 5 <= yanagi_clock.now() < 5.2:
            raise OSError

    await call()
    yanagi_clock.advance(5)
    assert await asyncio.gather(*(call() for _ in range(100))) == [None] * 100


async def test_async_fallback_is_awaited(yanagi_clock):
    async def fallback(error):
        await asyncio.sleep(0)
        return (type(error),)

    for drive in (run_with_decorator, run_with_hedging):
        assert await drive(yanagi.Policy(), create_sleeper(yanagi_clock, 99), on=(), fallback=fallback) == (
            TimeoutError,
        )


def create_sleeper(clock, seconds):
    async def sleep():
        await clock.asleep(seconds)

    return sleep


async def test_successful_hedge_cancels_first_attempt(yanagi_clock):
    policy, completed_attempts = yanagi.Policy(hedge={"after": "50ms"}), []

    async def read():
        number = yanagi.current_attempt().number
        try:
            await yanagi_clock.asleep(5 if number == 1 else 0.01)
            return number
        finally:
            completed_attempts.append(number)

    assert await run_with_decorator(policy, read, on=OSError, idempotent=True) == 2
    assert (completed_attempts, yanagi_clock.now(), policy.stats()["hedges"]) == ([2, 1], 0.06, 1)
    assert await run_with_decorator(policy, read, on=OSError) == 1


async def test_failed_hedge_does_not_cancel_first_attempt(yanagi_clock):
    async def read():
        if yanagi.current_attempt().number == 2:
            raise OSError
        await yanagi_clock.asleep(1)
        return "first"

    assert await run_with_decorator(yanagi.Policy(hedge=True), read, on=OSError, idempotent=True) == "first"


async def test_empty_budget_skips_hedge_without_failing_call(yanagi_clock):
    policy = yanagi.Policy(hedge=True, budget={"burst": 0, "per_second": 0})
    await run_with_decorator(policy, create_sleeper(yanagi_clock, 1), on=OSError, idempotent=True)
    assert (policy.stats()["attempts"], policy.stats()["successes"]) == (1, 1)


async def test_hedged_call_raises_last_error(yanagi_clock):
    async def read():
        await yanagi_clock.asleep(0.1)
        raise OSError(yanagi.current_attempt().number)

    error = await capture_outcome(
        run_with_decorator(yanagi.Policy(hedge=True, breaker=False), read, on=OSError, idempotent=True)
    )
    assert (error.args, summarize_ending(error)) == ((5,), ("attempts", 5))


@pytest.mark.parametrize("use_fast_path", [False, True])
async def test_dropped_coroutine_releases_permit(use_fast_path):
    policy, cleanups = yanagi.Policy(concurrency={"max": 1}), []

    @policy.protect(on=OSError)
    async def operation():
        try:
            await wait_forever()
        finally:
            cleanups.append(1)

    if use_fast_path:
        await start_timer_queue()
    coroutine = operation()
    coroutine.send(None)
    assert policy.stats()["in_progress"] == 1
    del coroutine
    assert (cleanups, policy.stats()["in_progress"]) == ([1], 0)


@pytest.mark.parametrize("drive", [run_with_decorator, run_on_fast_path])
def test_closed_loop_with_pending_call_is_garbage_collected(drive):
    policy, loop = yanagi.Policy(concurrency={"max": 1}), asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(drive(policy, wait_forever, on=OSError))
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    loop_reference = weakref.ref(loop)
    del loop, task
    gc.collect()
    assert (loop_reference(), policy.stats()["in_progress"]) == (None, 0)


async def test_calls_share_one_loop_timer():
    call = yanagi.Policy().protect(on=OSError)(asyncio.sleep)
    for _ in range(1000):
        await call(0)
    assert len(asyncio.get_running_loop()._scheduled) == 1


def test_call_outside_asyncio_task_raises_runtime_error():
    coroutine = yanagi.Policy().protect(on=OSError)(asyncio.sleep)(0)
    with contextlib.closing(coroutine), pytest.raises(RuntimeError, match="asyncio task"):
        coroutine.send(None)


async def fail_after_yield(operation):
    await asyncio.sleep(0)
    return operation()


@requires_cancel_count
@pytest.mark.parametrize("drive", [run_with_decorator, run_on_fast_path, run_with_block, run_with_hedging])
@pytest.mark.parametrize("variant", ["plain", "body is waiting", "nested groups", "translated error"])
async def test_task_group_failure_is_retried(drive, variant):
    child = ScriptedOperation(ConnectionError, "ok")

    async def run_group():
        async with asyncio.TaskGroup() as group:
            task = group.create_task(fail_after_yield(child))
            if variant == "body is waiting":
                await asyncio.wait([task])
        return task.result()

    async def operation():
        if variant == "nested groups":
            async with asyncio.TaskGroup():
                return await run_group()
        try:
            return await run_group()
        except Exception as error:
            if variant == "translated error":
                raise ConnectionError from error
            raise

    retryable_errors = (ConnectionError, builtins.ExceptionGroup)
    assert (await drive(yanagi.Policy(retry=SHORT_BACKOFF), operation, on=retryable_errors), child.calls) == ("ok", 2)
    assert asyncio.current_task().cancelling() == 0


@requires_cancel_count
@pytest.mark.parametrize("drive", [run_with_decorator, run_on_fast_path, run_with_block])
@pytest.mark.parametrize("child_fails_first", [False, True])
async def test_cancellation_hidden_by_task_group_is_not_retried(drive, child_fails_first):
    async def cancel_parent_and_fail():
        parent.cancel()
        if not child_fails_first:
            with contextlib.suppress(asyncio.CancelledError):
                await wait_forever()
        raise ConnectionError

    async def operation():
        async with asyncio.TaskGroup() as group:
            group.create_task(cancel_parent_and_fail())

    policy = yanagi.Policy(retry=SHORT_BACKOFF)
    parent = asyncio.create_task(capture_outcome(drive(policy, operation, on=builtins.ExceptionGroup)))
    await asyncio.wait([parent])
    assert (policy.stats()["endings"], policy.stats()["attempts"]) == ({"cancelled": 1}, 1)
