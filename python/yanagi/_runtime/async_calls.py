"""The asyncio loop. Attempts run in the caller's task, unless the call is hedged."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from .._core import Scope, is_awaitable
from .active_call import ActiveCall
from .awaiting import require_current_task, wait_for_event
from .clocks import resolve_clock
from .scopes import set_scope
from .timers import start_timer

AsyncFunction = Callable[[], Awaitable[Any]]

# The event loop references tasks weakly, and a cancelled attempt may still be running after its call has returned.
_cancelled_tasks: set[asyncio.Task[None]] = set()


async def run_async_loop(call: ActiveCall, function: AsyncFunction) -> Any:
    try:
        while (step := call.step).kind != "end":
            if step.kind == "wait":
                await asleep_until_resume(call)
            elif step.hedge_after is not None:
                await _run_hedged_attempts(call, function)
            elif scope := call.start_attempt():
                await _run_attempt(call, scope, function)
        if (fleet := call.state.fleet) is not None and (seconds := fleet.get_flush_wait()):
            await fleet.await_store(seconds)
    except BaseException:
        call.close()
        raise
    result = call.finish()
    return await result if is_awaitable(result) and call.needs_fallback() else result


async def asleep_until_resume(call: ActiveCall) -> None:
    require_current_task()
    clock, seconds = resolve_clock(call.state.own_clock), call.step.delay
    if call.step.cause == "queue":
        await _wait_for_permit(call, seconds)
    elif call.step.cause == "store" and (fleet := call.state.fleet):
        if not await fleet.await_store(seconds or 0) and clock is not None:
            await clock.asleep(seconds or 0)
    elif clock is not None and seconds:
        await clock.asleep(seconds)
    else:
        # Yield even for a delay of zero, or a function that fails immediately could starve the event loop.
        await asyncio.sleep(seconds or 0)
    call.resume()


async def _wait_for_permit(call: ActiveCall, seconds: float | None) -> None:
    loop, permit_available, call_id = asyncio.get_running_loop(), asyncio.Event(), call.native_call.id

    def wake_task() -> None:
        with contextlib.suppress(RuntimeError):  # The loop was closed while the call was queued.
            loop.call_soon_threadsafe(permit_available.set)

    try:
        call.state.wake_callbacks[call_id] = wake_task
        if call.native_call.is_queued:
            await wait_for_event(permit_available, resolve_clock(call.state.own_clock), seconds)
    finally:
        call.state.wake_callbacks.pop(call_id, None)


async def _run_attempt(call: ActiveCall, scope: Scope, function: AsyncFunction) -> None:
    timer = start_timer(scope)
    call.timer_updaters[scope.attempt_number] = timer.postpone
    try:
        set_scope(scope)
        result = await function()
    except BaseException as error:
        call.handle_error(scope, error, timer.stop_after_error(error))
    else:
        timer.stop()
        call.handle_result(scope, result)
    finally:
        del call.timer_updaters[scope.attempt_number]


async def _run_hedged_attempts(call: ActiveCall, function: AsyncFunction) -> None:
    """Runs the call to its end, with one task for each attempt."""
    require_current_task()
    tasks: set[asyncio.Task[None]] = set()
    task_completed = asyncio.Event()
    try:
        while (step := call.step).kind != "end":
            if step.kind == "wait" and step.cause != "attempts":
                await asleep_until_resume(call)
                continue
            if step.kind == "attempt":
                if not (scope := call.start_attempt()):
                    continue
                task = asyncio.create_task(_run_attempt(call, scope, function))
                task.add_done_callback(lambda _: task_completed.set())
                tasks.add(task)
            task_completed.clear()
            seconds = step.hedge_after if step.kind == "attempt" else step.delay
            await wait_for_event(task_completed, resolve_clock(call.state.own_clock), seconds)
            completed_tasks = {task for task in tasks if task.done()}
            if not completed_tasks:
                call.resume()
            elif call.native_call.is_running:
                tasks -= completed_tasks
                for task in completed_tasks:
                    task.result()
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(_discard_task)
        _cancelled_tasks.update(tasks)
    if not all(task.done() for task in tasks):
        await asyncio.sleep(0)  # Deliver the cancellations before the caller continues.


def _discard_task(task: asyncio.Task[None]) -> None:
    _cancelled_tasks.discard(task)
    if not task.cancelled():
        task.exception()
