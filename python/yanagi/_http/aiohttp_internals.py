"""What aiohttp does not pass to a middleware: the request's timeout, its wait in the pool and its body's progress."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType, SimpleNamespace
from typing import Any

import aiohttp
from aiohttp.client import DEFAULT_TIMEOUT
from aiohttp.tracing import Trace

from .timeouts import limit_timeout
from .transfer import Transfer, split_chunk

# The current attempt's callback, which receives whether the attempt is now queued for a connection.
pool_listener: ContextVar[Callable[[bool], None] | None] = ContextVar("yanagi.aiohttp.pool", default=None)


def _create_pool_callback(is_queued: bool) -> Any:
    async def notify_listener(*_: object) -> None:
        if listener := pool_listener.get():
            listener(is_queued)

    return notify_listener


_POOL_TRACE_CONFIG = aiohttp.TraceConfig()
_POOL_TRACE_CONFIG.on_connection_queued_start.append(_create_pool_callback(True))
_POOL_TRACE_CONFIG.on_connection_queued_end.append(_create_pool_callback(False))
_POOL_TRACE_CONFIG.freeze()


def read_request_state(request: aiohttp.ClientRequest) -> tuple[float | None, list[Trace]]:
    """Returns the timeout in seconds that the user set, if any, and the list of traces that the connector notifies."""
    timeout = request.session.timeout
    caller: FrameType | None = sys._getframe(1)
    # The frame is absent only if an outer middleware runs its handler in another task.
    while caller and (caller.f_code.co_name != "_request" or caller.f_globals.get("__name__") != "aiohttp.client"):
        caller = caller.f_back
    if caller:
        timeout = caller.f_locals["real_timeout"]
    return None if timeout is DEFAULT_TIMEOUT else timeout.total or timeout.sock_read, request._traces


def create_pool_trace(request: aiohttp.ClientRequest) -> Trace:
    return Trace(request.session, _POOL_TRACE_CONFIG, SimpleNamespace())


def apply_idle_timeout(response: aiohttp.ClientResponse, idle_timeout_ms: int | None) -> None:
    """Shortens the connection's `sock_read` timeout for the rest of the body. The next request resets it."""
    if idle_timeout_ms is not None and response.connection and (protocol := response.connection.protocol) is not None:
        protocol.read_timeout = limit_timeout(protocol.read_timeout or None, idle_timeout_ms)
        if protocol.transport and protocol.transport.is_reading():  # Otherwise it starts when reading resumes.
            protocol.start_timeout()


async def write_observed_body(request: aiohttp.ClientRequest, transfer: Transfer, writer: Any, *args: Any) -> None:
    """Replaces `request.write_bytes`, and reports the time between its writes as a wait on the client's side."""
    write = writer.write

    async def write_chunk(chunk: bytes, **options: Any) -> None:
        transfer.end_client_wait()
        for part in split_chunk(chunk):
            await write(part, **options)
            transfer.record_progress()
        transfer.start_client_wait()

    writer.write = write_chunk
    if "expect" not in request.headers:  # Otherwise the first wait is for the server's 100 Continue.
        transfer.start_client_wait()
    try:
        await type(request).write_bytes(request, writer, *args)
    finally:
        del writer.write
    transfer.end_client_wait()
