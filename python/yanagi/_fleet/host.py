"""Runs a shared policy's exchanges beside its calls, and lets a call wait for them with a timeout.

A blocking store is called from a pool of threads, and an async store from a task. Calls start every exchange, so
nothing needs to run between them.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import logging
import threading

from .._core import Settings
from .._core.fleet import Members
from .._runtime.clocks import read_clock_ms, resolve_clock
from .._runtime.forks import ProcessLocal
from .._runtime.steps import arun_steps, run_steps
from .._runtime.workers import WorkerPool
from ..stores import Store
from .exchange import run_exchange

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Callable
    from concurrent.futures import Future

    from .._core import Engine, _Duration
    from .._core.fleet import _ExchangeId
    from .._runtime.steps import Steps
    from ..events import Clock

_logger = logging.getLogger("yanagi")
# Each origin and limit key notices a fault of the store by itself. A policy logs only the first in this interval.
_MIN_WARNING_INTERVAL_MS = 60_000


class _SharedByOrigins:
    def __init__(self, name: str, store: Store, store_timeout: _Duration | None, clock: Clock | None) -> None:
        self.name = name
        self.store = store
        self.store_timeout = store_timeout
        self.clock = clock
        self.workers = ProcessLocal(WorkerPool)
        self.last_error: str | None = None
        self._warned_at_ms: int | None = None
        self._is_recovery_logged = True

    def log_notice(self, kind: str, message: str, now_ms: int) -> None:
        if kind == "rejoined":
            if not self._is_recovery_logged:
                self._is_recovery_logged = True
                _logger.info("%s: %s", self.name, message)
        elif self._warned_at_ms is None or abs(now_ms - self._warned_at_ms) >= _MIN_WARNING_INTERVAL_MS:
            self._warned_at_ms, self._is_recovery_logged = now_ms, False
            cause = f" ({self.last_error})" if kind == "failed" and self.last_error else ""
            _logger.warning("%s: %s%s", self.name, message, cause)


def create_fleet(engine: Engine, name: str, store: Store, timeout: _Duration | None, clock: Clock | None) -> FleetHost:
    if not isinstance(store, Store):
        raise TypeError(f"store: expected a store from yanagi.stores, not a {type(store).__name__}")
    if name == Settings().name:
        raise ValueError("name: a policy with a store needs a name, since policies of one name share their state")
    return FleetHost(_SharedByOrigins(name, store, timeout, clock), engine, None)


class FleetHost:
    """The host of one policy's own calls, or of one of its origins."""

    def __init__(self, shared: _SharedByOrigins, engine: Engine, origin: str | None) -> None:
        self.store = shared.store
        self.store_timeout = shared.store_timeout
        self._shared = shared
        self._members = Members(engine, shared.name, origin, shared.store_timeout)
        # The job or task of each limit key's exchange.
        self._jobs: ProcessLocal[dict[int, Future[None] | asyncio.Task[None]]] = ProcessLocal(dict)
        self._wake_callbacks: set[Callable[[], object]] = set()

    def create_for_origin(self, engine: Engine, origin: str) -> FleetHost:
        return FleetHost(self._shared, engine, origin)

    def start_exchanges(self) -> None:
        now_ms = self._read_clock_ms()
        if notice := self._members.poll_notice(now_ms):
            self._shared.log_notice(*notice, now_ms)
        while exchange := self._members.poll_exchange(now_ms):
            if not self._start_exchange(exchange):
                self._members.cancel_exchange(exchange, now_ms)
                return

    def send_command(self, is_open: bool) -> None:
        self._members.handle_command(is_open, self._read_clock_ms())

    def wait_for_store(self, seconds: float) -> bool:
        """Waits until an exchange ends. Returns False after a timeout."""
        if self.store.asynchronous:
            raise TypeError("store: its client is async, so only async code can use this policy")
        event = threading.Event()
        try:
            self._wake_callbacks.add(event.set)
            return not self._members.has_exchange() or event.wait(seconds)
        finally:
            self._wake_callbacks.discard(event.set)

    async def await_store(self, seconds: float) -> bool:
        """Like `wait_for_store`. The timeout is in real time, because the store does not follow a custom clock."""
        import asyncio

        loop = asyncio.get_running_loop()
        has_ended = loop.create_future()

        def set_result(result: bool) -> None:
            if not has_ended.done():
                has_ended.set_result(result)

        def wake_task() -> None:
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(set_result, True)

        timer = loop.call_later(seconds, set_result, False)
        try:
            self._wake_callbacks.add(wake_task)
            return not self._members.has_exchange() or bool(await has_ended)
        finally:
            self._wake_callbacks.discard(wake_task)
            timer.cancel()

    def get_flush_wait(self) -> float:
        """Returns the seconds for which a call that has ended should wait for the store."""
        return self._members.get_flush_wait_ms(self._read_clock_ms()) / 1000

    def flush(self) -> None:
        if not self.store.asynchronous and (seconds := self.get_flush_wait()):
            self.wait_for_store(seconds)

    def _read_clock_ms(self) -> int:
        return read_clock_ms(resolve_clock(self._shared.clock))

    def _start_exchange(self, exchange: _ExchangeId) -> bool:
        """Returns False if there is no event loop or thread to run it."""
        if previous_job := self._jobs.get().pop(exchange[0], None):
            with contextlib.suppress(RuntimeError):  # Its loop has been closed.
                previous_job.cancel()
        # The caller's deadline and scope must not apply to the store's client.
        context, steps = contextvars.Context(), self._run_exchange(exchange)
        job: Future[None] | asyncio.Task[None]
        try:
            if self.store.asynchronous:
                import asyncio

                job = context.run(asyncio.get_running_loop().create_task, arun_steps(steps))
            else:
                run = functools.partial(context.run, run_steps, steps)
                job = self._shared.workers.get().submit_job("fleet", run, False)
        except RuntimeError:
            return False
        self._jobs.get()[exchange[0]] = job
        job.add_done_callback(functools.partial(self._finish_exchange, exchange))
        return True

    def _run_exchange(self, exchange: _ExchangeId) -> Steps[None]:
        while True:
            try:
                return (yield from run_exchange(self._members, exchange, self.store, resolve_clock(self._shared.clock)))
            except Exception as error:
                self._shared.last_error = f"{type(error).__name__}: {error}"
                if not self._members.handle_error(exchange, self._read_clock_ms()):
                    return

    def _finish_exchange(self, exchange: _ExchangeId, job: object) -> None:
        if (jobs := self._jobs.get()).get(exchange[0]) is job:
            jobs.pop(exchange[0], None)
        now_ms = self._read_clock_ms()
        self._members.cancel_exchange(exchange, now_ms)
        for wake in self._wake_callbacks.copy():
            wake()
        if notice := self._members.poll_notice(now_ms):
            self._shared.log_notice(*notice, now_ms)
