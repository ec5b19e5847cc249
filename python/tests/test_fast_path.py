"""Calls that start on the native fast path, which requires the system clock and no listener."""

import asyncio
import contextvars
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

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
from yanagi._core import FirstAttempt
from yanagi._runtime.scopes import get_scope


def is_on_fast_path():
    return isinstance(get_scope(), FirstAttempt)


async def call_sync(policy, operation, **options):
    return policy.protect(on=OSError, **options)(operation)()


async def call_async(policy, operation, **options):
    async def suspend_then_run():
        await asyncio.sleep(0)
        return operation()

    await start_timer_queue()
    return await policy.protect(on=OSError, **options)(suspend_then_run)()


async def call_run(policy, operation, **options):
    return policy.run(operation, on=OSError, **options)


async def call_arun(policy, operation, **options):
    async def suspend_then_run():
        await asyncio.sleep(0)
        return operation()

    await start_timer_queue()
    return await policy.arun(suspend_then_run, on=OSError, **options)


each_driver = pytest.mark.parametrize("drive", [call_sync, call_async, call_run, call_arun])


@each_driver
@pytest.mark.parametrize("sections", [{}, {"timeout": False}, {"concurrency": {"max": 1}}])
async def test_success_is_counted_and_closes_its_scope(drive, sections):
    policy = yanagi.Policy(**sections)
    assert await drive(policy, is_on_fast_path)
    assert (yanagi.current_attempt(), yanagi.remaining()) == (None, None)
    assert policy.stats().items() >= {"calls": 1, "endings": {"success": 1}, "in_progress": 0}.items()


@each_driver
async def test_failure_continues_in_general_loop(drive):
    attempts = []

    def operation():
        attempts.append((yanagi.current_attempt().number, is_on_fast_path()))
        raise OSError

    assert summarize_ending(await capture_outcome(drive(yanagi.Policy(retry=SHORT_BACKOFF), operation))) == (
        "attempts",
        4,
    )
    assert attempts == [(1, True), (2, False), (3, False), (4, False)]


@each_driver
async def test_rejection_reaches_fallback(drive):
    policy, operation = yanagi.Policy(), ScriptedOperation("unused")
    policy.open()
    assert (await drive(policy, operation, fallback=type), operation.calls) == (yanagi.CircuitOpen, 0)


@each_driver
async def test_rejection_is_counted_and_carries_its_ending(drive):
    policy, operation = yanagi.Policy(name="stock", rate={"limit": 1, "per": "1h"}), ScriptedOperation("first")
    await drive(policy, operation)
    with pytest.raises(yanagi.RateLimited, match=r"^stock: the rate limit") as raised:
        await drive(policy, operation)
    assert (yanagi.ending(raised.value).reason, operation.calls) == ("rate_limited", 1)
    assert raised.value.retry_after > 60
    assert policy.stats()["endings"] == {"success": 1, "rate_limited": 1}


@each_driver
async def test_rejection_leaves_no_reference_cycle(drive):
    policy = yanagi.Policy()
    policy.open()
    gc.disable()
    try:
        task = asyncio.create_task(drive(policy, int))
        await asyncio.wait([task])
        assert type(task.exception()) is yanagi.CircuitOpen
        reference = weakref.ref(task.exception())
        del task
        assert reference() is None
    finally:
        gc.enable()


def test_rejection_names_the_reconfigured_policy():
    policy = yanagi.Policy(name="before")
    function = policy.protect(on=OSError)(int)
    policy.reconfigure(name="after")
    policy.open()
    with pytest.raises(yanagi.CircuitOpen, match=r"^after: "):
        function()


def test_run_validates_option_that_equals_an_earlier_one():
    policy = yanagi.Policy()
    assert policy.run(is_on_fast_path, idempotent=True)
    with pytest.raises(TypeError, match="idempotent=1"):
        policy.run(pytest.fail, idempotent=1)


def test_run_uses_the_options_of_each_call():
    policy = yanagi.Policy(timeout=False)
    for minutes in [*range(1, 200), 1]:
        assert minutes - 1 < policy.run(yanagi.remaining, on=OSError, timeout=f"{minutes * 60}s") / 60 <= minutes


def test_run_reads_mutable_option_on_each_call():
    policy, classes = yanagi.Policy(retry=SHORT_BACKOFF), [KeyError]
    with pytest.raises(OSError):
        policy.run(ScriptedOperation(OSError(), "second"), on=classes)
    classes.append(OSError)
    assert policy.run(ScriptedOperation(OSError(), "second"), on=classes) == "second"


