"""Runs one generator with either a blocking or an async client.

The generator yields the return value of each client call. A blocking client's value is sent back unchanged, and an
async client's value is awaited first.
"""

import functools
from collections.abc import Callable, Generator
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, TypeVar

T = TypeVar("T")
P = ParamSpec("P")
Steps: TypeAlias = Generator[Any, Any, T]


class _HasClient(Protocol):
    asynchronous: bool


Self = TypeVar("Self", bound=_HasClient)


def run_steps(steps: Steps[T]) -> T:
    value = None
    try:
        while True:
            value = steps.send(value)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def arun_steps(steps: Steps[T]) -> T:
    resume: Callable[[Any], Any] = steps.send
    value = None
    while True:
        try:
            awaitable = resume(value)
        except StopIteration as stop:
            result: T = stop.value
            return result
        try:
            resume, value = steps.send, await awaitable
        except BaseException as error:
            resume, value = steps.throw, error


def wrap_steps(method: Callable[Concatenate[Self, P], Steps[Any]]) -> Callable[Concatenate[Self, P], Any]:
    """Converts a generator method to one that returns its result, or an awaitable if `self.asynchronous` is true."""

    @functools.wraps(method)
    def run_method(self: Self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        steps = method(self, *args, **kwargs)
        return arun_steps(steps) if self.asynchronous else run_steps(steps)

    return run_method
