"""The records of one scope in a durable store."""

import copy
import os
from collections.abc import Callable
from typing import Any

from .._core.idempotency import Answer, DurableScope, Owner, Swap, compute_stable_key
from .._runtime.steps import Steps
from ..stores import Store
from ._background import Executor, TimeoutStore, get_executor
from ._payloads import decode_key
from ._repository import Request, UnknownRecord
from ._results import Effect, decode_result, encode_result

AnswerListener = Callable[[Answer], None]


class DurableRecord:
    needed_capacity = 0
    on_answer: AnswerListener | None = None
    _answer: Answer

    def __init__(self, store: Store, owner: Owner, key: bytes, stable_key: bytes) -> None:
        self.key = key
        self._store = store
        self._owner = owner
        self._stable_key = stable_key

    @property
    def stored_function(self) -> bytes:
        return self._answer.function

    def perform_operation(self, operation: str, effect: Effect) -> Steps[str]:
        yield from _synchronize_clock(self._store)
        progress = self._owner.start_operation(operation, effect, self._store.now())
        while isinstance(progress, Swap):
            store_key = progress.guard_key or self._stable_key
            found = yield self._store.swap(store_key, progress.expected, progress.new, progress.expires)
            progress = self._owner.handle_reply(progress, None if found is None else bytes(found), self._store.now())
        self._answer = progress
        if self.on_answer:
            self.on_answer(progress)
        return progress.name

    def set_result(self, result: object) -> str | None:
        kind, body = encode_result(result)
        return self._owner.set_result(kind, body) or (body.decode() if kind == "lost" else None)

    def read_result(self) -> Any:
        return decode_result(self._answer.kind, self._answer.body)


class DurableRepository:
    _function_name = ""

    def __init__(self, store: Store, name: str, scope: DurableScope, in_transaction: bool = False) -> None:
        self.store = self._swap_store = store
        self.name = name
        self.scope = scope
        self.durable_scope: DurableScope | None = scope
        self.asynchronous = store.asynchronous
        self.find_result: Callable[[object, object], Any] = _find_no_result
        self.executor: Executor | None = None
        # In a transaction, a duplicate blocks for as long as the first call runs, so there is no timeout.
        if not in_transaction:
            self.executor = get_executor(store)
            self._swap_store = TimeoutStore(store, scope.store_timeout_ms / 1000) if store.asynchronous else store

    def find_encoded_result(self, key: bytes, payload: bytes) -> Any:
        return NotImplemented

    def bind_function(self, function_name: str) -> "DurableRepository":
        bound = copy.copy(self)
        bound._function_name = function_name
        return bound

    def open_record(self, request: Request) -> DurableRecord:
        return self._create_record(request, compute_stable_key(self.name, request.key))

    def open_unknown_record(self, key: bytes, stable_key: bytes) -> DurableRecord:
        return self._create_record(Request(key, b""), stable_key)

    def list_unknown_records(self) -> Steps[list[UnknownRecord]]:
        # A scan may return a key twice.
        records: dict[bytes, UnknownRecord] = {}
        cursor = None
        yield from _synchronize_clock(self._swap_store)
        while True:
            page, cursor = yield self.store.unfinished(cursor)
            for stable_key, value in page:
                if unknown := self.scope.decode_unknown_record(value, self.store.now()):
                    key, effect = unknown
                    records[stable_key] = UnknownRecord(decode_key(key), stable_key.hex(), effect)
            if cursor is None:
                return list(records.values())

    def _create_record(self, request: Request, stable_key: bytes) -> DurableRecord:
        key, payload, credentials, legacy_payload = request
        # Read from the kernel each time: processes restored from one memory snapshot must not share tokens.
        owner = self.scope.create_owner(key, payload, os.urandom(16), self._function_name, credentials, legacy_payload)
        return DurableRecord(self._swap_store, owner, key, stable_key)


def _synchronize_clock(store: Store) -> Steps[None]:
    if store.is_clock_stale():
        yield store.synchronize_clock()


def _find_no_result(key: object, payload: object) -> Any:
    return NotImplemented