@pytest.mark.parametrize("name", ["on", "classify", "fallback", "cost", "limit_key"])
def test_run_does_not_retain_callback(name):
    policy, options = yanagi.Policy(), {name: lambda cause=None: None}
    reference = weakref.ref(options[name])
    policy.run(int, idempotent=True, **options)
    del options
    assert reference() is None


async def test_arun_aborts_on_result_that_is_not_awaitable():
    policy, operation = yanagi.Policy(), ScriptedOperation("first", "second")
    await start_timer_queue()
    with pytest.raises(TypeError, match="did not return an awaitable"):
        await policy.arun(operation, on=Exception, fallback=pytest.fail)
    assert (operation.calls, policy.stats()["endings"]) == (1, {"cancelled": 1})


def test_listener_that_refers_to_its_protected_function_is_collected():
    def create_cycle():
        policy = yanagi.Policy()
        function = policy.protect(on=OSError)(is_on_fast_path)
        assert function()
        policy.listen(lambda _: function)
        assert not function()
        return weakref.ref(function)

    reference = create_cycle()
    gc.collect()
    assert reference() is None


@each_driver
async def test_deadline_is_inherited(drive):
    with yanagi.deadline("5s"):
        assert 0 < await drive(yanagi.Policy(), lambda: is_on_fast_path() and yanagi.current_attempt().timeout) <= 5


@each_driver
async def test_deadline_on_custom_clock_is_inherited(drive):
    outer = yanagi.Policy(clock=yanagi.testing.VirtualClock(), timeout={"attempt": "3s"})
    async for attempt in outer.attempts(on=OSError):
        with attempt:
            assert await drive(yanagi.Policy(), lambda: yanagi.current_attempt().timeout) == 3


@each_driver
async def test_caught_unknown_outcome_prevents_retry(drive):
    charge = ScriptedOperation(EOFError)
    inner = yanagi.Policy().protect(classify=lambda _: "ambiguous")(charge)

    def operation():
        with pytest.raises(EOFError):
            inner()
        raise OSError

    assert (summarize_ending(await capture_outcome(drive(yanagi.Policy(), operation))), charge.calls) == (
        ("outcome_unknown", 1),
        1,
    )


@each_driver
async def test_success_wakes_queued_call(drive):
    policy, steps = yanagi.Policy(concurrency={"max": 1}), []
    queued_call = yanagi.Call(policy, on_wake=lambda: steps.append(queued_call.resume()))
    # In the context of the attempt, the call would be reentrant and need no permit.
    await drive(policy, lambda: steps.append(contextvars.Context().run(queued_call.start)))
    assert [(step.kind, step.cause) for step in steps] == [("wait", "queue"), ("attempt", None)]


@each_driver
async def test_error_keeps_its_context_when_caller_is_handling_another(drive):
    def operation():
        try:
            raise EOFError
        except EOFError as error:
            raise KeyError from error

    try:
        raise ValueError
    except ValueError:
        assert type((await capture_outcome(drive(yanagi.Policy(), operation))).__context__) is EOFError


@each_driver
async def test_failed_call_leaves_no_reference_cycle(drive):
    class TrackedError(OSError):
        def __init__(self):
            references.append(weakref.ref(self))

    references = []
    gc.disable()
    try:
        task = asyncio.create_task(drive(yanagi.Policy(retry=SHORT_BACKOFF), ScriptedOperation(TrackedError)))
        await asyncio.wait([task])
        assert type(task.exception()) is TrackedError
        del task
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


async def test_result_returned_after_timeout_is_kept():
    async def ignore_cancellation():
        with pytest.raises(asyncio.CancelledError):
            await wait_forever()
        return is_on_fast_path()

    await start_timer_queue()
    assert await yanagi.Policy(timeout={"attempt": "5ms"}).protect(on=OSError)(ignore_cancellation)()
    assert getattr(asyncio.current_task(), "cancelling", int)() == 0


async def test_timeout_cancels_only_its_own_task_when_another_thread_runs_a_loop():
    is_blocked, unblock = threading.Event(), threading.Event()

    async def block_other_loop():
        await start_timer_queue()
        is_blocked.set()
        unblock.wait()
        await asyncio.sleep(0.01)
        return "not cancelled"

    with ThreadPoolExecutor() as pool:
        future = pool.submit(asyncio.run, block_other_loop())
        await await_until(is_blocked.is_set)
        try:
            error = await capture_outcome(yanagi.Policy(timeout={"attempt": "5ms"}).protect(on=OSError)(wait_forever)())
        finally:
            unblock.set()
    assert (type(error), future.result()) == (TimeoutError, "not cancelled")
