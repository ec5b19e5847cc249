"""Attaches a call's ending to its error or result, and finds it again."""

from __future__ import annotations

import functools
import weakref
from contextvars import ContextVar

from .._core import Ending, get_process_token

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # The ending's fields, its serial and the process token. It is plain data, so that an error's `vars()` can be
    # serialized as JSON and its pickle loads without yanagi.
    Record = tuple[tuple[Any, ...], int, int]

ERROR_ATTRIBUTE = "_yanagi_ending"
# The key, in the `extensions` of a failed httpx response, of an object that has its ending.
ENDING_EXTENSION = "yanagi.ending"
# Keyed by the id of the result, so that the result itself is not modified.
_result_records: dict[int, tuple[weakref.ref[object], Record]] = {}
# The latest failed result in this context that does not support weak references, such as a dict.
_latest_result: ContextVar[tuple[object, Record] | None] = ContextVar("yanagi.result", default=None)


def attach_ending(value: object, ending: Ending) -> None:
    record = ending.create_record()
    if isinstance(value, BaseException):
        value.__dict__[ERROR_ATTRIBUTE] = record  # A frozen dataclass rejects `setattr`.
    elif type(value).__weakrefoffset__:
        remove_record = functools.partial(_result_records.pop, id(value))
        _result_records[id(value)] = weakref.ref(value, remove_record), record
    elif ending.reason != "success":
        _latest_result.set((value, record))


def mark_unknown(error: BaseException, attempts: int = 0) -> None:
    """Records that the operation may have taken effect, so that only an idempotent outer call retries it."""
    attach_ending(error, Ending("outcome_unknown", attempts, unknown=True))


def copy_ending(source: object, target: object) -> None:
    """For libraries that replace an error or response without keeping a reference to the original."""
    if ending := find_ending(source):
        attach_ending(target, ending)


def ending(value: object) -> Ending | None:
    """Finds out how the call that raised or returned a value ended.

    Args:
        value: An error or a result. An error's cause, context, `response` and group members are searched too. Of the
            results that do not support weak references, such as dicts, only the latest failure in the current thread or
            task has an ending.

    Returns:
        The ending, or None if `value` has none. A first attempt's success has none, unless it is an HTTP response.
    """
    return find_ending_since(value, 0)


find_ending = ending  # For modules that have a variable named `ending`.


def find_ending_since(value: object, serial: int) -> Ending | None:
    """Merges the endings attached after `serial` to `value` or to its response, causes and grouped errors.

    An ending already covers the errors behind it, so the search stops there.
    """
    merged: Ending | None = None
    pending, visited = [value], {}
    while pending:
        item = pending.pop()
        if item is None or id(item) in visited:
            continue
        visited[id(item)] = item  # The reference prevents reuse of the id.
        if ending := _get_own_ending(item, serial):
            merged = merged.merge(ending) if merged else ending
        elif isinstance(item, BaseException):
            if isinstance(group := _get_attribute(item, "exceptions"), tuple):
                pending += reversed(group)
            pending += item.__context__, item.__cause__, _get_attribute(item, "response")
        elif isinstance(extensions := _get_attribute(item, "extensions"), dict):
            pending.append(extensions.get(ENDING_EXTENSION))  # An SDK may have copied an httpx response.
    return merged


def _get_own_ending(value: object, min_serial: int) -> Ending | None:
    if isinstance(value, BaseException):
        record = value.__dict__.get(ERROR_ATTRIBUTE)
    elif entry := _result_records.get(id(value)):
        record = entry[1]
    else:
        latest = _latest_result.get()
        record = latest[1] if latest and latest[0] is value else None
    if record is None:
        return None
    try:
        fields, serial, process_token = record
        # An error that was unpickled from another process is new to this one.
        return Ending(*fields) if serial > min_serial or process_token != get_process_token() else None
    except (TypeError, ValueError, OverflowError):  # Serializing the error may have altered the record.
        return None


def _get_attribute(error: object, name: str) -> object:
    """Some libraries define these attributes as properties that raise when they are unset."""
    try:
        return getattr(error, name, None)
    except Exception:
        return None
