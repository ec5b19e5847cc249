"""Detects that an ASGI client has disconnected, which a server reports only to a caller of `receive`."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

Message = MutableMapping[str, Any]

# The whole request body, and the disconnect that follows it.
_MAX_BUFFERED_MESSAGES = 2


class DisconnectWatcher:
    """Reads ahead of the application from the first `is_disconnected`, so a request with no retry is unaffected.

    It never reads past a partial body, which could be unbounded, and never triggers a 100 Continue.
    """

    def __init__(self, receive: Callable[[], Awaitable[Message]], expects_continue: bool) -> None:
        self._receive = receive
        self._loop = _get_running_loop()
        self._has_unread_body = expects_continue
        self._is_disconnected = self._is_watching = self._is_closed = False
        self._reader_count = 0
        self._messages: deque[Message] = deque()
        self._task: asyncio.Task[None] | None = None

    def is_disconnected(self) -> bool:
        """May be called from any thread."""
        if not self._is_watching and self._loop is not None:
            self._is_watching = True
            if _get_running_loop() is self._loop:
                self._start_reading_ahead()
            else:
                with contextlib.suppress(RuntimeError):  # The loop is closed.
                    self._loop.call_soon_threadsafe(self._start_reading_ahead)
        return self._is_disconnected

    async def receive(self) -> Message:
        while not self._messages and self._task is not None and not self._task.done():
            await asyncio.wait([self._task])
        self._reader_count += 1
        try:
            return self._messages.popleft() if self._messages else await self._read_message()
        finally:
            self._reader_count -= 1
            self._start_reading_ahead()

    def close(self) -> None:
        self._is_closed = True
        if self._task is not None:
            self._task.cancel()

    async def _read_message(self) -> Message:
        message = await self._receive()
        self._is_disconnected |= message["type"] == "http.disconnect"
        self._has_unread_body = bool(message.get("more_body"))
        return message

    def _start_reading_ahead(self) -> None:
        is_needed = self._is_watching and not (self._is_closed or self._is_disconnected)
        is_idle = self._task is None and self._reader_count == 0
        if is_needed and is_idle and not self._has_unread_body and len(self._messages) < _MAX_BUFFERED_MESSAGES:
            self._task = asyncio.create_task(self._read_ahead())

    async def _read_ahead(self) -> None:
        try:
            self._messages.append(await self._read_message())
        except Exception:  # The application's own `receive` raises it again.
            self._is_closed = True
        finally:
            self._task = None
        self._start_reading_ahead()


def _get_running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:  # A worker thread, or a server that runs on Trio.
        return None
