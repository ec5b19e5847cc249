"""Runs health probes of a policy's endpoints. The core schedules them and interprets their results."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from . import forks, threads
from .awaiting import wait_for_event
from .clocks import resolve_clock
from .scopes import detached
from .state import PolicyState

_FIRST_CALL_POLL_SECONDS = 0.1


class Probing:
    """Calls `check(address)` for each endpoint. A probe fails if it raises or returns False.

    A probe that is still running when the next one is due also fails. It does not delay other endpoints' probes.
    A forked child starts its own probes once it has used the policy.
    """

    def __init__(self, state: PolicyState, check: Callable[[Any], Any]) -> None:
        if not state.addresses:
            raise ValueError(f"policy {state.settings.name!r} has no endpoints to probe")
        if not callable(check):
            raise TypeError(f"check: expected a function of one address, not {check!r}")
        self._state, self._check = state, check
        # By endpoint index. A probe that runs on a thread has no task.
        self._active_probes: dict[int, asyncio.Task[None] | None] = {}

    def _start_due_probes(self, start_probe: Callable[[int], Any]) -> float | None:
        """Returns the seconds until the next probe is due."""
        while True:
            index, seconds = self._state.poll_probe()
            if index is None:
                return seconds
            if index in self._active_probes:
                self._state.record_probe(index, False)
                if task := self._active_probes.get(index):
                    task.cancel()
            else:
                self._active_probes[index] = None
                start_probe(index)

    def __enter__(self) -> None:
        if iscoroutinefunction(self._check):
            raise TypeError(f"check: {self._check!r} is async, so it requires `async with`")
        self._stop_requested = threading.Event()
        self._thread = None if forks.is_uwsgi_master() else threads.start_thread("probes", self._run_scheduler)
        forks.add_callback(self._restart_after_fork)

    def __exit__(self, *_error: object) -> None:
        forks.run_callbacks()
        forks.remove_callback(self._restart_after_fork)
        self._stop_requested.set()
        if self._thread:
            self._thread.join()

    def _restart_after_fork(self) -> None:
        self._active_probes, self._stop_requested = {}, threading.Event()
        self._thread = threads.start_thread("probes", self._run_child_scheduler, self._count_calls())

    def _count_calls(self) -> object:
        return self._state.engine.get_stats([], self._state.read_clock_ms())["calls"]

    def _run_child_scheduler(self, inherited_call_count: object) -> None:
        # A child that never uses the policy must not run `check`, which may share a connection with the parent.
        while not self._stop_requested.wait(_FIRST_CALL_POLL_SECONDS):
            with threads.delay_exit():
                if self._count_calls() != inherited_call_count:
                    break
        self._run_scheduler()

    def _run_scheduler(self) -> None:
        def start_probe(index: int) -> None:
            threads.start_thread("probe", self._run_probe, index)

        seconds: float | None = 0
        while not self._stop_requested.wait(seconds):
            with threads.delay_exit():
                seconds = self._start_due_probes(start_probe)

    def _run_probe(self, index: int) -> None:
        result = False
        with threads.delay_exit():
            with contextlib.suppress(Exception):
                value = self._check(self._state.addresses[index])
                # The event loop that ran an async `check` does not exist in a forked child.
                result = asyncio.run(asyncio.wait_for(value, None)) if isawaitable(value) else value
            self._state.record_probe(index, result is not False)
        del self._active_probes[index]

    async def __aenter__(self) -> None:
        with detached():
            self._task = asyncio.create_task(self._run_async_scheduler())
        forks.add_callback(self._restart_after_fork)

    async def __aexit__(self, *_error: object) -> None:
        forks.remove_callback(self._restart_after_fork)
        tasks = [self._task, *filter(None, self._active_probes.values())]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        self._active_probes.clear()

    async def _run_async_scheduler(self) -> None:
        def start_probe(index: int) -> None:
            self._active_probes[index] = asyncio.create_task(self._run_async_probe(index))

        while True:
            await wait_for_event(
                asyncio.Event(), resolve_clock(self._state.own_clock), self._start_due_probes(start_probe)
            )

    async def _run_async_probe(self, index: int) -> None:
        try:
            result = self._check(self._state.addresses[index])
            self._state.record_probe(index, (await result if isawaitable(result) else result) is not False)
        except Exception:
            self._state.record_probe(index, False)
        finally:
            del self._active_probes[index]
