"""The section of a `MemoryStore` snapshot that holds each slot's label or result."""

import base64
import json
from collections.abc import Callable
from typing import NamedTuple

from ._results import Effect, decode_result, encode_result

# Version 2 adds the function and the effect to each row.
_VERSION = 2


class Label(NamedTuple):
    """The entry of an unfinished record, which identifies it to the operator who must resolve it."""

    scope: str
    key: bytes
    effect: Effect = "unrecorded"


def encode_entries(entries: list[object], get_function: Callable[[int], str | None]) -> bytes:
    rows = [
        [slot, *_encode_row(entry, get_function(slot))]
        for slot, entry in enumerate(entries)
        if entry is not NotImplemented
    ]
    return json.dumps({"version": _VERSION, "slots": rows}).encode()


def decode_entries(encoded: bytes, capacity: int) -> tuple[list[object], list[str | None]]:
    """Returns the entry and the function of each slot."""
    try:
        document = json.loads(encoded)
        if (version := document["version"]) in (1, _VERSION):
            rows = {slot: _decode_row(*row) for slot, *row in document["slots"] if slot < capacity}
            slots = [rows.get(slot, (NotImplemented, None)) for slot in range(max(rows, default=-1) + 1)]
            return [entry for entry, _ in slots], [function for _, function in slots]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError("snapshot was not written by a Python MemoryStore") from error
    raise ValueError(f"snapshot has format version {version!r}, which needs a newer version of yanagi")


def _encode_row(entry: object, function: str | None) -> list[object]:
    if isinstance(entry, Label):
        return ["label", base64.b64encode(entry.key).decode(), entry.scope, function, entry.effect]
    kind, body = encode_result(entry)
    return [kind, base64.b64encode(body).decode(), None, function]


def _decode_row(
    kind: str, body: str, scope: str, function: str | None = None, effect: Effect = "unrecorded"
) -> tuple[object, str | None]:
    decoded = base64.b64decode(body)
    return Label(scope, decoded, effect) if kind == "label" else decode_result(kind, decoded), function
