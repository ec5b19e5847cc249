"""Finds an error and its causes in the core's table of known errors."""

from __future__ import annotations

import errno
import functools

from .._core.http import find_error_kind
from .tracebacks import identify_frame, list_frames

_MAX_CAUSE_COUNT = 16


def list_causes(error: BaseException) -> tuple[list[BaseException], list[str | None]]:
    """Returns `error` followed by its causes, and the kind of each."""
    causes: list[BaseException] = []
    kinds: list[str | None] = []
    cause: BaseException | None = error
    while cause is not None and len(causes) < _MAX_CAUSE_COUNT:
        causes.append(cause)
        kinds.append(_find_kind(cause))
        # An unknown error that was raised while a known one was being handled may be a bug in the handler.
        cause = cause.__cause__ if cause.__cause__ is not None or not any(kinds) else _find_implicit_cause(cause)
    return causes, kinds


@functools.lru_cache(maxsize=256)
def find_class_kind(error_class: type) -> str | None:
    kinds = (find_error_kind(_get_package(base), base.__name__) for base in error_class.__mro__)
    return next(filter(None, kinds), None)


def _get_package(error_class: type) -> str:
    return str(error_class.__module__).partition(".")[0]


def _find_kind(error: BaseException) -> str | None:
    error_class: type = type(error)
    kind = _find_code_kind(error) or find_class_kind(error_class)
    if kind is None and isinstance(error, OSError) and isinstance(error.errno, int):
        kind = find_error_kind("errno", errno.errorcode.get(error.errno, ""))
    if kind == "interrupted" and _is_from_handshake(error):
        return find_error_kind("ssl", str(getattr(error, "reason", ""))) or find_error_kind("ssl", "handshake")
    return kind


def _is_from_handshake(error: BaseException) -> bool:
    """Older versions of httpcore let anyio's error for a closed stream escape from `start_tls`."""
    frames = [*map(identify_frame, list_frames(error))]
    return bool(frames) and (frames[-1][1] == "do_handshake" or ("httpcore", "start_tls") in frames)


def _find_code_kind(error: BaseException) -> str | None:
    """An error status takes precedence over a temporary failure's code, because its response may have a hint."""
    fields, package = vars(error), _get_package(type(error))
    for code in (fields.get("code"), fields.get("type")):
        if isinstance(code, str) and (kind := find_error_kind(package, code)):
            return kind if kind == "permanent" or fields.get("status_code", 200) == 200 else None
    return None


def _find_implicit_cause(error: BaseException) -> BaseException | None:
    """A context counts only if the function that caught it raised `error`. Another one may be an earlier request's."""
    for argument in error.args:
        if isinstance(argument, BaseException):
            return argument
    if (context := error.__context__) is None or error.__suppress_context__:
        return None
    return context if (frames := list_frames(error)) and list_frames(context)[:1] == frames[-1:] else None
