"""Creates executions for one scope with one set of options, and wraps protected functions."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from .._core.idempotency import ExecutionMachine
from .._runtime.scopes import get_remaining_ms
from ._annotations import create_annotation_codec
from ._calls import arun_execution, run_execution
from ._durable_repository import DurableRepository
from ._execution import Execution
from ._functions import NO_FUNCTIONS, ProtectedFunctions, get_function_name, is_policy_protected
from ._options import HandlerOptions
from ._payloads import create_payload_reader, encode_key, encode_payload, has_single_parameter
from ._repository import Repository, Request
from ._run import Run

F = TypeVar("F", bound=Callable[..., Any])
ArgumentReader = Callable[..., object]


def require_blocking_store(repository: Repository) -> None:
    if repository.asynchronous:
        raise TypeError("store has an asynchronous client, which blocking code cannot use")


class Runner(NamedTuple):
    scope: str
    repository: Repository
    options: HandlerOptions
    in_transaction: bool
    is_protected: bool = False
    functions: ProtectedFunctions = NO_FUNCTIONS

    def validate_handler(self, handler: object, is_blocking: bool) -> None:
        """Raises `TypeError` for a handler that cannot work, before any key is claimed."""
        if not callable(handler):
            raise TypeError(f"handler must be a function, not {handler!r}")
        if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
            raise TypeError(
                f"handler {handler!r} is a generator function, whose body would run after its record is done"
            )
        if is_blocking and inspect.iscoroutinefunction(handler):
            raise TypeError(f"handler {handler!r} is `async def`: use arun()")
        if self.in_transaction and not isinstance(self.repository, DurableRepository):
            raise TypeError("transaction requires a SQLiteStore or PostgresStore, not a MemoryStore")
        if is_blocking and not self.in_transaction:
            require_blocking_store(self.repository)

    def bind_handler(self, handler: Callable[..., object]) -> "Runner":
        """Returns a runner with the options that follow from `handler` itself."""
        runner = self.bind_codec(handler)
        return runner._replace(is_protected=True) if is_policy_protected(handler) else runner

    def bind_codec(self, handler: Callable[..., object]) -> "Runner":
        is_durable = isinstance(self.repository, DurableRepository)
        if is_durable and self.options.codec is None and (codec := create_annotation_codec(handler)):
            return self._replace(options=self.options.with_overrides({"codec": codec}))
        return self

    def decode_result(self, stored: object, key: object) -> Any:
        return self.options.decode_result(stored, self.scope, key)

    def create_execution(self, request: Request, payload: object) -> Execution:
        repository, options = self.repository, self.options
        machine = ExecutionMachine(
            repository.durable_scope,
            "look_up" if callable(options.on_unknown) else options.on_unknown,
            options.marks_effect,
            self.is_protected,
            self.in_transaction,
            None if repository.executor is None else get_remaining_ms(),
        )
        run, record = Run(self.scope, request.key, payload, machine), repository.open_record(request)
        return Execution(machine, run, record, repository.executor, options, self.functions)

    def call_handler(self, key: object, payload: object, handler: Callable[[], Any], connection: object) -> Any:
        encoded = encode_key(key), encode_payload(payload)
        if self.in_transaction:
            runner, transaction = self._join_transaction(connection, asynchronous=False)
            execution = runner.create_execution(Request(*encoded), payload)
            with transaction:
                return _return_or_raise_in_transaction(execution, run_execution(execution, handler))
        if (stored := self.repository.find_encoded_result(*encoded)) is not NotImplemented:
            return self.decode_result(stored, key)
        execution = self.create_execution(Request(*encoded), payload)
        return execution.return_or_raise(run_execution(execution, handler))

    async def acall_handler(self, key: object, payload: object, handler: Callable[[], Any], connection: object) -> Any:
        encoded = encode_key(key), encode_payload(payload)
        if self.in_transaction:
            runner, transaction = self._join_transaction(connection, asynchronous=True)
            execution = runner.create_execution(Request(*encoded), payload)
            async with transaction:
                return _return_or_raise_in_transaction(execution, await arun_execution(execution, handler))
        if (stored := self.repository.find_encoded_result(*encoded)) is not NotImplemented:
            return self.decode_result(stored, key)
        execution = self.create_execution(Request(*encoded), payload)
        return execution.return_or_raise(await arun_execution(execution, handler))

    def _join_transaction(self, connection: object, asynchronous: bool) -> tuple["Runner", Any]:
        repository = cast(DurableRepository, self.repository)
        store, transaction = repository.store.join_transaction(connection)
        if store.asynchronous != asynchronous:
            raise TypeError(
                f"handler and transaction (a {type(connection).__name__}) must both be blocking or both asynchronous"
            )
        joined = DurableRepository(store, self.scope, repository.scope, in_transaction=True)
        return self._replace(repository=joined.bind_function(self.functions.own_name)), transaction


def _return_or_raise_in_transaction(execution: Execution, step: str) -> Any:
    # The caller may need the database's own error to retry its transaction.
    if execution.store_error:
        raise execution.store_error
    return execution.return_or_raise(step)


def protect_function(
    function: F,
    runner: Runner,
    function_names: set[str],
    read_key: ArgumentReader,
    read_payload: ArgumentReader | None,
    read_connection: ArgumentReader | None,
) -> F:
    if isinstance(function, staticmethod | classmethod):
        readers = read_key, read_payload, read_connection
        return type(function)(protect_function(function.__func__, runner, function_names, *readers))
    asynchronous = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    runner.validate_handler(function, is_blocking=not asynchronous)
    function_names.add(name := get_function_name(function))
    runner = runner.bind_handler(function)._replace(
        repository=runner.repository.bind_function(name), functions=ProtectedFunctions(name, function_names)
    )
    find_result, codec = runner.repository.find_result, runner.options.codec
    get_payload = (
        create_payload_reader(function)
        if read_payload is None
        else lambda args, kwargs, _: read_payload(*args, **kwargs)
    )
    is_unary = read_payload is None and read_connection is None and has_single_parameter(function)

    # A replay from memory runs only one of these wrappers, so they make as few calls as possible.
    def call_protected(*args: Any, **kwargs: Any) -> Any:
        connection = None if read_connection is None else read_connection(*args, **kwargs)
        payload = args[0] if is_unary and len(args) == 1 and not kwargs else get_payload(args, kwargs, connection)
        key = read_key(*args, **kwargs)
        if (stored := find_result(key, payload)) is not NotImplemented:
            return stored if codec is None else runner.decode_result(stored, key)
        return runner.call_handler(key, payload, functools.partial(function, *args, **kwargs), connection)

    async def acall_protected(*args: Any, **kwargs: Any) -> Any:
        connection = None if read_connection is None else read_connection(*args, **kwargs)
        payload = args[0] if is_unary and len(args) == 1 and not kwargs else get_payload(args, kwargs, connection)
        key = read_key(*args, **kwargs)
        if (stored := find_result(key, payload)) is not NotImplemented:
            return stored if codec is None else runner.decode_result(stored, key)
        return await runner.acall_handler(key, payload, functools.partial(function, *args, **kwargs), connection)

    return cast(F, functools.wraps(function)(acall_protected if asynchronous else call_protected))
