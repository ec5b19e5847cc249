"""Encodes keys and payloads as bytes, and extracts a call's payload from its arguments."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

from .._core.idempotency import encode_json, validate_key

_Kind = inspect.Parameter


def encode_key(key: object) -> bytes:
    """Encodes text as UTF-8, an integer or a UUID as its text, and a tuple of those as JSON."""
    if isinstance(key, str):
        encoded = str.encode(key)
    elif isinstance(key, bytes):
        encoded = key
    elif isinstance(key, int) and not isinstance(key, bool):
        encoded = to_canonical_json(key)
    elif key is None or (isinstance(key, tuple) and not key):
        encoded = b""
    elif isinstance(key, tuple):
        encoded = to_canonical_json(key)
        for part in key:
            encode_key(part)
    else:
        import uuid

        if not isinstance(key, uuid.UUID):
            raise TypeError(f"key must be a str, int, UUID, bytes or a tuple of those, not {type(key).__name__}")
        encoded = str(key).encode()
    validate_key(encoded)
    return encoded


def decode_key(key: bytes) -> str:
    return key.decode(errors="surrogateescape")


def encode_payload(payload: object) -> bytes:
    """Returns binary data unchanged, and anything else as canonical JSON."""
    if isinstance(payload, bytes):
        return payload
    if type(payload) is bytearray or isinstance(payload, memoryview):
        return bytes(payload)
    return to_canonical_json(payload)


def to_canonical_json(value: object, depth: int = 0) -> bytes:
    """Encodes `value` by RFC 8785. The native encoder defers each nested value that needs Python code."""
    json, deferred = encode_json(value, depth)
    if not deferred:
        return json
    parts, start = [], 0
    for offset, nested_value, nested_depth in deferred:
        parts += [json[start:offset], _encode_deferred_value(nested_value, nested_depth)]
        start = offset
    return b"".join([*parts, json[start:]])


def _encode_deferred_value(value: object, depth: int) -> bytes:
    if isinstance(value, int):
        # A subclass may override `__repr__`.
        return int.__repr__(value).encode()
    if isinstance(value, float):
        raise ValueError(f"payload contains {value}, which JSON cannot represent")
    if isinstance(value, dict):
        return to_canonical_json(_convert_keys(value, depth), depth)
    return to_canonical_json(_convert_value(value), depth + 1)


def _convert_keys(members: dict[object, object], depth: int) -> dict[str, object]:
    converted = {}
    for key, value in dict.items(members):
        name = str.__str__(key) if isinstance(key, str) else to_canonical_json(key, depth + 1).decode()
        if name in converted:
            raise ValueError(f"payload has two dict keys with the same JSON name; one is a {type(key).__name__}")
        converted[name] = value
    return converted


def _convert_value(value: Any) -> object:
    """Converts the outermost level of a type that JSON lacks."""
    import datetime
    import decimal
    import enum
    import pathlib
    import uuid

    if isinstance(value, enum.Enum):
        return value.value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID | datetime.timedelta | pathlib.PurePath):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": value.hex()}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value, key=to_canonical_json)
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(
        f"payload contains a {type(value).__qualname__}, which cannot be converted to JSON: "
        "pass payload= to select the values that identify the request"
    )


def has_single_parameter(function: Callable[..., object]) -> bool:
    """Returns whether a single positional argument is the whole payload, so that no binding is needed."""
    parameters = list(inspect.signature(function).parameters.values())
    return len(parameters) == 1 and parameters[0].kind <= _Kind.POSITIONAL_OR_KEYWORD and not _is_method(parameters)


def create_payload_reader(
    function: Callable[..., object],
) -> Callable[[tuple[Any, ...], dict[str, Any], object], object]:
    """Returns a function that builds the same payload from positional and from keyword arguments.

    One argument is the payload itself, and several form a dict. `self`, `cls` and a transaction's connection are
    excluded.
    """
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    positional = [parameter.name for parameter in parameters if parameter.kind <= _Kind.POSITIONAL_OR_KEYWORD]
    all_positional = len(positional) == len(parameters)
    accepts_keywords = all(parameter.kind == _Kind.POSITIONAL_OR_KEYWORD for parameter in parameters)
    receiver = parameters[0].name if _is_method(parameters) else None

    def read_payload(args: tuple[Any, ...], kwargs: dict[str, Any], connection: object) -> object:
        if all_positional and not kwargs and len(args) == len(positional):
            named = dict(zip(positional, args, strict=False))
        elif accepts_keywords and kwargs and list(kwargs) == positional[len(args) :]:
            named = dict(zip(positional, args, strict=False), **kwargs)
        else:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            named = bound.arguments
        if receiver:
            del named[receiver]
        if connection is not None:
            named = {name: value for name, value in named.items() if value is not connection}
        return next(iter(named.values())) if len(named) == 1 else named or b""

    return read_payload


def _is_method(parameters: list[inspect.Parameter]) -> bool:
    return bool(parameters) and parameters[0].name in ("self", "cls")
