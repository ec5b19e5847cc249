"""Records in this process's memory."""

import copy
import logging
from datetime import timedelta
from typing import Any, Literal

from .._core.idempotency import DEFAULT_MAX_BYTES, MemoryScope, RecordTable, copy_plain_result
from .._runtime.clocks import read_coarse_clock_ms, resolve_clock, validate_clock
from ._payloads import encode_key, encode_payload
from ._results import Effect, LostResult
from ._sizes import measure_result
from ._snapshot import Label, decode_entries, encode_entries

Duration = str | timedelta

logger = logging.getLogger("yanagi.idempotency")

_EVICTION_MESSAGES = {
    "early": "a MemoryStore has evicted %(early_evictions)d results before their ttl, so a duplicate would run again: "
    "raise capacity or max_bytes, or pass ttl= to guarantee it",
    "unknown": "a full MemoryStore has evicted %(unknown_evictions)d unknown records, so a duplicate would run again: "
    "raise capacity, or resolve unknown records sooner",
}


class MemoryStore:
    """Holds idempotency records for one process. It is safe to share among threads and tasks.

    When it is full, it evicts the least recently used result, and unknown records last, but never a running record. If
    no record can be evicted, a call raises `StoreFull`.

    Args:
        capacity: The maximum number of records. Memory is allocated as it fills.
        ttl: How long a result is replayed. The default is 24 hours. If it is given without `keep_at_least`, no result
            is evicted before it expires.
        lease: The time until a `claim` that is not renewed becomes unknown. The default is 60 s.
        keep_at_least: A record that was used within this time is never evicted. The default is 5 minutes.
        max_bytes: The maximum total size of the results. The default is 256 MiB.
        clock: Replaces the system clock, as in a test.

    Raises:
        ValueError: `capacity`, `max_bytes` or a duration is out of range.
    """

    _logs_evictions = True

    def __init__(
        self,
        capacity: int,
        *,
        ttl: Duration | None = None,
        lease: Duration | None = None,
        keep_at_least: Duration | None = None,
        max_bytes: int = DEFAULT_MAX_BYTES,
        clock: Any = None,
    ) -> None:
        if type(max_bytes) is not int or not 0 < max_bytes < 2**64:
            raise ValueError(f"max_bytes must be a positive number of bytes, not {max_bytes!r}")
        self._table = RecordTable(capacity, ttl, lease, keep_at_least, max_bytes)
        self._clock = validate_clock(clock)
        # For each slot: a `Label`, a result, a `LostResult`, or `NotImplemented` if vacant. Only `_table` writes it.
        self._entries: list[object] = []

    def __len__(self) -> int:
        self._remove_expired()
        return len(self._table)

    def __bool__(self) -> bool:
        return True

    @property
    def capacity(self) -> int:
        """The maximum number of records."""
        return self._table.capacity

    def stats(self) -> dict[str, int]:
        """Reads the store's counters.

        Returns:
            A dict with `bytes`, the size of the results; `early_evictions`, the number of results evicted before their
            `ttl`; and `unknown_evictions`, the number of unknown records evicted.
        """
        self._remove_expired()
        return dict(zip(("bytes", "early_evictions", "unknown_evictions"), self._table.get_stats(), strict=True))

    def claim(self, scope: str, key: object, payload: object = b"") -> "Claim":
        """Claims a key directly, without an `Idempotency`. The owner must renew its own lease.

        Args:
            scope: Names the operation.
            key: Text, an integer, a UUID, bytes, or a tuple of those.
            payload: The request's content, as bytes or a value that converts to JSON.

        Returns:
            The claim. Run the operation only if its `answer` is "fresh".

        Raises:
            ValueError: `key` is empty.
        """
        return Claim(self, self._table.create_scope(scope, None, False), encode_key(key), encode_payload(payload))

    def snapshot(self) -> bytes:
        """Returns every record, with each result that is JSON or bytes. Keep it private: it contains the results."""
        now = self._remove_expired()
        table, entries = self._table.copy_with_entries(self._entries, now)
        return table.encode_snapshot(encode_entries(entries, table.get_function), now)

    def restore(self, snapshot: bytes, *, elapsed: Duration | None = None) -> None:
        """Replaces every record with those of a snapshot. Running records become unknown.

        Args:
            snapshot: The bytes that `snapshot` returned.
            elapsed: The time since it was taken.

        Raises:
            ValueError: `snapshot` is invalid.
        """
        snapshot, now = bytes(snapshot), self._begin_access()
        entries, functions = decode_entries(self._table.read_snapshot(snapshot, elapsed, now), self.capacity)
        sizes = [
            0 if entry is NotImplemented or isinstance(entry, Label) else measure_result(entry) for entry in entries
        ]
        details = list(zip(sizes, functions, strict=True))
        self._table.restore_snapshot(self._entries, snapshot, entries, details, elapsed, now)

    def _remove_expired(self) -> int:
        """Like `_begin_access`, and also frees the expired records."""
        now = self._begin_access()
        self._table.remove_expired(self._entries, now)
        return now

    def _begin_access(self) -> int:
        """Applies any pending reset by `yanagi.testing`, and returns the time in milliseconds."""
        clock = resolve_clock(self._clock)
        self._table.sync_epoch(self._entries, clock is None)
        return read_coarse_clock_ms(clock)


