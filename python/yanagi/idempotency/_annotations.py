"""Stores dataclasses, pydantic models and other common types as JSON, and rebuilds them from a return annotation."""

import dataclasses
import datetime
import decimal
import enum
import functools
import inspect
import json
import types
import typing
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from .._core.idempotency import copy_plain_result
from ._functions import unwrap_handler
from ._results import Codec, LostResult

_ISO_TYPES = (datetime.datetime, datetime.date, datetime.time)
_TEXT_TYPES = (decimal.Decimal, uuid.UUID)
_PLAIN_ANNOTATIONS = (None, "None", str, int, float, bool, bytes, dict, list)


def create_annotation_codec(handler: Callable[..., object]) -> Codec | None:
    """Returns `None` if the annotation is absent or a type of JSON."""
    function = unwrap_handler(handler)
    function = function if inspect.isroutine(function) else type(function).__call__
    try:
        annotation = getattr(function, "__annotations__", {}).get("return")
    except NameError:  # Since Python 3.14, reading the attribute evaluates every annotation.
        import annotationlib  # type: ignore[import-not-found, unused-ignore]

        annotation = annotationlib.get_annotations(function, format=annotationlib.Format.STRING).get("return")
    if annotation in _PLAIN_ANNOTATIONS:
        return None
    codec = _AnnotationCodec(annotation, getattr(function, "__globals__", {}))
    return Codec(codec.encode_result, codec.decode_result)


class _AnnotationCodec:
    def __init__(self, annotation: object, namespace: dict[str, Any]) -> None:
        self._annotation = annotation
        self._namespace = namespace

    @functools.cached_property
    def _result_type(self) -> Any:
        """Resolved on first use, because it may name a class that is defined after the handler."""
        holder = types.SimpleNamespace(__annotations__={"return": self._annotation})
        try:
            result_type = typing.get_type_hints(holder, self._namespace)["return"]
        except Exception:  # It names a local class, or one that only type checkers import.
            return None
        return result_type if _needs_conversion(result_type) else None

    def encode_result(self, result: object) -> object:
        if self._result_type is None or copy_plain_result(result) is not NotImplemented:
            return result
        for by_alias in (False, True):
            if self.decode_result(encoded := _convert_to_json(result, by_alias)) == result:
                return encoded
        return LostResult(
            f"the result, a {type(result).__qualname__}, is not equal to the {self._annotation} "
            "that is rebuilt from its JSON: pass codec="
        )

    def decode_result(self, stored: object) -> object:
        # `resolve` stores None by default.
        if self._result_type is None or stored is None or isinstance(stored, bytes):
            return stored
        try:
            return _convert_from_json(stored, self._result_type)
        except Exception as error:
            # A validation error's message contains the values.
            return LostResult(f"the stored JSON is not a valid {self._annotation} ({type(error).__name__})")


def encode_model(result: object) -> object:
    """Converts a result for which there is no annotation, by its own type."""
    return _AnnotationCodec(type(result), {}).encode_result(result)


def _needs_conversion(annotation: object) -> bool:
    origin = typing.get_origin(annotation) or annotation
    is_converted = isinstance(origin, type) and (
        dataclasses.is_dataclass(origin)
        or hasattr(origin, "__pydantic_validator__")
        or issubclass(origin, enum.Enum)
        or origin in (*_ISO_TYPES, *_TEXT_TYPES, tuple, set, frozenset)
    )
    return is_converted or any(map(_needs_conversion, typing.get_args(annotation)))


def _convert_to_json(value: Any, by_alias: bool = False) -> object:
    """Returns a value of an unsupported type unchanged, so that the store rejects it."""
    if serializer := getattr(value, "__pydantic_serializer__", None):
        return serializer.to_python(value, mode="json", by_alias=by_alias, round_trip=True)
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return _convert_to_json(value.value, by_alias)
    if isinstance(value, Mapping):
        return {_convert_to_json(key): _convert_to_json(item, by_alias) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_convert_to_json(item, by_alias) for item in value]
    if isinstance(value, _ISO_TYPES):
        return value.isoformat()
    return str(value) if isinstance(value, _TEXT_TYPES) else value


def _convert_from_json(value: Any, annotation: Any) -> object:
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return _convert_union(value, sorted(arguments, key=_needs_conversion))
    if hasattr(annotation, "__supertype__"):  # A `NewType`.
        return _convert_from_json(value, annotation.__supertype__)
    if origin is Any or not isinstance(origin, type) or typing.is_typeddict(origin):
        return value
    if validator := getattr(origin, "__pydantic_validator__", None):
        return validator.validate_json(json.dumps(value))
    if dataclasses.is_dataclass(origin):
        return _create_dataclass(value, origin)
    if origin in _ISO_TYPES:
        return origin.fromisoformat(value)
    if origin in _TEXT_TYPES or issubclass(origin, enum.Enum):
        return origin(value)
    if isinstance(value, dict) and issubclass(dict, origin):
        key_type, item_type = arguments or (Any, Any)
        return {_convert_from_json(key, key_type): _convert_from_json(item, item_type) for key, item in value.items()}
    if isinstance(value, list) and (origin in (tuple, set, frozenset) or issubclass(list, origin)):
        is_fixed_length = origin is tuple and arguments and ... not in arguments
        item_types = arguments if is_fixed_length else (arguments[:1] or (Any,)) * len(value)
        items = [_convert_from_json(item, item_type) for item, item_type in zip(value, item_types, strict=True)]
        return origin(items) if origin in (tuple, set, frozenset) else items
    if not isinstance(value, int | float if origin is float else origin):
        raise TypeError(f"expected a {origin.__qualname__}, not a {type(value).__name__}")
    return value


def _convert_union(value: object, member_types: list[Any]) -> object:
    """The types of JSON come first in `member_types`, so that a result of such a type is replayed unchanged."""
    for member_type in member_types[:-1]:
        try:
            return _convert_from_json(value, member_type)
        except Exception:
            continue
    return _convert_from_json(value, member_types[-1])


def _create_dataclass(members: dict[str, object], cls: Any) -> object:
    hints = typing.get_type_hints(cls)
    values = {name: _convert_from_json(member, hints[name]) for name, member in members.items()}
    instance = cls(**{name: value for name, value in values.items() if cls.__dataclass_fields__[name].init})
    # `__post_init__` may have replaced a field, for example with a new id.
    for name, value in values.items():
        object.__setattr__(instance, name, value)
    return instance
