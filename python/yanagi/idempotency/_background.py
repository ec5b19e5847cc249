"""Runs store operations in the background, so that a caller can stop waiting without interrupting a write."""

import contextlib
import contextvars
import functools
import weakref
from collections.abc import Callable
from concurrent.futures import TimeoutError as FutureTimeoutError
from typing import TYPE_CHECKING, Any, Protocol

from .._runtime.forks import ProcessLocal
from .._runtime.scopes import detached
from .._runtime.steps import Steps, arun_steps, run_steps
from .._runtime.workers import WorkerPool
from ..stores import Store
from ._timer import timers

if TYPE_CHECKING:
    import asyncio

CancelTimer = Callable[[], object]

# The event loop holds only weak references to its tasks.
_tasks: "set[asyncio.Task[Any]]" = set()


class Executor(Protocol):
    """Runs steps outside the caller's deadline: a store's client may have a policy, and a write must not be cut off."""

    def start_steps(self, steps: Steps[Any], has_priority: bool = False) -> Any:
        """Returns a `concurrent.futures.Future` or an asyncio task. Writes to an owned record have priority."""

    def cancel_if_queued(self, future: Any) -> None: ...

    def schedule_steps(self, delay_seconds: float, steps: Steps[None]) -> CancelTimer: ...


class ThreadExecutor:
    """The executor for a blocking store."""

    def __init__(self, store: Store) -> None:
        self._store = store  # Prevents the reuse of its id.
        self._pools = ProcessLocal(WorkerPool)

    @property
    def _pool(self) -> WorkerPool:
        return self._pools.get()

    def start_steps(self, steps: Steps[Any], has_priority: bool = False) -> Any:
        with detached():
            context = contextvars.copy_context()
        return self._pool.submit_job("store", functools.partial(context.run, run_steps, steps), has_priority)

    def cancel_if_queued(self, future: Any) -> None:
        future.cancel()

    def schedule_steps(self, delay_seconds: float, steps: Steps[None]) -> CancelTimer:
        job = functools.partial(run_steps, steps)
        return timers.get().start_timer(delay_seconds, lambda: self._pool.submit_job("renewal", job, True))


class TaskExecutor:
    """The executor for an asynchronous store."""

    def start_steps(self, steps: Steps[Any], has_priority: bool = False) -> Any:
        import asyncio

        with detached():
            task = asyncio.create_task(arun_steps(steps))
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
        return task

    def cancel_if_queued(self, future: Any) -> None:
        """Does nothing, because tasks are never queued."""

    def schedule_steps(self, delay_seconds: float, steps: Steps[None]) -> CancelTimer:
        import asyncio

        return asyncio.get_running_loop().call_later(delay_seconds, self.start_steps, steps).cancel


# Keyed by the id of the store, which may not be hashable.
_thread_executors: weakref.WeakValueDictionary[int, ThreadExecutor] = weakref.WeakValueDictionary()


def get_executor(store: Store) -> Executor:
    """Every scope of one store shares its threads. A hung store does not block those of another."""
    return TaskExecutor() if store.asynchronous else _thread_executors.setdefault(id(store), ThreadExecutor(store))


class TimeoutStore(Store):
    """Wraps an asynchronous store, and cancels a swap after `timeout_seconds` to release its connection."""

    asynchronous = True

    def __init__(self, store: Store, timeout_seconds: float) -> None:
        self._store = store
        self._timeout_seconds = timeout_seconds

    async def swap(self, key: bytes, expected: bytes | None, new: bytes | None, expires: int | None, /) -> Any:
        import asyncio

        return await asyncio.wait_for(self._store.swap(key, expected, new, expires), self._timeout_seconds)

    def unfinished(self, cursor: Any, /) -> Any:
        return self._store.unfinished(cursor)

    def now(self) -> int:
        return self._store.now()

    def is_clock_stale(self) -> bool:
        return self._store.is_clock_stale()

    async def synchronize_clock(self) -> None:
        import asyncio

        await asyncio.wait_for(self._store.synchronize_clock(), self._timeout_seconds)


def wait_for_future(future: Any, timeout_seconds: float | None) -> bool:
    """Returns whether `future` finished within `timeout_seconds`."""
    try:
        future.exception(timeout_seconds)
    except FutureTimeoutError:
        return False
    return True


async def await_future(future: Any, timeout_seconds: float | None) -> bool:
    """Like `wait_for_future`. Cancelling it does not cancel `future`."""
    import asyncio

    from .._runtime.awaiting import wait_for_event

    loop, finished = asyncio.get_running_loop(), asyncio.Event()

    def wake_waiter(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # The event loop was closed before the store answered.
            loop.call_soon_threadsafe(finished.set)

    future.add_done_callback(wake_waiter)
    await wait_for_event(finished, None, timeout_seconds)
    return bool(future.done())
