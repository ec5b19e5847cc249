"""The blocking loop."""

from __future__ import annotations

import time

from .._core import is_awaitable
from .active_call import ActiveCall
from .callables import format_function, reject_awaitable
from .clocks import resolve_clock
from .scopes import set_scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .._core import Scope


def run_loop(call: ActiveCall, function: Callable[[], Any]) -> Any:
    try:
        while (kind := call.step.kind) != "end":
            if kind == "wait":
                sleep_until_resume(call)
            elif scope := call.start_attempt():
                try:
                    set_scope(scope)
                    result = function()
                except BaseException as error:
                    call.handle_error(scope, error)
                else:
                    handle_blocking_result(call, scope, function, result)
    except BaseException:
        call.close()
        raise
    if call.state.fleet is not None:
        call.state.fleet.flush()
    result = call.finish()
    if is_awaitable(result) and call.needs_fallback():
        reject_awaitable(result, f"fallback: {call.config.fallback!r} is async, but the protected function is not")
    return result


def handle_blocking_result(call: ActiveCall, scope: Scope, function: Any, result: object) -> None:
    if is_awaitable(result):
        scope.close()
        call.close()
        name = format_function(function)
        reject_awaitable(result, f"{name} returned an awaitable, which would run unprotected; make it an `async def`")
    call.handle_result(scope, result)


def sleep_until_resume(call: ActiveCall) -> None:
    """Performs a wait step. `time.sleep` and `threading.Lock` are looked up on each use, so gevent's patches apply."""
    clock, seconds = resolve_clock(call.state.own_clock), call.step.delay
    if call.step.cause == "queue" and (_wait_for_permit(call, seconds) or clock is None):
        seconds = 0  # Only a custom clock still has to advance after a timeout in the queue.
    if call.step.cause == "store" and (fleet := call.state.fleet):
        seconds = 0 if fleet.wait_for_store(seconds or 0) or clock is None else seconds
    if seconds:
        (time if clock is None else clock).sleep(seconds)
    call.resume()


def _wait_for_permit(call: ActiveCall, seconds: float | None) -> bool:
    import threading

    lock, call_id = threading.Lock(), call.native_call.id
    lock.acquire()
    try:
        call.state.wake_callbacks[call_id] = lock.release
        return not call.native_call.is_queued or lock.acquire(timeout=-1 if seconds is None else seconds)
    finally:
        call.state.wake_callbacks.pop(call_id, None)
