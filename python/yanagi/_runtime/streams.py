"""Runs a protected generator: a call until its first item, and then one timed read for each later item."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterable, Iterable, Mapping

from .._core import Stream, format_duration, is_awaitable
from .active_call import ActiveCall, CallConfig, Permit, start_call
from .calls import sleep_until_resume
from .clocks import resolve_clock
from .endings import attach_ending
from .scopes import get_remaining_ms, get_scope, set_scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import AsyncGenerator, Callable, Generator
    from typing import Any

    from .._core import Scope
    from .active_call import Interruption
    from .timers import TaskTimer


class _BaseStream:
    """Call `start`, then `send` or `throw` until `is_exhausted`, and always `close`. Each returns the next item.

    `config` must have `keeps_permit`, and `function` returns a new generator for each attempt.
    """

    def __init__(self, config: CallConfig, function: Callable[[], Any]) -> None:
        self.is_exhausted = False
        self._config, self._state, self._function = config, config.state, function
        self._generator: Any = None
        self._permit: Permit | None = None
        # None if the items come from the fallback, which is not protected.
        self._attempt_scope: Scope | None = None
        # A generator shares its consumer's context, so each one's scope is restored whenever it resumes.
        self._consumer_scope: Scope | None = None
        self._generator_scope: Scope | None = None

    def _start_call(self, is_async: bool) -> ActiveCall:
        self._call = start_call(self._config, is_async, can_hedge=False)
        self._permit = Permit(self._call)
        return self._call

    def _start_attempt(self) -> Scope | None:
        call = self._call
        self._endpoint = self._state.get_address(call.step.endpoint_index)
        if scope := call.start_attempt():
            self._stream = Stream(self._state.engine, self._config.options, scope.attempt_number)
            self._attempt_scope, self._generator_scope, self.is_exhausted = scope, None, False
            self._enter_scope(scope)
        return scope

    def _complete_attempt(self, scope: Scope, item: object) -> None:
        if self.is_exhausted:
            self._call.handle_success(scope)
        else:
            self._call.handle_result(scope, item)

    def _start_read(self, is_timed: bool) -> Scope:
        assert self._attempt_scope is not None
        now_ms = self._state.read_clock_ms()
        timeout_ms = self._stream.compute_item_timeout_ms(get_remaining_ms()) if is_timed else None
        own_scope = self._generator_scope and self._generator_scope.find_open()
        clock, request_id = resolve_clock(self._state.own_clock), self._call.request_id
        scope = self._attempt_scope.reopen(
            own_scope or get_scope(), timeout_ms, now_ms, clock, request_id, self._endpoint
        )
        self._enter_scope(scope)
        return scope

    def _enter_scope(self, scope: Scope) -> None:
        self._consumer_scope = get_scope()
        set_scope(scope)

    def _exit_scope(self, scope: Scope) -> None:
        scope.close()
        consumer_scope, current_scope = self._consumer_scope, get_scope()
        own_scope = current_scope and current_scope.find_open()
        self._generator_scope = None if own_scope is (consumer_scope and consumer_scope.find_open()) else own_scope
        set_scope(consumer_scope)

    def _record_failure(self, scope: Scope, error: Exception, timed_out: bool) -> None:
        """Attaches the stream's ending to the `error` of a read."""
        state, now_ms = self._state, self._state.read_clock_ms()
        report = self._call.classify_attempt(scope, error, True, timed_out, now_ms)
        ending = self._stream.fail(report, get_remaining_ms(), now_ms)
        attach_ending(error, ending)
        if self._consumer_scope is not None:
            self._consumer_scope.record_ending(ending)
        state.dispatch_events()

    def _release_permit(self) -> None:
        if self._permit is not None:
            self._permit.release()


class BlockingStream(_BaseStream):
    """Once it is exhausted, the last item is the generator's return value."""

    def start(self) -> Any:
        call = self._start_call(is_async=False)
        try:
            while (kind := call.step.kind) != "end":
                # The generator of a failed first item stays open until a retry is certain.
                if kind == "wait":
                    sleep_until_resume(call)
                    continue
                self._close_generator()
                if scope := self._start_attempt():
                    self._run_attempt(scope)
        except BaseException:
            call.close()
            raise
        if call.state.fleet is not None:
            call.state.fleet.flush()
        if not call.needs_fallback():
            item = call.finish()
            return self._return_value if self.is_exhausted else item
        self.close()
        self._generator, self._attempt_scope = _delegate(_validate_items(call.finish(), Iterable)), None
        return self.send(None)

    def send(self, value: object) -> Any:
        if self._attempt_scope is None:
            return self._advance(self._generator.send, value)
        scope = self._start_read(is_timed=True)
        try:
            try:
                return self._advance(self._generator.send, value)
            finally:
                self._exit_scope(scope)
        except Exception as error:
            self._record_failure(scope, error, timed_out=False)
            raise

    def throw(self, error: BaseException) -> Any:
        """The consumer's `error` is no failure of the dependency, so nothing is recorded."""
        return self._run_untimed(self._advance, self._generator.throw, error)

    def close(self) -> None:
        try:
            self._close_generator()
        finally:
            self._release_permit()

    def _run_attempt(self, scope: Scope) -> None:
        try:
            try:
                self._generator = self._function()
                item = self._advance(self._generator.send, None)
            finally:
                self._exit_scope(scope)
        except BaseException as error:
            self._call.handle_error(scope, error)
        else:
            self._complete_attempt(scope, item)

    def _advance(self, resume: Callable[[Any], Any], value: object) -> Any:
        self.is_exhausted = False
        try:
            return resume(value)
        except StopIteration as stop:
            self.is_exhausted, self._return_value = True, stop.value
            return stop.value

    def _close_generator(self) -> None:
        generator, self._generator = self._generator, None
        if generator is not None and not self.is_exhausted:
            self._run_untimed(generator.close)

    def _run_untimed(self, function: Callable[..., Any], *args: object) -> Any:
        if self._attempt_scope is None:
            return function(*args)
        scope = self._start_read(is_timed=False)
        try:
            return function(*args)
        finally:
            self._exit_scope(scope)


