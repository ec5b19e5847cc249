"""Inspects and validates the functions that users pass in."""

from __future__ import annotations

import functools
from types import CoroutineType, FunctionType

from .._core import is_awaitable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

# Flags of a code object. `inspect` defines them, but importing it takes longer than importing yanagi.
CO_VARARGS = 0x04
CO_VARKEYWORDS = 0x08
CO_GENERATOR = 0x20
CO_COROUTINE = 0x80
CO_ASYNC_GENERATOR = 0x200


def get_code_flags(function: Any) -> int:
    # `policy.run` inspects a new lambda on each call, and reading `__dict__` would allocate one for it.
    if type(function) is FunctionType and not hasattr(function, "_is_coroutine_marker"):
        return function.__code__.co_flags
    while isinstance(function, functools.partial):
        function = function.func
    if "_is_coroutine_marker" in getattr(function, "__dict__", ()):  # Set by `inspect.markcoroutinefunction`.
        return CO_COROUTINE
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    flags = getattr(code, "co_flags", 0)
    return flags if isinstance(flags, int) else 0


def format_function(function: object) -> str:
    """The `repr` of a partial would include its arguments, which may be sensitive."""
    while isinstance(function, functools.partial):
        function = function.func
    return repr(function)


def validate_plain_function(function: object, parameter: str, argument: str = "one argument") -> None:
    """Rejects anything but a function whose body runs when it is called."""
    if not callable(function):
        raise TypeError(f"{parameter}: expected a function of {argument}, not {function!r}")
    if flags := get_code_flags(function) & (CO_COROUTINE | CO_GENERATOR | CO_ASYNC_GENERATOR):
        kind = "async" if flags & CO_COROUTINE else "a generator"
        raise TypeError(f"`{parameter}` must be a plain function, but {format_function(function)} is {kind}")


def call_plain_function(function: Callable[[Any], Any], value: object, parameter: str) -> Any:
    """Rejects a result that is awaitable, since it is truthy and would match every value."""
    result = function(value)
    if is_awaitable(result):
        name = format_function(function)
        reject_awaitable(result, f"`{parameter}` must be a plain function, but {name} returned an awaitable")
    return result


def reject_awaitable(awaitable: object, message: str) -> NoReturn:
    if isinstance(awaitable, CoroutineType):
        awaitable.close()  # Prevents a "never awaited" warning in addition to the error.
    raise TypeError(message)


def should_pass_arguments(fallback: Callable[..., object], function: Callable[..., object] | None) -> bool:
    """Whether `fallback` takes the arguments of `function` after the cause. None stands for a call without arguments.

    A parameter with a default asks for them only if `function` has one of the same name, so that `json.dumps` or
    `lambda cause, default=default: ...` receives the cause alone. Raises if `fallback` cannot take what it would get.
    """
    if type(fallback) is FunctionType and not fallback.__dict__:
        code = fallback.__code__
        if (code.co_argcount, code.co_kwonlyargcount, code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)) == (1, 0, 0):
            return False
    import inspect

    try:
        signature = inspect.signature(fallback)
    except (TypeError, ValueError):  # Some built-in functions have none.
        return False
    try:
        parameters = [] if function is None else list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]
    names, extras = {parameter.name for parameter in parameters}, list(signature.parameters.values())
    has_named_cause = bool(extras) and extras.pop(0).kind < inspect.Parameter.VAR_POSITIONAL
    takes_arguments = has_named_cause and any(
        extra.kind == extra.VAR_POSITIONAL
        or extra.name in names
        or (extra.kind != extra.VAR_KEYWORD and extra.default is extra.empty)
        for extra in extras
    )
    if not takes_arguments:
        parameters = []
    # Only the wrapper of a plain function with no variadic parameters always passes the same arguments.
    elif function is not None and (
        type(function) is not FunctionType or function.__code__.co_flags & (CO_VARARGS | CO_VARKEYWORDS)
    ):
        return True
    keywords = {parameter.name: None for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}
    try:
        signature.bind(*[None] * (1 + len(parameters) - len(keywords)), **keywords)
    except TypeError as error:
        expected = ", ".join(["cause", *(parameter.name for parameter in parameters)])
        raise TypeError(f"fallback: {format_function(fallback)} cannot be called with ({expected}): {error}") from None
    return takes_arguments
