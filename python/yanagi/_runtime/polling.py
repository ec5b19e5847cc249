"""The loops of `policy.poll_until` and `policy.apoll_until`. The core schedules the polls."""

from __future__ import annotations

import time

from .._core import Ending, Polling, Scope, extract_clamped_ms, format_duration
from .callables import call_plain_function, validate_plain_function
from .clocks import resolve_clock
from .endings import attach_ending, find_ending
from .scopes import get_remaining_ms, get_scope, set_scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .._core import _Duration
    from .state import PolicyState


class Poller:
    def __init__(
        self, state: PolicyState, predicate: Callable[[Any], object], interval: _Duration, timeout: _Duration | None
    ) -> None:
        validate_plain_function(predicate, "predicate")
        interval_ms = extract_clamped_ms(interval, "interval")
        if interval_ms == 0:
            raise ValueError(f"interval: expected at least 1ms, not {interval!r}")
        timeout_ms = None if timeout is None else extract_clamped_ms(timeout, "timeout")
        self._state, self._predicate = state, predicate
        self._start_ms = self._state.read_clock_ms()
        self._polling = Polling(interval_ms, timeout_ms, get_remaining_ms(), self._start_ms)

    def run(self, poll: Callable[[], Any]) -> Any:
        while True:
            scope = self._start_poll()
            try:
                with scope:
                    result = poll()
            except Exception as error:
                self._raise_if_timed_out(error)
                raise
            if (seconds := self._compute_wait(result)) is None:
                return result
            clock = resolve_clock(self._state.own_clock)
            (time if clock is None else clock).sleep(seconds)

    async def arun(self, poll: Callable[[], Any]) -> Any:
        import asyncio

        while True:
            scope = self._start_poll()
            try:
                with scope:
                    result = await poll()
            except Exception as error:
                self._raise_if_timed_out(error)
                raise
            if (seconds := self._compute_wait(result)) is None:
                return result
            clock = resolve_clock(self._state.own_clock)
            await (asyncio.sleep(seconds) if clock is None else clock.asleep(seconds))

    def _start_poll(self) -> Scope:
        """Opens the scope that limits the poll to the time that is left."""
        now_ms = self._state.read_clock_ms()
        if (remaining_ms := self._polling.start_poll(now_ms)) is None:
            raise self._create_timeout_error(None)
        scope = Scope(get_scope(), None, now_ms + remaining_ms, resolve_clock(self._state.own_clock))
        set_scope(scope)
        return scope

    def _raise_if_timed_out(self, error: Exception) -> None:
        state, ending = self._state, find_ending(error)
        if ending is not None and self._polling.has_timed_out(state.settings, ending, state.read_clock_ms()):
            raise self._create_timeout_error(ending) from error

    def _compute_wait(self, result: object) -> float | None:
        """Returns the seconds until the next poll, or None if `result` is final."""
        if call_plain_function(self._predicate, result, "predicate"):
            return None
        if (wait_ms := self._polling.handle_pending(self._state.read_clock_ms())) is None:
            raise self._create_timeout_error(None)
        return wait_ms / 1000

    def _create_timeout_error(self, poll_ending: Ending | None) -> TimeoutError:
        ending, elapsed_ms = self._polling.build_ending(), max(self._state.read_clock_ms() - self._start_ms, 0)
        ending = ending if poll_ending is None else ending.merge(poll_ending)
        error = TimeoutError(
            f"{self._state.name}: polling timed out after {format_duration(elapsed_ms)}; "
            f"predicate was true for 0 of {ending.attempts} polls"
        )
        attach_ending(error, ending)
        if scope := get_scope():
            scope.record_ending(ending)
        return error
