"""Validates the options of a protected call."""

from __future__ import annotations

from .._core import extract_clamped_ms
from .active_call import CallConfig
from .callables import validate_plain_function
from .limits import create_limit_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, TypedDict

    from .._core import _Duration
    from .active_call import Classifier, On
    from .limits import Cost, LimitKey
    from .state import HasPolicyState

    class PollOptions(TypedDict, total=False):
        on: On | None
        classify: Classifier | None
        idempotent: bool
        read_only: bool
        fallback: Callable[..., Any] | None
        cost: Cost
        limit_key: LimitKey

    class RunOptions(PollOptions, total=False):
        timeout: _Duration | None


_DEFAULTS: dict[str, Any] = {
    "on": None,
    "classify": None,
    "idempotent": False,
    "read_only": False,
    "fallback": None,
    "timeout": None,
    "cost": None,
    "limit_key": None,
}


def create_call_config(policy: HasPolicyState, options: Mapping[str, Any]) -> CallConfig:
    """Raises an error that names the first invalid option."""
    values = {**_DEFAULTS, **options}
    if len(values) > len(_DEFAULTS):
        raise _create_unknown_option_error(next(name for name in options if name not in _DEFAULTS))
    for name in ("idempotent", "read_only"):
        if not isinstance(values[name], bool):
            raise TypeError(f"expected a bool, not {name}={values[name]!r}")
    on, classify, fallback, timeout = values["on"], values["classify"], values["fallback"], values.pop("timeout")
    if on is not None and classify is not None:
        raise TypeError("pass `on` or `classify`, not both")
    if on is not None:
        values["on"] = _validate_on(on)
    elif classify is None:
        values["classify"] = _load_default_classifier(values["idempotent"])
    elif isinstance(classify, type) and issubclass(classify, BaseException):
        raise TypeError(f"classify: expected a function, not the exception class {classify.__name__}; pass it as `on`")
    else:
        validate_plain_function(classify, "classify")
    if fallback is not None and not callable(fallback):
        raise TypeError(f"fallback: expected a function of one argument, not {fallback!r}")
    values["limit_options"] = create_limit_options(values.pop("cost"), values.pop("limit_key"))
    return CallConfig(policy, timeout_ms=None if timeout is None else extract_clamped_ms(timeout, "timeout"), **values)


def _validate_on(on: On) -> On:
    """Returns a predicate, or a tuple of exception classes."""
    if callable(on) and not isinstance(on, type):
        validate_plain_function(on, "on")
        return on
    classes: tuple[Any, ...] = tuple(on) if isinstance(on, (list, tuple, set, frozenset)) else (on,)
    for item in classes:
        if not (isinstance(item, type) and issubclass(item, BaseException)):
            raise TypeError(f"on: expected exception classes or a predicate, not {item!r}")
    return classes


def _load_default_classifier(idempotent: bool) -> Classifier:
    # An error that proves that one request was not sent says nothing about the function's earlier requests.
    if not idempotent:
        raise TypeError(
            "missing `on` or `classify`: specify which failures are safe to retry. Pass idempotent=True if the "
            "function is safe to repeat, or classify=yanagi.classify_error if it makes only one request"
        )
    from .._known_errors import classify_error

    return classify_error


def _create_unknown_option_error(name: str) -> TypeError:
    from difflib import get_close_matches

    matches = get_close_matches(name, _DEFAULTS, n=1)
    advice = f"did you mean {matches[0]!r}?" if matches else f"the options are {', '.join(_DEFAULTS)}"
    return TypeError(f"unknown option {name!r}; {advice}")
