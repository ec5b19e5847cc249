"""The records of one scope in a `MemoryStore`."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from .._core.idempotency import DurableScope, MemoryScope, compute_stable_key
from .._runtime.steps import Steps
from ._background import Executor
from ._memory_store import Claim, Duration, MemoryStore
from ._payloads import decode_key
from ._repository import Request, UnknownRecord
from ._results import Effect, LostResult
from ._snapshot import Label


class MemoryRecord:
    _claim: Claim
    _result: object = None

    def __init__(
        self, store: MemoryStore, scope: MemoryScope, key: bytes, payload: bytes | None, credentials: bytes | None
    ) -> None:
        self.key = key
        self._credentials = credentials
        self._store = store
        self._scope = scope
        self._payload = payload

    @property
    def needed_capacity(self) -> int:
        return self._claim.needed_capacity

    @property
    def stored_function(self) -> bytes:
        return self._claim._ticket.function

    def perform_operation(self, operation: str, effect: Effect) -> Steps[str]:
        yield from ()
        if operation == "take_unknown" and not self.is_unknown():
            return "stale"
        if operation in ("claim", "take_over", "take_unknown"):
            self._claim = Claim(
                self._store, self._scope, self.key, self._payload, operation != "claim", self._credentials
            )
            return self._claim.answer
        if operation == "complete":
            accepted = self._claim.complete(self._result)
        else:
            accepted = self._claim._abandon(effect) if operation == "abandon" else getattr(self._claim, operation)()
        return "accepted" if accepted else "stale"

    def set_result(self, result: object) -> str | None:
        self._result = result
        return result.reason if isinstance(result, LostResult) else None

    def read_result(self) -> Any:
        reason = self._claim.lost_reason
        return self._claim.result if reason is None else LostResult(reason)

    def is_unknown(self) -> bool:
        return self._scope.is_unknown(self.key, self._store._begin_access())


class MemoryRepository:
    durable_scope: DurableScope | None = None
    executor: Executor | None = None
    asynchronous = False

    def __init__(self, store: MemoryStore, scope_name: str, ttl: Duration | None) -> None:
        self._store = store
        self._scope = store._table.create_scope(scope_name, ttl, True)
        self.find_result: Callable[[object, object], Any] = functools.partial(self._scope.find_result, store._entries)

    def find_encoded_result(self, key: bytes, payload: bytes) -> Any:
        return self._scope.find_result(self._store._entries, key, payload, self._store._begin_access())

    def bind_function(self, function_name: str) -> "MemoryRepository":
        bound = copy.copy(self)
        bound._scope = self._scope.with_function(function_name)
        bound.find_result = functools.partial(bound._scope.find_result, self._store._entries)
        return bound

    def open_record(self, request: Request) -> MemoryRecord:
        return MemoryRecord(self._store, self._scope, request.key, request.payload, request.credentials)

    def open_unknown_record(self, key: bytes, stable_key: bytes) -> MemoryRecord:
        return MemoryRecord(self._store, self._scope, key, None, None)

    def list_unknown_records(self) -> Steps[list[UnknownRecord]]:
        yield from ()
        name, now = self._scope.name, self._store._remove_expired()
        labels = [entry for entry in self._store._entries[:] if isinstance(entry, Label) and entry.scope == name]
        return [
            UnknownRecord(decode_key(label.key), compute_stable_key(name, label.key).hex(), label.effect)
            for label in labels
            if self._scope.is_unknown(label.key, now)
        ]
