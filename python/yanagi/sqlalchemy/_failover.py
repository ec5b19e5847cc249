from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from sqlalchemy import Connection, Engine
from sqlalchemy.orm import Session

from .._database.pool_state import Role
from .._database.transaction import TransactionCall, validate_result, validate_transaction_function
from .._runtime.policy import Policy
from .._runtime.steps import Steps, arun_steps, run_steps
from ._events import EnginePoolState
from ._snapshot import EntitySnapshot

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, AsyncSession

P = ParamSpec("P")
T = TypeVar("T")
Handle = TypeVar("Handle", covariant=True)


class _Decorator(Protocol[Handle]):
    def __call__(self, function: Callable[Concatenate[Handle, P], T], /) -> Callable[P, T]: ...


class _AsyncDecorator(Protocol[Handle]):
    def __call__(
        self, function: Callable[Concatenate[Handle, P], Awaitable[T]], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...


class _BaseFailover:
    _asynchronous: bool

    def __init__(self, engine: Any, policy: Policy | None, role: Role) -> None:
        if not isinstance(getattr(engine, "sync_engine", None) if self._asynchronous else engine, Engine):
            raise TypeError(f"engine: Failover takes an Engine and AsyncFailover an AsyncEngine, got {engine!r}")
        self._engine = engine
        self._pool_state = EnginePoolState(getattr(engine, "sync_engine", engine), role, policy)

    @property
    def policy(self) -> Policy:
        """The policy of the engine's transactions and new connections."""
        return self._pool_state.policy

    def _decorate_function(self, function: Any, factory: Any, idempotent: bool, options: dict[str, Any]) -> Any:
        if function is None:
            return lambda function: self._decorate_function(function, factory, idempotent, options)
        validate_transaction_function(function, self._asynchronous)

        def run_transaction(*args: Any, **kwargs: Any) -> Any:
            call = TransactionCall(self._pool_state, idempotent)
            for attempt in self.policy.attempts(classify=call.classify_error, idempotent=idempotent):
                with attempt:
                    return run_steps(create_steps(call, args, kwargs))

        async def arun_transaction(*args: Any, **kwargs: Any) -> Any:
            call = TransactionCall(self._pool_state, idempotent)
            async for attempt in self.policy.attempts(classify=call.classify_error, idempotent=idempotent):
                with attempt:
                    return await arun_steps(create_steps(call, args, kwargs))

        def create_steps(call: TransactionCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Steps[Any]:
            def call_function(handle: Any) -> Any:
                return function(handle, *args, **kwargs)

            snapshot = EntitySnapshot(function, args, kwargs)
            with call.start_attempt(snapshot):
                return (yield from self._run_attempt(call, snapshot, factory, options, call_function))

        wrapper = functools.wraps(function)(arun_transaction if self._asynchronous else run_transaction)
        # Frameworks that read signatures must not see the connection as a parameter.
        wrapper.__signature__ = _remove_first_parameter(function)  # type: ignore[attr-defined]
        return wrapper

    def _run_attempt(
        self,
        call: TransactionCall,
        snapshot: EntitySnapshot,
        factory: Any,
        options: dict[str, Any],
        function: Callable[[Any], Any],
    ) -> Steps[Any]:
        handle = connection = yield self._engine.connect()
        try:
            sync_connection = connection.sync_connection if self._asynchronous else connection
            state = self._pool_state.get_connection_state(sync_connection)

            def attach_connection(sync_connection: Connection) -> None:
                call.attach_connection(state, sync_connection.connection.dbapi_connection)

            if self._asynchronous:
                yield connection.run_sync(attach_connection)
            else:
                attach_connection(connection)
            transaction, snapshot.connection = state.transaction, sync_connection
            if options:
                with self._pool_state.report_driver_errors(sync_connection):
                    yield connection.execution_options(**options)
            if sync_connection.dialect.detect_autocommit_setting(sync_connection.connection.dbapi_connection):
                raise ValueError("isolation_level: AUTOCOMMIT has no transaction to rerun; pass another level")
            # After begin(), SQLAlchemy rejects a change to AUTOCOMMIT.
            yield connection.begin()
            if factory:
                handle = factory(bind=connection, join_transaction_mode="control_fully")
            result = validate_result((yield function(handle)))
            if factory and not transaction.has_fault:
                yield handle.flush()
            # If the function closed the connection, another attempt may be using it by now.
            if state.transaction is transaction:
                state.handle_function_return()
            yield handle.commit()
            # A session commits only a connection that it has used.
            if connection.in_transaction():
                yield connection.commit()
            return result
        finally:
            # A failure here must not hide the function's own error, or make a committed transaction look failed.
            try:
                if handle is not connection:
                    with contextlib.suppress(Exception):
                        yield handle.close()
            finally:
                with contextlib.suppress(Exception):
                    yield connection.close()


def _remove_first_parameter(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(functools.partial(function, None))


class Failover(_BaseFailover):
    """Keeps an engine's pool on the writer, and reruns whole transactions after a failover or a conflict.

    Args:
        engine: An engine for PostgreSQL, MySQL or MariaDB.
        policy: Decides when to rerun a transaction and to reconnect. The default has the `database` preset.
        role: A "writer" accepts only connections to a writable server. A "reader" accepts any server.

    Raises:
        TypeError: `engine` is not an `Engine`.
    """

    _asynchronous = False

    def __init__(self, engine: Engine, policy: Policy | None = None, *, role: Role = "writer") -> None:
        super().__init__(engine, policy, role)

    @overload
    def transaction(self, function: Callable[Concatenate[Connection, P], T], /) -> Callable[P, T]: ...
    @overload
    def transaction(self, /, *, idempotent: bool = False, **execution_options: Any) -> _Decorator[Connection]: ...
    def transaction(self, function: Any = None, /, *, idempotent: bool = False, **execution_options: Any) -> Any:
        """Decorates a function, so that each call is one transaction that commits when the function returns.

        Args:
            function: A blocking function whose first parameter is a `Connection`. It may run more than once.
            idempotent: Also rerun it after a lost COMMIT, which may have taken effect.
            **execution_options: SQLAlchemy's execution options for the connection, such as `isolation_level`.

        Returns:
            The function without its first parameter, or a decorator if `function` is omitted.

        Raises:
            TypeError: `function` is async or a generator.
        """
        return self._decorate_function(function, None, idempotent, execution_options)

    def session(
        self, factory: Callable[..., Session], /, *, idempotent: bool = False, **execution_options: Any
    ) -> _Decorator[Session]:
        """Like `transaction`, for a function whose first parameter is a `Session`.

        Args:
            factory: The `sessionmaker` that creates a session for each attempt.
            idempotent: Also rerun it after a lost COMMIT, which may have taken effect.
            **execution_options: SQLAlchemy's execution options for the connection, such as `isolation_level`.

        Returns:
            A decorator that supplies the function's first argument.

        Raises:
            TypeError: `factory` is a plain function or a scoped session.
            ValueError: `factory` has `binds`, so its sessions commit on several connections.
        """
        return self._decorate_function(None, _validate_session_factory(factory), idempotent, execution_options)  # type: ignore[no-any-return]


class AsyncFailover(_BaseFailover):
    """Keeps an async engine's pool on the writer, and reruns whole transactions after a failover or a conflict.

    Args:
        engine: An async engine for PostgreSQL, MySQL or MariaDB.
        policy: Decides when to rerun a transaction and to reconnect. The default has the `database` preset.
        role: A "writer" accepts only connections to a writable server. A "reader" accepts any server.

    Raises:
        TypeError: `engine` is not an `AsyncEngine`.
    """

    _asynchronous = True

    def __init__(self, engine: AsyncEngine, policy: Policy | None = None, *, role: Role = "writer") -> None:
        super().__init__(engine, policy, role)

    @overload
    def transaction(
        self, function: Callable[Concatenate[AsyncConnection, P], Awaitable[T]], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def transaction(
        self, /, *, idempotent: bool = False, **execution_options: Any
    ) -> _AsyncDecorator[AsyncConnection]: ...
    def transaction(self, function: Any = None, /, *, idempotent: bool = False, **execution_options: Any) -> Any:
        """Decorates an async function, so that each call is one transaction that commits when the function returns.

        Args:
            function: An async function whose first parameter is an `AsyncConnection`. It may run more than once.
            idempotent: Also rerun it after a lost COMMIT, which may have taken effect.
            **execution_options: SQLAlchemy's execution options for the connection, such as `isolation_level`.

        Returns:
            The function without its first parameter, or a decorator if `function` is omitted.

        Raises:
            TypeError: `function` is not async, or is a generator.
        """
        return self._decorate_function(function, None, idempotent, execution_options)

    def session(
        self, factory: Callable[..., AsyncSession], /, *, idempotent: bool = False, **execution_options: Any
    ) -> _AsyncDecorator[AsyncSession]:
        """Like `transaction`, for an async function whose first parameter is an `AsyncSession`.

        Args:
            factory: The `async_sessionmaker` that creates a session for each attempt.
            idempotent: Also rerun it after a lost COMMIT, which may have taken effect.
            **execution_options: SQLAlchemy's execution options for the connection, such as `isolation_level`.

        Returns:
            A decorator that supplies the function's first argument.

        Raises:
            TypeError: `factory` is a plain function or a scoped session.
            ValueError: `factory` has `binds`, so its sessions commit on several connections.
        """
        return self._decorate_function(None, _validate_session_factory(factory), idempotent, execution_options)  # type: ignore[no-any-return]


def _validate_session_factory(factory: T) -> T:
    if inspect.isfunction(factory) or hasattr(factory, "registry"):
        raise TypeError(f"factory: expected a sessionmaker, as in @db.session(Session), got {factory!r}")
    if getattr(factory, "kw", {}).get("binds"):
        raise ValueError("factory: a session with `binds` commits on several connections, so it cannot be rerun")
    return factory