class Claim:
    """The answer to `MemoryStore.claim`. A "fresh" claim owns the record, and is the fencing token for its updates.

    Attributes:
        answer: "fresh" if the caller must run the operation, "replay" if it has finished, "in_flight" if it is running,
            "unknown" if it may have taken effect, "mismatch" if the key has another payload, or "full".
        key: The encoded key.
    """

    def __init__(
        self,
        store: MemoryStore,
        scope: MemoryScope,
        key: bytes,
        payload: bytes | None,
        take_over: bool = False,
        credentials: bytes | None = None,
    ) -> None:
        self.key = key
        self._store = store
        self._scope = scope
        self._payload = payload
        self._label = Label(scope.name, key)
        now = store._begin_access()
        self._ticket, entry, _ = scope.claim_key(
            store._entries, (key, payload, credentials), take_over, self._label, now
        )
        self.answer: Literal["fresh", "in_flight", "replay", "mismatch", "unknown", "full"] = self._ticket.answer
        self._stored = entry if self.answer == "replay" else None
        self._earlier_effect = entry.effect if take_over and isinstance(entry, Label) else None
        for cause in self._ticket.causes_to_log if store._logs_evictions else ():
            logger.warning(_EVICTION_MESSAGES[cause], store.stats())

    def __repr__(self) -> str:
        return f"<Claim {self.answer}>"

    @property
    def result(self) -> Any:
        """After "replay", a copy of the stored result."""
        return None if isinstance(self._stored, LostResult) else _copy_result(self._stored)

    @property
    def lost_reason(self) -> str | None:
        """After "replay", the reason why the result was not stored, if it was not."""
        return self._stored.reason if isinstance(self._stored, LostResult) else None

    @property
    def needed_capacity(self) -> int:
        """After "full", the capacity that the current traffic needs."""
        return self._store._table.estimate_needed_capacity(self._store._begin_access())

    def take_over(self) -> "Claim":
        """Claims the key again, and takes ownership of an unknown record.

        Returns:
            The new claim, whose `answer` is "fresh" if it owns the record.
        """
        return Claim(self._store, self._scope, self.key, self._payload, take_over=True)

    def complete(self, result: object = None) -> bool:
        """Records that the operation finished.

        Args:
            result: The result to replay, of which a copy is stored. One that cannot be copied is recorded as lost.

        Returns:
            Whether this claim still owned the record. If not, nothing changes.
        """
        try:
            stored = _copy_result(result)
            size = measure_result(stored)
        except Exception as error:
            return self.complete_without_result(f"{type(error).__name__}: {error}")
        return self._update_record("complete", stored, size)

    def complete_without_result(self, reason: str) -> bool:
        """Records that the operation finished, but has no result to replay.

        Args:
            reason: The `lost_reason` of later claims.

        Returns:
            Whether this claim still owned the record. If not, nothing changes.
        """
        return self._update_record("complete", LostResult(reason))

    def renew(self) -> bool:
        """Extends the lease.

        Returns:
            Whether this claim still owned the record. If not, nothing changes.
        """
        return self._update_record("renew", self._label)

    def release(self) -> bool:
        """Releases the key of an operation that provably had no effect.

        Returns:
            Whether this claim still owned the record. If not, nothing changes.
        """
        return self._update_record("release", NotImplemented)

    def abandon(self) -> bool:
        """Records that the operation stopped and may have taken effect, so that the record becomes unknown.

        Returns:
            Whether this claim still owned the record. If not, nothing changes.
        """
        return self._abandon("unrecorded")

    def _abandon(self, effect: Effect) -> bool:
        # A later handler with no effect disproves nothing about an earlier one.
        effect = effect if effect == "observed" else self._earlier_effect or effect
        return self._update_record("abandon", self._label._replace(effect=effect))

    def _update_record(self, operation: str, entry: object, result_size: int = 0) -> bool:
        now = self._store._begin_access()
        return self._ticket.update_record(self._store._entries, operation, self._label, entry, result_size, now)


def _copy_result(result: object) -> Any:
    copied = copy_plain_result(result)
    return copy.deepcopy(result) if copied is NotImplemented else copied
