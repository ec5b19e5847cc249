"""Wrappers that observe httpx's request bodies, response bodies and connection pool."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from .._runtime.active_call import Permit
from .transfer import Transfer, split_chunk


class RequestStream:
    """Reports the time between the chunks of `stream` as a wait on the client's side."""

    def __init__(self, stream: Any, transfer: Transfer) -> None:
        self._stream, self._transfer = stream, transfer

    def __iter__(self) -> Iterator[bytes]:
        self._transfer.start_client_wait()
        for chunk in self._stream:
            yield from self._iterate_parts(chunk)
        self._transfer.end_client_wait()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        self._transfer.start_client_wait()
        async for chunk in self._stream:
            for part in self._iterate_parts(chunk):
                yield part
        self._transfer.end_client_wait()

    def _iterate_parts(self, chunk: bytes) -> Iterator[bytes]:
        self._transfer.end_client_wait()
        for part in split_chunk(chunk):
            yield part
            self._transfer.record_progress()
        self._transfer.start_client_wait()


class PermitStream:
    """Releases `permit` when `stream` is closed."""

    def __init__(self, stream: Any, permit: Permit) -> None:
        self._stream, self._permit = stream, permit

    def __iter__(self) -> Iterator[bytes]:
        yield from self._stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            yield chunk

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._permit.release()

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            self._permit.release()


def copy_request(request: Any) -> Any:
    """Copies shallowly, because constructing a request parses its URL and headers again."""
    copy = object.__new__(type(request))
    copy.__dict__.update(request.__dict__, extensions=request.extensions.copy())
    return copy


def observe_async_pool_wait(extensions: dict[str, Any], transfer: Transfer) -> None:
    """httpcore emits a request's first trace event as soon as the pool has assigned it a connection."""
    user_trace = extensions.get("trace")

    async def handle_event(name: str, info: object) -> None:
        if name.endswith(".started"):
            extensions["trace"] = user_trace
            transfer.end_pool_wait()
        if user_trace:
            await user_trace(name, info)

    extensions["trace"] = handle_event
