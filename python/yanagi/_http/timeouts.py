"""Limits a client's timeouts, in seconds, to the current attempt's deadline.

Outside an attempt, as when a streamed body is read later, the client's timeout is returned unchanged.
"""

from .._core import http
from .._runtime.scopes import get_connect_timeout_ms, get_remaining_ms
from .transfer import get_transfer


def limit_connect_timeout(timeout: float | None) -> float | None:
    if (configured_ms := get_connect_timeout_ms()) is None:
        return timeout
    return limit_timeout(timeout, http.limit_connect_timeout(configured_ms, get_remaining_ms()))


def limit_socket_timeout(timeout: float | None, error_class: type[Exception] | None = None) -> float | None:
    """Call this before each read or write. Raises `error_class` if the deadline has expired."""
    if (transfer := get_transfer()) is None:
        return timeout
    remaining_ms = transfer.get_remaining_ms()
    if remaining_ms == 0 and error_class:
        raise error_class("the attempt's deadline expired before the socket operation started")
    return limit_timeout(timeout, remaining_ms)


def limit_timeout(timeout: float | None, limit_ms: int | None) -> float | None:
    if limit_ms is None:
        return timeout
    limit = limit_ms / 1000
    return limit if timeout is None or limit < timeout else timeout
