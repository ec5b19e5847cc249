"""`policy.run` and `policy.arun`: protected calls of a function that is not decorated."""

from __future__ import annotations

import functools

from .._core import is_awaitable
from .active_call import AbortCall, CallConfig
from .callables import (
    CO_ASYNC_GENERATOR,
    CO_COROUTINE,
    CO_GENERATOR,
    format_function,
    get_code_flags,
    reject_awaitable,
)
from .options import create_call_config
from .protect import create_runner, is_builtin_classifier

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    from .protect import Runner
    from .state import PolicyState

_MAX_CACHED_RUNNERS = 64


class DirectCalls:
    """Validates each combination of options once, and keeps its runner."""

    def __init__(self, state: PolicyState) -> None:
        self._state = state
        self._runners: dict[object, Runner] = {}

    def bind_call(self, function: Callable[[], Any], options: Mapping[str, Any], is_async: bool) -> Callable[[], Any]:
        """Validates `function` and `options`, and returns a function that makes the protected call."""
        # The types are included because 1 equals True, and only one of them is valid for each option.
        key: object = (is_async, *options.items(), *map(type, options.values()))
        try:
            runner = self._runners.get(key)
        except TypeError:  # An option is not hashable.
            key = runner = None
        if runner is None:
            runner = self._create_runner(key, options, is_async)
        _validate_function(function, is_async)
        return functools.partial(runner, functools.partial(_get_awaitable, function) if is_async else function)

    def _create_runner(self, key: object, options: Mapping[str, Any], is_async: bool) -> Runner:
        config = create_call_config(self, options).bind_function(None, is_async)
        runner = create_runner(config, is_async)
        if key is not None and not _may_hold_request_data(config):
            if len(self._runners) >= _MAX_CACHED_RUNNERS:
                self._runners.clear()
            self._runners[key] = runner
        return runner


def _may_hold_request_data(config: CallConfig) -> bool:
    """Whether `config` has a user's function or limit key, which must not outlive its call."""
    has_classifier = config.classify is not None and not is_builtin_classifier(config.classify)
    return has_classifier or callable(config.on) or config.fallback is not None or config.limit_options is not None


def _validate_function(function: object, is_async: bool) -> None:
    """Raises `TypeError` unless `function` suits a blocking or async call."""
    if not callable(function):
        # The message omits the value, which is usually the result of the operation.
        message = f"function: expected a function, not a {type(function).__name__}; pass `lambda: function(...)`"
        reject_awaitable(function, message)
    flags = get_code_flags(function)
    if flags & (CO_GENERATOR | CO_ASYNC_GENERATOR):
        raise TypeError(f"function: {format_function(function)} is a generator; decorate it with policy.protect()")
    if flags & CO_COROUTINE and not is_async:
        raise TypeError(f"function: {format_function(function)} is async; use arun() or apoll_until()")


def _get_awaitable(function: Callable[[], Any]) -> Any:
    """Calls `function` within an attempt, and aborts the call if the result cannot be awaited."""
    if is_awaitable(result := function()):
        return result
    # The function has run, so this error must not be classified and retried.
    name = format_function(function)
    raise AbortCall(TypeError(f"function: {name} did not return an awaitable; use run() or poll_until()"))
