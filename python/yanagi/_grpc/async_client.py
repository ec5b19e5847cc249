"""Runs the RPCs of an asyncio channel."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc

from .._runtime.active_call import ActiveCall, Permit
from .._runtime.async_calls import run_async_loop
from .rpc import ChannelConfig, Rpc, create_cancellation_error, create_timeout_error, to_rpc_error

Continuation = Callable[[Any, Any], Awaitable[Any]]


class UnaryInterceptor(grpc.aio.UnaryUnaryClientInterceptor):
    def __init__(self, config: ChannelConfig) -> None:
        self._config = config

    async def intercept_unary_unary(self, continuation: Continuation, client_call_details: Any, request: Any) -> Any:
        rpc = Rpc(self._config, client_call_details)

        async def run_attempt() -> Any:
            call = await continuation(_build_details(client_call_details, rpc), request)
            await call
            return call

        with rpc.open_scope():
            return await _run_attempts(rpc.start_call(is_async=True), run_attempt)


class StreamInterceptor(grpc.aio.UnaryStreamClientInterceptor):
    def __init__(self, config: ChannelConfig) -> None:
        self._config = config

    async def intercept_unary_stream(self, continuation: Continuation, client_call_details: Any, request: Any) -> Any:
        rpc = Rpc(self._config, client_call_details, is_stream=True)
        return _Stream(_Attempts(rpc, lambda: continuation(_build_details(client_call_details, rpc), request)))


def _build_details(details: Any, rpc: Rpc) -> grpc.aio.ClientCallDetails:
    timeout = rpc.compute_attempt_timeout()
    return grpc.aio.ClientCallDetails(
        details.method, timeout, details.metadata, details.credentials, details.wait_for_ready
    )


async def _run_attempts(call: ActiveCall, run_attempt: Callable[[], Awaitable[Any]]) -> Any:
    try:
        return await run_async_loop(call, run_attempt)
    except TimeoutError as error:
        raise create_timeout_error(error) from error


class _Attempts:
    """The task that runs a stream's attempts, until the first message."""

    def __init__(self, rpc: Rpc, send: Callable[[], Awaitable[Any]]) -> None:
        self._rpc, self._send = rpc, send
        self._has_call = asyncio.Event()
        self.current_call: Any = None
        self.task = asyncio.create_task(self._run_attempts())
        """Returns the call that succeeded, its iterator, and a list with its first message, if any."""
        self.task.add_done_callback(self._handle_task_done)

    async def commit(self) -> Any:
        """Makes the current or next attempt the last. Returns its call, or None if the RPC has failed."""
        self._rpc.is_committed = True
        while self.current_call is None and not self.task.done():
            await self._has_call.wait()
        return self.current_call

    async def _run_attempts(self) -> tuple[Any, AsyncIterator[Any], list[Any]]:
        with self._rpc.open_scope():
            active_call = self._rpc.start_call(is_async=True)
            permit = Permit(active_call)
            try:
                call, iterator, messages = await _run_attempts(active_call, self._run_attempt)
            except BaseException:
                permit.release()
                raise
        call.add_done_callback(lambda _call: permit.release())
        return call, iterator, messages

    async def _run_attempt(self) -> tuple[Any, AsyncIterator[Any], list[Any]]:
        self.current_call = call = await self._send()
        self._has_call.set()
        iterator = aiter(call)
        try:
            return call, iterator, [await anext(iterator)]
        except StopAsyncIteration:
            return call, iterator, []
        except BaseException:
            self.current_call = None
            self._has_call.clear()
            call.cancel()
            raise

    def _handle_task_done(self, task: asyncio.Task[Any]) -> None:
        self._has_call.set()
        if not task.cancelled():
            task.exception()  # As with a bare call, an error that the caller never reads is not logged.


class _Stream(grpc.aio.UnaryStreamCall[Any, Any]):
    """A server-streaming RPC. Its status and metadata are those of the last attempt."""

    def __init__(self, attempts: _Attempts) -> None:
        self._attempts, self._task = attempts, attempts.task

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        _call, iterator, messages = await self._task
        return messages.pop() if messages else await anext(iterator)

    async def read(self) -> Any:
        return await anext(self, grpc.aio.EOF)

    async def initial_metadata(self) -> Any:
        call = await self._attempts.commit()
        return await (self._read_status("initial_metadata") if call is None else call.initial_metadata())

    async def wait_for_connection(self) -> None:
        call = await self._attempts.commit()
        await (self._task if call is None else call.wait_for_connection())

    async def trailing_metadata(self) -> Any:
        return await self._read_status("trailing_metadata")

    async def code(self) -> Any:
        return await self._read_status("code")

    async def details(self) -> Any:
        return await self._read_status("details")

    async def debug_error_string(self) -> Any:
        return await self._read_status("debug_error_string")

    def time_remaining(self) -> Any:
        call = self._attempts.current_call
        return None if call is None else call.time_remaining()

    def cancel(self) -> bool:
        call = self._get_final_call()
        return self._task.cancel() if call is None else bool(call.cancel())

    def cancelled(self) -> bool:
        call = self._get_final_call()
        return self._task.cancelled() if call is None else bool(call.cancelled())

    def done(self) -> bool:
        call = self._get_final_call()
        return self._task.done() if call is None else bool(call.done())

    def add_done_callback(self, callback: Callable[[Any], object]) -> None:
        def handle_task_done(_task: object) -> None:
            if self.done():
                callback(self)
            else:
                self._get_final_call().add_done_callback(lambda _call: callback(self))

        self._task.add_done_callback(handle_task_done)

    def _get_final_call(self) -> Any:
        task = self._task
        return task.result()[0] if task.done() and not task.cancelled() and task.exception() is None else None

    async def _read_status(self, method_name: str) -> Any:
        await asyncio.wait([self._task])
        if self._task.cancelled():
            source = create_cancellation_error()
        else:
            source = self._get_final_call() if (error := self._task.exception()) is None else to_rpc_error(error)
        value = getattr(source, method_name)()
        return await value if inspect.isawaitable(value) else value
