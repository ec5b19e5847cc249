"""Cancels an asyncio task when its attempt times out.

Almost every timer is stopped before it expires, so the timers of one event loop share a single loop handle.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import sys
import traceback
import weakref
from typing import TYPE_CHECKING, Any

from .._core import Scope, TimerMap, read_system_clock_ms
from .awaiting import call_later, require_current_task
from .clocks import read_clock_ms, resolve_clock

if TYPE_CHECKING:
    from collections.abc import Callable

    from .active_call import Interruption
    from .state import HasPolicyState

HAS_CANCEL_COUNT = sys.version_info >= (3, 11)
# How long the handle keeps a queue alive for the fast path when no attempt has a timeout.
_KEEP_ALIVE_MS = 60_000


class _TimerQueue:
    """The timers of one event loop. Only the loop's handle and the running attempts keep it alive."""

    __slots__ = ("__weakref__", "_handle", "has_thread_id", "loop", "timers")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.has_thread_id = hasattr(loop, "_thread_id")  # Only asyncio's own loops do.
        self.timers = TimerMap()
        self._handle: asyncio.TimerHandle | None = None

    def schedule_wakeup(self, wakeup_ms: int) -> None:
        seconds = max(wakeup_ms - read_system_clock_ms(), 0) / 1000
        # An empty context, so that the handle does not keep a request's context variables alive.
        handle = self.loop.call_later(seconds, self._fire_timers, wakeup_ms, context=contextvars.Context())
        previous_handle, self._handle, self.timers.wakeup_ms = self._handle, handle, wakeup_ms
        if previous_handle is not None:
            previous_handle.cancel()

    def _fire_timers(self, wakeup_ms: int) -> None:
        now_ms = max(read_system_clock_ms(), wakeup_ms)  # An event loop may run a handle slightly early.
        self._handle = self.timers.wakeup_ms = None
        _cancel_expired_tasks(self.timers, now_ms)
        if (deadline_ms := self.timers.next_deadline_ms) is not None:
            self.schedule_wakeup(max(deadline_ms, now_ms + 1))


def _cancel_expired_tasks(timers: TimerMap, now_ms: int) -> None:
    for task in timers.pop_expired(now_ms):
        task.cancel()


# Queues are referenced weakly, so that an abandoned event loop can be garbage collected. The key is the loop's id.
_queues: weakref.WeakValueDictionary[int, _TimerQueue] = weakref.WeakValueDictionary()
# Its only item returns the queue that was loaded last, which the fast path uses if that queue's loop is running.
LATEST_QUEUE: list[Callable[[], _TimerQueue | None]] = [lambda: None]


def _load_queue(loop: asyncio.AbstractEventLoop) -> _TimerQueue:
    queue = LATEST_QUEUE[0]()
    if queue is None or queue.loop is not loop:
        if (queue := _queues.get(id(loop))) is None:
            queue = _queues[id(loop)] = _TimerQueue(loop)
        LATEST_QUEUE[0] = weakref.ref(queue)
    return queue


def _clear_latest_queue() -> None:
    LATEST_QUEUE[0] = lambda: None


if hasattr(os, "register_at_fork"):  # The parent's loop would appear to be running in the child.
    os.register_at_fork(after_in_child=_clear_latest_queue)


