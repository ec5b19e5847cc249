"""Connects the core's server state machine to a request's scope and to Python's exceptions."""

from __future__ import annotations

from .._core import generate_request_id
from .._core.http import ACCEPTS_TIMEOUT, ACCEPTS_TIMEOUT_VALUE, REQUEST_HEADERS, Exchange, Reply
from .._runtime.endings import find_ending
from .._runtime.scopes import open_scope, request_id
from ..errors import DeadlineExceeded, Overloaded, RateLimited, Rejected
from .causes import collect_causes

# Importing `typing` would slow a Lambda function's cold start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from .._core.http import _Failure

_REJECTION_REASONS = (
    (DeadlineExceeded, "deadline"),
    (Overloaded, "overloaded"),
    (RateLimited, "rate_limited"),
    (Rejected, "circuit_open"),
)


class ServerRequest:
    """One request to a server. The constructor opens `scope`, which the adapter must close."""

    def __init__(
        self,
        method: str | None,
        get_header: Callable[[str], str | bytes | None],
        invocation_remaining_ms: int | None = None,
        invocation_id: object = None,
        is_disconnected: Callable[[], bool] | None = None,
    ) -> None:
        header_values = [get_header(name) for name in REQUEST_HEADERS]
        self._exchange = exchange = Exchange(method, header_values, invocation_remaining_ms, invocation_id)
        self.rejection = exchange.rejection
        """The reply to send without running the handler, if any."""
        scope_id = exchange.request_id or request_id() or generate_request_id()
        check = is_disconnected if exchange.stops_retries_on_disconnect else _ignore_disconnect
        self.scope = open_scope(exchange.timeout_ms, scope_id, check)

    def handle_response(self, status: int, header_names: list[Any], error: BaseException | None = None) -> Reply | None:
        """Returns the status and additional headers for a response, or None to send it unchanged."""
        failure = None if error is None else _describe_error(error)
        return self._exchange.handle_response(status, header_names, failure, self.scope.nested_ending)

    def handle_headers_sent(self, status: int) -> None:
        self._exchange.handle_headers_sent(status)

    def handle_error(self, error: BaseException) -> tuple[Reply | None, bool]:
        """Returns the reply to send, if any, and whether the server must log `error`."""
        return self._exchange.handle_error(_describe_error(error), self.scope.nested_ending)


def get_marker_headers(header_names: Iterable[str]) -> list[tuple[str, str]]:
    """Returns the header that every response gets, unless an inner middleware or a proxied response has set it."""
    is_present = any(name.lower() == ACCEPTS_TIMEOUT for name in header_names)
    return [] if is_present else [(ACCEPTS_TIMEOUT, ACCEPTS_TIMEOUT_VALUE)]


def _ignore_disconnect() -> bool:
    return False


def _describe_error(error: BaseException) -> _Failure:
    ending = find_ending(error)
    for cause in collect_causes(error):
        for error_class, reason in _REJECTION_REASONS:
            if isinstance(cause, error_class):
                return reason, cause is not error, ending
        # A `TimeoutError` with no ending did not come from a protected call.
        if isinstance(cause, TimeoutError) and find_ending(cause):
            return "timeout", cause is not error, ending
    return None, False, ending