class AsyncStream(_BaseStream):
    """The generator always runs in its consumer's task, as cancel scopes and task groups within it require."""

    async def start(self) -> Any:
        from .async_calls import asleep_until_resume  # A blocking program should not import asyncio.

        call = self._start_call(is_async=True)
        try:
            while (kind := call.step.kind) != "end":
                if kind == "wait":
                    await asleep_until_resume(call)
                    continue
                await self._close_generator()
                if scope := self._start_attempt():
                    await self._run_attempt(scope)
            if (fleet := call.state.fleet) is not None and (seconds := fleet.get_flush_wait()):
                await fleet.await_store(seconds)
        except BaseException:
            call.close()
            raise
        if not call.needs_fallback():
            return call.finish()
        await self.close()
        items = await result if is_awaitable(result := call.finish()) else result
        self._generator, self._attempt_scope = _adelegate(_validate_items(items, (Iterable, AsyncIterable))), None
        return await self._advance(_start_without_hooks(self._generator))

    async def send(self, value: object) -> Any:
        if self._attempt_scope is None:
            return await self._advance(self._generator.asend(value))
        scope, interruption, timer = self._start_read(is_timed=True), None, None
        try:
            try:
                timer = None if scope.deadline_ms is None else _start_timer(scope)
                return await self._advance(self._generator.asend(value))
            except BaseException as error:
                interruption = timer.stop_after_error(error) if timer else None
                raise
            finally:
                if timer:
                    timer.stop()
                self._exit_scope(scope)
        except BaseException as error:
            self._handle_read_error(scope, error, interruption)
            raise

    async def throw(self, error: BaseException) -> Any:
        """The consumer's `error` is no failure of the dependency, so nothing is recorded."""
        return await self._run_untimed(self._advance(self._generator.athrow(error)))

    async def close(self) -> None:
        try:
            await self._close_generator()
        finally:
            self._release_permit()

    async def _run_attempt(self, scope: Scope) -> None:
        timer = None
        try:
            try:
                timer = _start_timer(scope)
                self._generator = self._function()
                item = await self._advance(_start_without_hooks(self._generator))
            finally:
                self._exit_scope(scope)
        except BaseException as error:
            if timer is None:  # There is no asyncio task.
                raise
            self._call.handle_error(scope, error, timer.stop_after_error(error))
        else:
            timer.stop()
            self._complete_attempt(scope, item)

    def _handle_read_error(self, scope: Scope, error: BaseException, interruption: Interruption | None) -> None:
        from asyncio import CancelledError

        if interruption == "timeout" and isinstance(error, CancelledError):
            limit = "the caller's deadline" if get_remaining_ms() == 0 else "timeout.idle"
            timeout = format_duration(scope.attempt_timeout_ms or 0)
            converted = TimeoutError(f"{self._state.name}: no stream item arrived within {limit} ({timeout})")
            converted.__cause__ = error
            self._record_failure(scope, converted, timed_out=True)
            raise converted
        if interruption != "cancellation" and isinstance(error, Exception):
            self._record_failure(scope, error, timed_out=interruption == "timeout")

    async def _advance(self, next_item: Any) -> Any:
        self.is_exhausted = False
        try:
            return await next_item
        except StopAsyncIteration:
            self.is_exhausted = True

    async def _close_generator(self) -> None:
        generator, self._generator = self._generator, None
        if generator is not None and not self.is_exhausted:
            await self._run_untimed(generator.aclose())

    async def _run_untimed(self, awaitable: Any) -> Any:
        if self._attempt_scope is None:
            return await awaitable
        scope = self._start_read(is_timed=False)
        try:
            return await awaitable
        finally:
            self._exit_scope(scope)


def _start_timer(scope: Scope) -> TaskTimer:
    from .timers import start_timer

    return start_timer(scope)


def _start_without_hooks(generator: AsyncGenerator[Any, Any]) -> Any:
    """Hides `generator` from the event loop, which would otherwise close it and its wrapper at the same time."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _generator: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _validate_items(items: Any, expected: type | tuple[type, ...]) -> Any:
    # Text and mappings are iterable, but a fallback that returns one means it as a single item.
    if not isinstance(items, expected) or isinstance(items, (str, bytes, Mapping)):
        raise TypeError(f"fallback: a stream needs an iterable of items, such as a list, not a {type(items).__name__}")
    return items


def _delegate(items: Iterable[Any]) -> Generator[Any, Any, Any]:
    return (yield from items)


async def _adelegate(items: Any) -> AsyncGenerator[Any, Any]:
    if not isinstance(items, AsyncIterable):
        for item in items:
            yield item
        return
    try:
        async for item in items:
            yield item
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()
