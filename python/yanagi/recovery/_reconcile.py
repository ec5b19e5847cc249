import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from .._core.recovery import Reconciler

# The number of ids passed to the native sorter in one call.
_BATCH_SIZE = 1024
# Added to an integer id, so that negative ids sort first as unsigned bytes.
_INTEGER_BIAS = 1 << 127
# Drivers return a binary column as any of these.
_BINARY_TYPES = (bytes, bytearray, memoryview)


def reconcile(
    recorded: Iterable[Any], /, *successors: Iterable[Any], before: Any, folder: str | os.PathLike[str] | None = None
) -> Iterator[Any]:
    """Finds the ids that a stage recorded and none of its successors did.

    The inputs may be in any order. They are consumed immediately, and sorted through a temporary file in constant
    memory. The ids are all `str`, all `int`, all binary or all `UUID`, of up to 4,096 bytes.

    Args:
        recorded: The stage's `(id, time)` rows, or plain ids if `before` is None.
        *successors: The ids of each following stage, or rows whose first column is an id.
        before: Only an id whose time is earlier counts, since a later one may still be in flight. With None, all count.
        folder: The directory of the temporary file. The default is the system's.

    Returns:
        An iterator of the missing ids, sorted and unique.

    Raises:
        TypeError: There is no successor, a row has no time, or the ids have different or unsupported types.
        ValueError: A time has no order relative to `before`, or `recorded` is the same iterator as a successor.
    """
    if not successors:
        raise TypeError("successors: reconcile() requires at least one successor, got none")
    for rows in (recorded, *successors):
        if isinstance(rows, (str, *_BINARY_TYPES)):
            raise TypeError(f"reconcile() takes collections of ids, got {rows!r}")
    if isinstance(recorded, Iterator) and any(rows is recorded for rows in successors):
        raise ValueError("recorded and a successor are the same iterator; use a separate cursor for each query")
    reconciler, encoder = Reconciler(None if folder is None else os.fspath(folder)), _IdEncoder()
    # Read the stage first, so that an id that moves downstream during the scan is found in a successor.
    for batch in _split_into_batches(_encode_recorded_ids(recorded, before, encoder)):
        reconciler.add_recorded(batch)
    for batch in _split_into_batches(map(encoder.encode_row_id, itertools.chain(*successors))):
        reconciler.add_handled(batch)
    return map(encoder.decode_id, reconciler.find_missing())


class _IdCodec(NamedTuple):
    """An order-preserving conversion between one type of id and bytes."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


def _encode_text(text: str) -> bytes:
    if text.endswith(("\n", "\r")) or text.startswith("\ufeff"):
        raise ValueError(f"id {text!r} has a line ending or a byte order mark; strip it")
    return text.encode()


_CODECS: dict[type, _IdCodec] = {
    str: _IdCodec(_encode_text, bytes.decode),
    int: _IdCodec(
        lambda number: (number + _INTEGER_BIAS).to_bytes(16, "big"),
        lambda data: int.from_bytes(data, "big") - _INTEGER_BIAS,
    ),
    bytes: _IdCodec(bytes, bytes),
    UUID: _IdCodec(lambda uuid: uuid.bytes, lambda data: UUID(bytes=data)),
}


class _IdEncoder:
    """Requires every id to have the type of the first, since 7 and "7" would never match."""

    def __init__(self) -> None:
        self._id_type: type | None = None
        self._codec = _CODECS[bytes]

    def encode_row_id(self, row: Any) -> bytes:
        """Encodes the first column of `row`, or `row` itself if it is a plain id."""
        value = row[0] if type(row) is not self._id_type and _is_row(row) else row
        if type(value) is not self._id_type:
            self._check_id_type(value)
        return self._codec.encode(value)

    def decode_id(self, data: bytes) -> Any:
        return self._codec.decode(data)

    def _check_id_type(self, value: object) -> None:
        id_type = next((candidate for candidate in _CODECS if isinstance(value, candidate)), None)
        id_type = bytes if isinstance(value, _BINARY_TYPES) else id_type
        if id_type is None or isinstance(value, bool):
            raise TypeError(f"an id is a str, int, bytes or UUID, got {value!r}")
        if self._id_type not in (None, id_type):
            raise TypeError(f"all ids must have the same type: expected {self._id_type.__name__}, got {value!r}")
        self._id_type, self._codec = id_type, _CODECS[id_type]


def _is_row(value: object) -> bool:
    return isinstance(value, tuple) or (
        not isinstance(value, (str, int, *_BINARY_TYPES)) and isinstance(value, Sequence)
    )


def _encode_recorded_ids(rows: Iterable[Any], before: Any, encoder: _IdEncoder) -> Iterator[bytes]:
    for row in rows:
        encoded_id = encoder.encode_row_id(row)
        if before is not None and not (_is_row(row) and len(row) > 1):
            raise TypeError(f"recorded must yield (id, time) rows when before is set, got {row!r}")
        if before is None or row[1] < before:
            yield encoded_id
        elif not row[1] >= before:
            raise ValueError(
                f"the time of id {row[0]!r} is {row[1]!r}, which has no order relative to before={before!r}"
            )


def _split_into_batches(ids: Iterator[bytes]) -> Iterator[list[bytes]]:
    while batch := list(itertools.islice(ids, _BATCH_SIZE)):
        yield batch
