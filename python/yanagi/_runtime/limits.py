"""A call's cost and limit key, and the correction of a cost once it is known."""

from __future__ import annotations

import functools
import weakref

from .._core import CallLimits, extract_cost
from .callables import validate_plain_function
from .scopes import get_scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeAlias

    from .state import PolicyState

    Cost: TypeAlias = "float | Callable[..., float | None] | None"
    LimitKey: TypeAlias = "str | int | Callable[..., str | int | None] | None"

# Keyed by the id of the result, so that the result itself is not modified.
_result_charges: dict[int, tuple[weakref.ref[object], Charge]] = {}


class LimitOptions:
    """The `cost` and `limit_key` options, each a value or a function of a call's arguments."""

    def __init__(self, cost: Cost, limit_key: LimitKey) -> None:
        for name, option in (("cost", cost), ("limit_key", limit_key)):
            if callable(option):
                validate_plain_function(option, name, "the call's arguments")
        CallLimits(None if callable(cost) else cost, None if callable(limit_key) else limit_key)  # Validates them.
        self._cost, self._limit_key = cost, limit_key

    def evaluate(self, /, *args: object, **kwargs: object) -> CallLimits:
        cost, key = self._cost, self._limit_key
        return CallLimits(
            cost(*args, **kwargs) if callable(cost) else cost, key(*args, **kwargs) if callable(key) else key
        )


def create_limit_options(cost: Cost, limit_key: LimitKey) -> LimitOptions | None:
    return None if cost is None and limit_key is None else LimitOptions(cost, limit_key)


class Charge:
    """What one attempt has been charged against `rate.cost_limit`."""

    def __init__(self, state: PolicyState, limits: CallLimits | None, charged_at_ms: int) -> None:
        limits = limits or CallLimits(None, None)
        self._state, self._key, self._cost, self._charged_at_ms = state, limits.key, limits.cost, charged_at_ms

    def correct_cost(self, cost: float) -> None:
        state, actual_cost = self._state, extract_cost(cost)
        now_ms = state.read_clock_ms()
        previous_cost, self._cost = self._cost, actual_cost
        state.engine.correct_cost(self._key, previous_cost, self._charged_at_ms, actual_cost, now_ms)
        state.dispatch_events()

    def attach_to(self, result: object) -> None:
        if type(result).__weakrefoffset__:
            remove_charge = functools.partial(_result_charges.pop, id(result))
            _result_charges[id(result)] = weakref.ref(result, remove_charge), self


def correct_cost(cost: float, result: object = None) -> bool:
    """Replaces the estimated cost of an attempt with its real cost.

    Args:
        cost: The real cost, which is rounded up.
        result: The response or other object that a finished call returned, which must support weak references. By
            default, the innermost attempt in progress under a policy with `rate.cost_limit` is corrected.

    Returns:
        Whether there was such an attempt. If not, nothing changes.

    Raises:
        TypeError: `cost` is not a number, or `result` does not support weak references.
        ValueError: `cost` is negative or not finite.
    """
    extract_cost(cost)
    if result is None:
        scope = get_scope()
        charge = None if scope is None else scope.find_charge()
    elif type(result).__weakrefoffset__:
        charge = entry[1] if (entry := _result_charges.get(id(result))) else None
    else:
        raise TypeError(
            f"result: a {type(result).__name__} does not support weak references, so it cannot identify its call; "
            "call correct_cost(cost) inside the protected function instead"
        )
    if charge is not None:
        charge.correct_cost(cost)
    return charge is not None
