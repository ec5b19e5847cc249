from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from .._core.idempotency import DurableScope, ExecutionMachine, compute_stable_key
from .._runtime.steps import run_steps
from ..stores import Store
from ._annotations import encode_model
from ._cache import CachingRepository
from ._durable_repository import DurableRepository
from ._execution import Execution
from ._memory_repository import MemoryRepository
from ._memory_store import Duration, MemoryStore
from ._options import HandlerOptions, Options
from ._payloads import encode_key
from ._repository import Repository, UnknownRecord
from ._run import Run
from ._runner import Runner, protect_function, require_blocking_store

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Idempotency:
    """Runs one operation at most once for each key, and replays its result to later calls.

    A handler that raises, is cancelled or dies may have taken effect, so its record becomes unknown and it does not run
    again for that key. The key is released only if the handler provably had no effect. The last four options are
    defaults for `protect`, `run` and `arun`.

    Args:
        scope: Names the operation. The same key in two scopes has two records.
        store: A `MemoryStore` for one process, or one of `yanagi.stores`.
        ttl: How long a result is replayed. The default is 24 hours, or the `ttl` of a `MemoryStore`.
        lease: With a durable store, the time after its process dies until a running record becomes unknown. It is
            renewed while the handler runs. The default is 60 s.
        store_timeout: The maximum wait for a write to a durable store. The default is 20 s.
        cache: With a durable store, the number of finished records to keep in memory and replay with no round trip.

    Keyword Args:
        release_on: The errors that prove that the handler had no effect, as exception classes or a predicate.
        marks_effect: Declares that each effect of the handler is a protected call that is not idempotent, or follows
            `current_run().begin_effect()`. A failure before the first one then releases the key.
        on_unknown: What a call does with an unknown record: "refuse", the default, raises `OutcomeUnknown`, and "rerun"
            runs the handler. A function receives the `Run`, and returns `Happened(result)`, "rerun" or "refuse".
        codec: Converts a result that neither JSON nor the handler's return annotation covers.

    Raises:
        TypeError: `store` or an option has another type, or an option is unknown.
        ValueError: A duration or `on_unknown` is invalid, or `cache` is given with a `MemoryStore`.
    """

    def __init__(
        self,
        scope: str,
        *,
        store: MemoryStore | Store,
        ttl: Duration | None = None,
        lease: Duration | None = None,
        store_timeout: Duration | None = None,
        cache: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.scope = scope
        self.store = store
        self._options = HandlerOptions().with_overrides(options)
        self._function_names: set[str] = set()
        durable_scope = DurableScope(scope, ttl, lease, store_timeout)
        if isinstance(store, MemoryStore):
            if cache is not None:
                raise ValueError(f"cache={cache!r} requires a durable store, not a MemoryStore")
            self._repository: Repository = MemoryRepository(store, scope, ttl)
        elif not isinstance(store, Store):
            raise TypeError(f"store must be a MemoryStore, for one process, or one of yanagi.stores, not {store!r}")
        elif cache is None:
            self._repository = DurableRepository(store, scope, durable_scope)
        else:
            self._repository = CachingRepository(store, scope, durable_scope, cache)

    def protect(
        self,
        *,
        key: Callable[..., object],
        payload: Callable[..., object] | None = None,
        transaction: Callable[..., object] | None = None,
        **options: Unpack[Options],
    ) -> Callable[[F], F]:
        """Creates a decorator that runs a `def` or an `async def` at most once for each key.

        The decorated function returns and raises as `run` does. Each of `key`, `payload` and `transaction` is called
        with its arguments.

        Args:
            key: Returns the call's key: text, an integer, a UUID, bytes, or a tuple of those.
            payload: Returns what must be equal in every call with one key. The default is all the arguments, except
                `self` or `cls`.
            transaction: Returns the connection or session on which the record commits atomically with the function's
                own writes. It requires a `SQLiteStore` or `PostgresStore`.

        Keyword Args:
            release_on: Overrides the errors that prove that the handler had no effect. See `Idempotency`.
            marks_effect: Overrides whether a failure before the handler's first marked effect releases the key.
            on_unknown: Overrides what happens when the key's record is unknown.
            codec: Overrides how the result is stored.

        Returns:
            The decorator.

        Raises:
            TypeError: `key`, `payload` or `transaction` is not callable, or an option is invalid.
        """
        for name, reader in {"key": key, "payload": payload or key, "transaction": transaction or key}.items():
            if not callable(reader):
                raise TypeError(f"{name} must be a function of the protected function's arguments, not {reader!r}")
        runner = self._create_runner(options, in_transaction=transaction is not None)
        return lambda function: protect_function(function, runner, self._function_names, key, payload, transaction)

    def run(
        self,
        key: object,
        handler: Callable[[], T],
        *,
        payload: object = b"",
        transaction: object = None,
        **options: Unpack[Options],
    ) -> T:
        """Runs a blocking handler, unless a call with the same key already has.

        Args:
            key: Text, an integer, a UUID, bytes, or a tuple of those.
            handler: The operation. It takes no arguments.
            payload: The request's content, as bytes or a value that converts to JSON. A key is valid for one payload.
            transaction: The connection or session on which the record commits atomically with the handler's own writes.
                It requires a `SQLiteStore` or `PostgresStore`.

        Keyword Args:
            release_on: Overrides the errors that prove that the handler had no effect. See `Idempotency`.
            marks_effect: Overrides whether a failure before the handler's first marked effect releases the key.
            on_unknown: Overrides what happens when the key's record is unknown.
            codec: Overrides how the result is stored.

        Returns:
            The result of `handler`, or the stored result of the first call with this key.

        Raises:
            InFlight: Another call is running the handler for this key.
            PayloadMismatch: The key was first used with a different payload.
            OutcomeUnknown: An earlier call with this key may have taken effect, and `on_unknown` refuses to run it
                again.
            ResultLost: An earlier call finished, but its result was not stored.
            StoreFull: The `MemoryStore` has no record that it may evict.
            StoreUnavailable: The store failed or timed out before the handler ran.
            ValueError: `key` is empty.
            Exception: The handler's own error. The record becomes unknown, unless the handler provably had no effect.
        """
        runner = self._create_runner(options, in_transaction=transaction is not None)
        runner.validate_handler(handler, is_blocking=True)
        if (stored := runner.repository.find_result(key, payload)) is not NotImplemented:
            return cast(T, runner.bind_codec(handler).decode_result(stored, key))
        return cast(T, runner.bind_handler(handler).call_handler(key, payload, handler, transaction))

    async def arun(
        self,
        key: object,
        handler: Callable[[], Awaitable[T]],
        *,
        payload: object = b"",
        transaction: object = None,
        **options: Unpack[Options],
    ) -> T:
        """Runs an async handler, unless a call with the same key already has. A blocking store is called on a thread.

        Args:
            key: Text, an integer, a UUID, bytes, or a tuple of those.
            handler: The operation. It takes no arguments, and returns an awaitable.
            payload: The request's content, as bytes or a value that converts to JSON. A key is valid for one payload.
            transaction: The connection or session on which the record commits atomically with the handler's own writes.
                It requires a `SQLiteStore` or `PostgresStore`.

        Keyword Args:
            release_on: Overrides the errors that prove that the handler had no effect. See `Idempotency`.
            marks_effect: Overrides whether a failure before the handler's first marked effect releases the key.
            on_unknown: Overrides what happens when the key's record is unknown.
            codec: Overrides how the result is stored.

        Returns:
            The result of `handler`, or the stored result of the first call with this key.

        Raises:
            InFlight: Another call is running the handler for this key.
            PayloadMismatch: The key was first used with a different payload.
            OutcomeUnknown: An earlier call with this key may have taken effect, and `on_unknown` refuses to run it
                again.
            ResultLost: An earlier call finished, but its result was not stored.
            StoreFull: The `MemoryStore` has no record that it may evict.
            StoreUnavailable: The store failed or timed out before the handler ran.
            ValueError: `key` is empty.
            Exception: The handler's own error. The record becomes unknown, unless the handler provably had no effect.
        """
        runner = self._create_runner(options, in_transaction=transaction is not None)
        runner.validate_handler(handler, is_blocking=False)
        if (stored := runner.repository.find_result(key, payload)) is not NotImplemented:
            return cast(T, runner.bind_codec(handler).decode_result(stored, key))
        return cast(T, await runner.bind_handler(handler).acall_handler(key, payload, handler, transaction))

    def stable_key(self, key: object) -> str:
        """Computes the digest under which a durable store holds a key's record.

        Args:
            key: Text, an integer, a UUID, bytes, or a tuple of those.

        Returns:
            The hexadecimal digest, which equals `current_run().stable_key` in that key's handler.

        Raises:
            ValueError: `key` is empty.
        """
        return compute_stable_key(self.scope, encode_key(key)).hex()

    def unknown(self) -> list[UnknownRecord]:
        """Lists the records of this scope whose handler may or may not have taken effect.

        Returns:
            The records, each of which can be passed to `resolve` or `release`.

        Raises:
            TypeError: The store has an async client. Use `aunknown`.
        """
        require_blocking_store(self._repository)
        return run_steps(self._repository.list_unknown_records())

    def resolve(self, record: object, result: object = None) -> bool:
        """Records that the operation of an unknown record took effect.

        Args:
            record: An `UnknownRecord`, or its key.
            result: The result that later calls replay.

        Returns:
            Whether the record was unknown. If not, nothing changes.

        Raises:
            StoreUnavailable: The store failed or timed out. Call it again.
            TypeError: `result` cannot be stored, or the store has an async client.
        """
        require_blocking_store(self._repository)
        execution = self._create_resolution(record, "complete", result)
        return _is_resolved(execution, execution.wait_for_step())

    def release(self, record: object) -> bool:
        """Records that the operation of an unknown record had no effect, so that the next call runs the handler.

        Args:
            record: An `UnknownRecord`, or its key.

        Returns:
            Whether the record was unknown. If not, nothing changes.

        Raises:
            StoreUnavailable: The store failed or timed out. Call it again.
            TypeError: The store has an async client. Use `arelease`.
        """
        require_blocking_store(self._repository)
        execution = self._create_resolution(record, "release")
        return _is_resolved(execution, execution.wait_for_step())

    async def aunknown(self) -> list[UnknownRecord]:
        """The asyncio version of `unknown`.

        Returns:
            The records of this scope whose handler may or may not have taken effect.
        """
        import asyncio

        steps, executor = self._repository.list_unknown_records(), self._repository.executor
        return run_steps(steps) if executor is None else list(await asyncio.wrap_future(executor.start_steps(steps)))

    async def aresolve(self, record: object, result: object = None) -> bool:
        """The asyncio version of `resolve`: records that the operation of an unknown record took effect.

        Args:
            record: An `UnknownRecord`, or its key.
            result: The result that later calls replay.

        Returns:
            Whether the record was unknown. If not, nothing changes.

        Raises:
            StoreUnavailable: The store failed or timed out. Call it again.
            TypeError: `result` cannot be stored.
        """
        execution = self._create_resolution(record, "complete", result)
        return _is_resolved(execution, await execution.await_step())

    async def arelease(self, record: object) -> bool:
        """The asyncio version of `release`: records that the operation of an unknown record had no effect.

        Args:
            record: An `UnknownRecord`, or its key.

        Returns:
            Whether the record was unknown. If not, nothing changes.

        Raises:
            StoreUnavailable: The store failed or timed out. Call it again.
        """
        execution = self._create_resolution(record, "release")
        return _is_resolved(execution, await execution.await_step())

    def _create_runner(self, options: Options, in_transaction: bool = False) -> Runner:
        repository = self._repository
        if in_transaction and isinstance(repository, CachingRepository):
            # Bypass the cache: a record that a transaction reads may still be rolled back.
            repository = DurableRepository(repository.store, self.scope, repository.scope)
        return Runner(self.scope, repository, self._options.with_overrides(options), in_transaction)

    def _create_resolution(self, key_or_record: object, resolution: str, result: object = None) -> Execution:
        if isinstance(key_or_record, UnknownRecord):
            key, stable_key = key_or_record.key.encode(errors="surrogateescape"), key_or_record.stable_key
        else:
            key, stable_key = encode_key(key_or_record), self.stable_key(key_or_record)
        repository = self._repository
        record = repository.open_unknown_record(key, bytes.fromhex(stable_key))
        if isinstance(repository, DurableRepository) and self._options.codec is None:
            result = encode_model(result)
        if resolution == "complete" and (lost_reason := record.set_result(self._options.encode_result(result))):
            raise TypeError(f"result cannot be stored: {lost_reason}")
        machine = ExecutionMachine.from_resolution(repository.durable_scope, resolution)
        return Execution(machine, Run(self.scope, key, None, machine), record, repository.executor, self._options)


def _is_resolved(execution: Execution, step: str) -> bool:
    if error := execution.create_error(step):
        raise error
    return step == "succeeded"
