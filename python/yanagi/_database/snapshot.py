"""Saves the state of an ORM's objects, so that a rerun does not start from the changes of a rolled-back attempt."""

from __future__ import annotations

import contextlib
import functools
import types
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

# How many attributes or containers may lie between an argument and an object, as in `view.request.user`.
_MAX_DEPTH = 3
# A longer container is searched only if its first item leads to an object.
_MAX_MIXED_LENGTH = 32
_ATOMIC_TYPES = frozenset({str, bytes, int, float, bool, type(None)})

# The snapshots of the attempts that are running, outermost first.
active_snapshots: ContextVar[tuple[Snapshot, ...]] = ContextVar("yanagi.snapshots", default=())


class Snapshot:
    """The state of each object as of the start of one attempt, or as of the ORM's first report of it.

    Entering it saves the objects that the function's arguments and closure lead to.
    """

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._roots = [*args, *kwargs.values(), *_list_captured_values(function)]
        # By each object's id: a weak reference to it, and each of its containers with a shallow copy.
        self._entries: dict[int, tuple[weakref.ref[Any], list[tuple[Any, Any]]]] = {}

    def list_containers(self, value: Any) -> list[Any] | None:
        """Returns the dictionaries and sets that hold the state of `value`, or None if it is not the ORM's."""
        raise NotImplementedError

    def __enter__(self) -> None:
        self.save_objects(self._roots)
        self._token = active_snapshots.set((*active_snapshots.get(), self))

    def __exit__(self, *_: object) -> None:
        active_snapshots.reset(self._token)

    def save_objects(self, values: Iterable[Any]) -> None:
        """Saves each object that `values` lead to, unless it is already saved."""
        pending: list[tuple[Any, list[Any]]] = []
        for value in values:
            self._find_objects(value, _MAX_DEPTH, pending)
        while pending:
            value, containers = pending.pop()
            if id(value) not in self._entries:
                # The reference is weak so that a transaction that writes many rows does not retain them all.
                reference = weakref.ref(value, functools.partial(self._entries.pop, id(value)))
                self._entries[id(value)] = reference, self._copy_containers(containers, pending)

    def list_objects(self) -> list[Any]:
        return [value for reference, _ in list(self._entries.values()) if (value := reference()) is not None]

    def restore_objects(self) -> None:
        for _, copies in list(self._entries.values()):
            for container, copy in copies:
                _restore_container(container, copy)

    def handle_permanent_rollback(self) -> None:
        """The attempt was rolled back by an error that allows no rerun. Its changes to objects stay by default."""

    def discard_object(self, value: object) -> None:
        self._entries.pop(id(value), None)

    def discard_objects(self) -> None:
        self._entries.clear()

    def _find_objects(self, value: Any, depth: int, found: list[tuple[Any, list[Any]]]) -> bool:
        """Appends the unsaved objects that `value` leads to, and returns whether it leads to any object."""
        # `isinstance` would evaluate a lazy proxy.
        value_type = type(value)
        if value_type in _ATOMIC_TYPES or issubclass(value_type, (type, types.ModuleType)):
            return False
        if id(value) in self._entries:
            return True
        if (containers := self.list_containers(value)) is not None:
            found.append((value, containers))
            return True
        if depth == 0:
            return False
        if issubclass(value_type, (dict, list, tuple, set, frozenset)):
            items = dict.values(value) if issubclass(value_type, dict) else value
            # Another thread may be resizing a shared container.
            with contextlib.suppress(RuntimeError, StopIteration):
                if len(items) > _MAX_MIXED_LENGTH and not self._find_objects(next(iter(items)), depth - 1, found):
                    return False
        else:
            items = _list_attribute_values(value)
        results = [self._find_objects(item, depth - 1, found) for item in list(items)]
        return any(results)

    def _copy_containers(self, containers: list[Any], found: list[tuple[Any, list[Any]]]) -> list[tuple[Any, Any]]:
        """Copies `containers` and those nested in them, such as a JSON column, and finds the related objects."""
        copies: dict[int, tuple[Any, Any]] = {}
        while containers:
            container = containers.pop()
            if id(container) in copies:
                continue
            copy = dict(dict.items(container)) if isinstance(container, dict) else list(container)
            copies[id(container)] = container, copy
            for item in copy.values() if isinstance(copy, dict) else copy:
                if issubclass(type(item), (dict, list, set)):
                    containers.append(item)
                else:
                    self._find_objects(item, 0, found)
        return list(copies.values())


def _restore_container(container: Any, copy: Any) -> None:
    """Uses the methods of the built-in type, since those of an ORM's collection emit change events."""
    if isinstance(container, list):
        list.__setitem__(container, slice(None), copy)
    elif isinstance(container, set):
        set.clear(container)
        set.update(container, copy)
    else:
        base: Any = OrderedDict if isinstance(container, OrderedDict) else dict
        for key in dict.keys(container) - copy.keys():
            base.__delitem__(container, key)
        base.update(container, copy)


def _list_attribute_values(value: object) -> list[Any]:
    """Reads the instance dictionary and the slots, without running any code of the class."""
    values: list[Any] = []
    with contextlib.suppress(AttributeError, TypeError):
        values += dict.values(object.__getattribute__(value, "__dict__"))
    for descriptor in vars(type(value)).values() if "__slots__" in vars(type(value)) else ():
        if isinstance(descriptor, types.MemberDescriptorType):
            with contextlib.suppress(AttributeError):
                values.append(descriptor.__get__(value))
    return values


def _list_captured_values(function: Any) -> list[Any]:
    if isinstance(function, functools.partial):
        return [*function.args, *function.keywords.values(), *_list_captured_values(function.func)]
    if isinstance(function, types.MethodType):
        return [function.__self__, *_list_captured_values(function.__func__)]
    if not isinstance(function, types.FunctionType):
        return [function]
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            values.append(cell.cell_contents)
    wrapped = vars(function).get("__wrapped__")
    return values + _list_captured_values(wrapped) if wrapped else values
