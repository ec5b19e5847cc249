"""Identifies handlers: their names, and whether they are themselves protected by a policy."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from .._core.idempotency import check_function
from .._runtime.protect import is_protected_function


class ProtectedFunctions(NamedTuple):
    """The name of the function that is being called, and those of all that its `Idempotency` protects."""

    own_name: str
    all_names: Collection[str]

    def check_answer(self, answer: str, stored_name: bytes) -> str:
        """Returns the `answer` to a claim, or "other_function"."""
        if len(self.all_names) < 2:
            return answer
        return check_function(answer, stored_name, self.own_name, list(self.all_names))


NO_FUNCTIONS = ProtectedFunctions("", ())


def unwrap_handler(handler: Any) -> Any:
    """Returns the function that defines `handler`, behind any decorators and partial applications."""
    while isinstance(handler := inspect.unwrap(handler), functools.partial):
        handler = handler.func
    return handler


def get_function_name(handler: Callable[..., object]) -> str:
    function = unwrap_handler(handler)
    function = function if hasattr(function, "__qualname__") else type(function)
    name = f"{getattr(function, '__module__', None)}.{function.__qualname__}"
    return f"{name}:{function.__code__.co_firstlineno}" if name.endswith("<lambda>") else name


def is_policy_protected(handler: Any) -> bool:
    """Decorators are not unwrapped, because they may have effects of their own."""
    while isinstance(handler, functools.partial) or inspect.ismethod(handler):
        handler = handler.func if isinstance(handler, functools.partial) else handler.__func__
    return is_protected_function(handler)
