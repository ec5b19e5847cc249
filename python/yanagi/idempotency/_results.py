"""Encodes results as the JSON or bytes that stores hold."""

import json
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from .._core.idempotency import copy_plain_result

Effect: TypeAlias = Literal["observed", "not_observed", "unrecorded"]


class Codec(NamedTuple):
    """Converts results of other types to JSON values or bytes, and back.

    Attributes:
        encode: Receives the handler's result, and returns the value to store.
        decode: Receives the stored value, and returns the result to replay.
    """

    encode: Callable[[Any], object]
    decode: Callable[[Any], object]


class LostResult(NamedTuple):
    """The placeholder for a result that could not be stored."""

    reason: str


def encode_result(result: object) -> tuple[str, bytes]:
    """Returns the kind and the bytes of a body that decodes to exactly `result`, or of a lost result."""
    if type(result) is bytes:
        return "bytes", result
    if isinstance(result, LostResult):
        reason = result.reason
    elif copy_plain_result(result) is NotImplemented:
        reason = (
            f"the result, a {type(result).__qualname__}, does not round-trip through JSON "
            "(only dict with str keys, list, str, int, float, bool and None do): "
            "annotate the handler's return type, or pass codec="
        )
    else:
        try:
            text = json.dumps(result, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
            # Python's escape for a lone surrogate is also JSON's.
            return "json", text.encode(errors="backslashreplace")
        except ValueError as error:
            reason = str(error)
    return "lost", reason.encode(errors="backslashreplace")


def decode_result(kind: str, body: bytes) -> Any:
    if kind == "json":
        return json.loads(body)
    if kind == "lost":
        return LostResult(body.decode(errors="replace"))
    return body if kind == "bytes" else None
