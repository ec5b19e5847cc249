"""An in-memory cache of a durable store's finished records, which are immutable and so cannot become stale."""

import copy
import functools
from datetime import timedelta
from typing import Any

from .._core.idempotency import Answer, DurableScope
from ..stores import Store
from ._durable_repository import DurableRecord, DurableRepository
from ._memory_repository import MemoryRepository
from ._memory_store import Claim, MemoryStore
from ._repository import Request
from ._results import LostResult, decode_result


class CachingRepository(DurableRepository):
    def __init__(self, store: Store, name: str, scope: DurableScope, capacity: int) -> None:
        super().__init__(store, name, scope)
        self._cache_store = MemoryStore(capacity, keep_at_least="0s")
        self._cache_store._logs_evictions = False
        self._cache = MemoryRepository(self._cache_store, name, None)
        self.find_result = self._cache.find_result

    def find_encoded_result(self, key: bytes, payload: bytes) -> Any:
        return self._cache.find_encoded_result(key, payload)

    def bind_function(self, function_name: str) -> "CachingRepository":
        bound = copy.copy(self)
        bound._function_name, bound._cache = function_name, self._cache.bind_function(function_name)
        bound.find_result = bound._cache.find_result
        return bound

    def open_record(self, request: Request) -> DurableRecord:
        record = super().open_record(request)
        record.on_answer = functools.partial(self._cache_answer, request.key, request.payload)
        return record

    def _cache_answer(self, key: bytes, payload: bytes, answer: Answer) -> None:
        """Caches the result of a finished record until that record expires in the store."""
        if answer.name not in ("replay", "accepted") or answer.expires is None:
            return
        result, ttl_ms = decode_result(answer.kind, answer.body), answer.expires - self.store.now()
        if ttl_ms > 0 and not isinstance(result, LostResult):
            ttl = timedelta(milliseconds=min(ttl_ms, timedelta.max.days * 86_400_000))
            scope = self._cache_store._table.create_scope(self.name, ttl, False)
            if answer.function:
                scope = scope.with_function(answer.function.decode(errors="replace"))
            Claim(self._cache_store, scope, key, payload).complete(result)
