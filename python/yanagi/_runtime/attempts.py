"""The iterator behind `policy.attempts()`, whose attempts are `with` blocks."""

from __future__ import annotations

import sys

from .active_call import ActiveCall, CallConfig, start_call
from .callables import CO_ASYNC_GENERATOR, CO_GENERATOR
from .calls import sleep_until_resume
from .scopes import CurrentAttempt, set_scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from .._core import Scope
    from .timers import TaskTimer


class Attempt(CurrentAttempt):
    """One attempt of `Policy.attempts`. Run it in a `with` block, which suppresses an error that will be retried.

    Attributes:
        number: The attempt's number, starting at 1.
        timeout: The seconds allowed for the attempt, or None for no limit.
        endpoint: The address of the endpoint that the policy chose, or None if it has no endpoints.
        result: Set it inside the block to pass a result to `classify`.
    """

    __slots__ = ("_call", "_is_async", "_is_entered", "_scope", "_timer", "result")

    def __init__(self, call: ActiveCall, scope: Scope, is_async: bool) -> None:
        super().__init__(scope)
        self.result: Any = None
        self._call = call
        self._scope: Scope | None = scope  # None once the attempt has completed.
        self._is_async = is_async
        self._is_entered = False
        self._timer: TaskTimer | None = None

    def __enter__(self) -> Attempt:
        if self._is_entered or self._scope is None or not self._call.native_call.is_running:
            raise RuntimeError(f"attempt {self.number} can be entered only once, and only inside its loop")
        if (frame := sys._getframe(1)).f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR):
            self._reject_yield(frame)
        if self._is_async:
            from .timers import start_timer

            self._timer = start_timer(self._scope)
        self._is_entered = True
        set_scope(self._scope)
        return self

    def __exit__(self, _error_type: object, error: BaseException | None, _traceback: object) -> bool:
        """Suppresses `error` if the call continues."""
        call, scope, timer = self._call, self._scope, self._timer
        self._scope = self._timer = None
        if scope is None:
            return False
        was_running = call.native_call.is_running
        if error is not None:
            call.handle_error(scope, error, timer.stop_after_error(error) if timer else None)
        else:
            if timer:
                timer.stop()
            call.handle_result(scope, self.result)
        if call.native_call.is_running or not was_running:
            return was_running
        if call.state.fleet is not None and not self._is_async:
            call.state.fleet.flush()
        value, is_error = call.take_result()
        if is_error and value is not error:
            raise value
        return False

    def _reject_yield(self, frame: FrameType) -> None:
        from .yields import has_yield_in_block

        if has_yield_in_block(frame.f_code, frame.f_lasti):
            self._call.close()
            raise RuntimeError(
                f"{frame.f_code.co_name}() has a `yield` inside `with attempt:`, so the attempt's timeout would apply "
                "to the consumer, and a retry would repeat items. Yield after the block, or decorate the generator "
                "with policy.protect()"
            )


class Attempts:
    """Each `for` or `async for` loop over this object is one call."""

    def __init__(self, config: CallConfig) -> None:
        self._config = config

    def __iter__(self) -> AttemptIterator:
        return AttemptIterator(start_call(self._config))

    def __aiter__(self) -> AttemptIterator:
        return AttemptIterator(start_call(self._config, is_async=True, can_hedge=False))


class AttemptIterator:
    def __init__(self, call: ActiveCall) -> None:
        self._call = call
        self._attempt: Attempt | None = None

    def __iter__(self) -> AttemptIterator:
        return self

    def __next__(self) -> Attempt:
        try:
            while self._should_continue():
                if self._call.step.kind == "wait":
                    sleep_until_resume(self._call)
                elif attempt := self._start_attempt(is_async=False):
                    return attempt
        except BaseException:
            self._call.close()
            raise
        raise StopIteration

    async def __anext__(self) -> Attempt:
        try:
            while self._should_continue():
                if self._call.step.kind == "wait":
                    from .async_calls import asleep_until_resume

                    await asleep_until_resume(self._call)
                elif attempt := self._start_attempt(is_async=True):
                    return attempt
        except BaseException:
            self._call.close()
            raise
        raise StopAsyncIteration

    def __del__(self) -> None:
        # After a `break`, the loop variable still refers to the call, which holds a permit.
        self._call.close()

    def _should_continue(self) -> bool:
        attempt = self._attempt
        if attempt is not None and attempt._scope is not None:
            raise RuntimeError(f"attempt {attempt.number} was not run; use `with attempt:` in the loop's body")
        if self._call.native_call.is_running:
            self._attempt = None
            return True
        if attempt is None:  # The call ended outside a `with` block, so nothing has raised its error yet.
            self._call.finish()
        return False

    def _start_attempt(self, is_async: bool) -> Attempt | None:
        scope = self._call.start_attempt()
        self._attempt = None if scope is None else Attempt(self._call, scope, is_async)
        return self._attempt
