"""Waits in an asyncio task, on the system clock or a custom one."""

import asyncio
from collections.abc import Callable
from typing import Any

from ..events import Clock


def require_current_task() -> asyncio.Task[Any]:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    if task is None:
        raise RuntimeError(
            "an async call must run in an asyncio task, but there is no current task. "
            'Trio is not supported: with anyio, use backend="asyncio"'
        )
    return task


def call_later(clock: Clock | None, seconds: float, callback: Callable[[], object]) -> Any:
    """Schedules `callback` on the clock, or on the event loop if the clock has no timers. The result has `cancel()`."""
    return getattr(clock, "call_later", asyncio.get_running_loop().call_later)(seconds, callback)


async def wait_for_event(event: asyncio.Event, clock: Clock | None, seconds: float | None) -> None:
    """Waits until `event` is set, and sets it after `seconds`."""
    timer = None if seconds is None else call_later(clock, seconds, event.set)
    try:
        await event.wait()
    finally:
        if timer:
            timer.cancel()