class TaskTimer:
    """A started timer. `cancel_count` is the number of cancellations that `task` had pending at the start."""

    def __init__(
        self, timers: TimerMap, deadline_ms: int | None, timer_id: int, task: asyncio.Task[Any], cancel_count: int
    ) -> None:
        self._timers = timers
        self._key = deadline_ms, timer_id
        # None once stopped, because a failed task refers to its timer through its error's traceback.
        self._task: asyncio.Task[Any] | None = task
        self._initial_cancel_count = cancel_count
        # Set if the timer runs on a custom clock.
        self.handle: Any = None

    def postpone(self, scope: Scope) -> None:
        """Moves the timer to the later deadline of `scope`, unless it has expired or been stopped."""
        if self._task is None or self._timers.remove(*self._key) is None:
            return
        # On the system clock, the wakeup for the earlier deadline schedules the next one.
        self._key = scope.deadline_ms, self._timers.insert(scope.deadline_ms, self._task)
        if self.handle is not None:
            self.handle.cancel()
            self.handle = _schedule_on_custom_clock(scope, self._timers)

    def stop(self) -> bool:
        """Stops the timer, and returns whether it is the only reason that the task was cancelled."""
        return self.stop_after_error(None) == "timeout"

    def stop_after_error(self, error: BaseException | None) -> Interruption | None:
        """Stops the timer, and returns why the task was cancelled, if it was. Only the first call has an effect."""
        task, self._task = self._task, None
        if task is None:
            return None
        if self.handle is not None:
            self.handle.cancel()
        has_expired = self._timers.remove(*self._key) is None
        if has_expired and hasattr(task, "uncancel"):
            task.uncancel()
        # A backport adds a count to 3.10's tasks, but anyio does not decrement it there, so it is ignored.
        if HAS_CANCEL_COUNT and task.cancelling() > self._initial_cancel_count:
            _undo_task_group_cancellations(task, error, self._initial_cancel_count)
            if task.cancelling() > self._initial_cancel_count:
                return "cancellation"
        return "timeout" if has_expired else None


def start_timer(scope: Scope) -> TaskTimer:
    """Cancels the current task at `scope.deadline_ms` on `scope.clock`."""
    task = require_current_task()
    clock, deadline_ms = scope.clock, scope.deadline_ms
    if clock is not None:
        timers = TimerMap()
    else:
        queue = _load_queue(task.get_loop())
        timers = queue.timers
        if not timers.has_wakeup_by(deadline_ms):
            queue.schedule_wakeup(read_system_clock_ms() + _KEEP_ALIVE_MS if deadline_ms is None else deadline_ms)
    handle = _schedule_on_custom_clock(scope, timers)
    cancel_count = task.cancelling() if HAS_CANCEL_COUNT else 0
    timer = TaskTimer(timers, deadline_ms, timers.insert(deadline_ms, task), task, cancel_count)
    timer.handle = handle
    return timer


def _schedule_on_custom_clock(scope: Scope, timers: TimerMap) -> Any:
    clock, deadline_ms = scope.clock, scope.deadline_ms
    if clock is None or deadline_ms is None:
        return None
    seconds = max(deadline_ms - read_clock_ms(clock), 0) / 1000
    return call_later(clock, seconds, lambda: _cancel_expired_tasks(timers, deadline_ms))


class AttemptTimer:
    """Cancels the current task after `seconds` on the clock of `policy`."""

    def __init__(self, policy: HasPolicyState, seconds: float) -> None:
        clock = resolve_clock(policy._state.own_clock)
        self.stop = start_timer(Scope(None, None, read_clock_ms(clock) + round(seconds * 1000), clock)).stop


def _undo_task_group_cancellations(task: asyncio.Task[Any], error: BaseException | None, min_cancel_count: int) -> None:
    """Works around CPython before 3.13, where a failed `TaskGroup` can leave its parent's cancel count incremented.

    That happens when a child fails after the body of the `async with` has completed. No public state distinguishes
    it from a real cancellation, so this reads the group from the traceback of `error` or of its causes.
    """
    if sys.version_info >= (3, 13):
        return
    groups, visited_ids = set(), set()
    link = error
    while link is not None and id(link) not in visited_ids:
        visited_ids.add(id(link))
        for frame, _ in traceback.walk_tb(link.__traceback__):
            if frame.f_globals.get("__name__") == "asyncio.taskgroups" and frame.f_code.co_name == "__aexit__":
                group, body_error_type = frame.f_locals["self"], frame.f_locals["et"]
                is_own_group = group._parent_task in (task, None)
                if is_own_group and group._parent_cancel_requested and body_error_type is not asyncio.CancelledError:
                    groups.add(group)
        link = link.__cause__ or link.__context__
    for group in groups:
        if task.cancelling() > min_cancel_count:
            group._parent_cancel_requested = False  # An enclosing attempt must not undo it again.
            task.uncancel()
