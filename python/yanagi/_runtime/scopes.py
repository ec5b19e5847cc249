"""Tracks deadlines, request ids and nested calls through the scope in a context variable."""

from __future__ import annotations

from contextvars import ContextVar

from .._core import Scope as Scope
from .._core import extract_clamped_ms
from .clocks import read_clock_ms, resolve_clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .._core import Call, _Duration

# The core's value for no limit.
_UNLIMITED_MS = 2**32 - 1

_scope: ContextVar[Scope | None] = ContextVar("yanagi.scope", default=None)
# The variable is never reset, so the scope that this returns may be closed.
get_scope = _scope.get
set_scope = _scope.set


def open_scope(
    timeout_ms: int | None = None, request_id: str | None = None, is_disconnected: Callable[[], bool] | None = None
) -> Scope:
    """Opens a block scope inside the current one and makes it current. The caller must close it."""
    if timeout_ms is None or timeout_ms >= _UNLIMITED_MS:
        scope = Scope(get_scope(), request_id, None, None, is_disconnected)
    else:
        clock = resolve_clock(None)
        scope = Scope(get_scope(), request_id, read_clock_ms(clock) + timeout_ms, clock, is_disconnected)
    set_scope(scope)
    return scope


def get_remaining_ms() -> int | None:
    """Returns the time until the nearest deadline, or None if there is none."""
    return get_scope_remaining_ms(get_scope())


def get_scope_remaining_ms(scope: Scope | None) -> int | None:
    if scope is None or not (deadlines := scope.list_deadlines()):
        return None
    remaining_ms = _UNLIMITED_MS - 1
    for clock, deadline_ms in deadlines:
        if (own_remaining_ms := deadline_ms - read_clock_ms(clock)) < remaining_ms:
            remaining_ms = own_remaining_ms
    return remaining_ms if remaining_ms > 0 else 0


def is_retry_abandoned(call: Call) -> bool:
    """Whether `call` is waiting to retry on behalf of a server's caller who has disconnected."""
    if call.attempt_count == 0 or call.step.cause in (None, "attempts") or (scope := call.parent) is None:
        return False
    is_disconnected = scope.find_disconnect_check()
    return is_disconnected is not None and is_disconnected()


def get_attempt_scope() -> Scope | None:
    scope = get_scope()
    return None if scope is None else scope.find_attempt()


def get_connect_timeout_ms() -> int | None:
    """Returns None outside an attempt that sends an HTTP request."""
    scope = get_scope()
    return None if scope is None else scope.find_connect_timeout_ms()


def remaining() -> float | None:
    """Returns the seconds until the nearest deadline, including an attempt's timeout, or None if there is none."""
    return _to_seconds(get_remaining_ms())


def request_id() -> str | None:
    """Returns the id of the request that is being served or sent, or None."""
    scope = get_scope()
    return None if scope is None else scope.find_request_id()


class CurrentAttempt:
    """The attempt in progress, as `current_attempt` returns it.

    Attributes:
        number: The attempt's number, starting at 1.
        timeout: The seconds allowed for the attempt, or None for no limit.
        endpoint: The address of the endpoint that the policy chose, or None if it has no endpoints.
    """

    __slots__ = ("endpoint", "number", "timeout")

    def __init__(self, scope: Scope) -> None:
        self.number: int = scope.attempt_number
        self.timeout: float | None = _to_seconds(scope.attempt_timeout_ms)
        self.endpoint: Any = scope.endpoint


def current_attempt() -> CurrentAttempt | None:
    """Returns the innermost attempt in progress, or None."""
    scope = get_attempt_scope()
    return None if scope is None else CurrentAttempt(scope)


class deadline:
    """A context manager that limits every protected call within its `with` block.

    It does not interrupt other code. Tasks that the block starts inherit the deadline until the block exits. A thread
    inherits it only with the context, as in `asyncio.to_thread`.

    Args:
        duration: The time from entering the block to the deadline. It cannot extend an enclosing deadline.

    Raises:
        TypeError: `duration` is neither text nor a `timedelta`.
        ValueError: `duration` is not a number with a unit, such as "2s".
    """

    def __init__(self, duration: _Duration) -> None:
        self._timeout_ms = extract_clamped_ms(duration, "deadline")
        self._scope: Scope | None = None

    def __enter__(self) -> None:
        if self._scope is not None:
            raise RuntimeError("deadline() is not reentrant; create a new instance for each `with` block")
        self._scope = open_scope(self._timeout_ms)

    def __exit__(self, *_error: object) -> None:
        scope, self._scope = self._scope, None
        if scope is not None:
            scope.close()


class detached:
    """Removes every enclosing deadline from a `with` block and from the tasks that it starts."""

    def __init__(self) -> None:
        self._is_entered = False
        self._outer_scope: Scope | None = None

    def __enter__(self) -> None:
        if self._is_entered:
            raise RuntimeError("detached() is not reentrant; create a new instance for each `with` block")
        self._is_entered, self._outer_scope = True, get_scope()
        set_scope(Scope(None, request_id()))

    def __exit__(self, *_error: object) -> None:
        if self._is_entered:
            set_scope(self._outer_scope)
        self._is_entered, self._outer_scope = False, None


def _to_seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000
