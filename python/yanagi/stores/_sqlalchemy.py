"""Access to a database through SQLAlchemy, blocking or asynchronous."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import Connection, Engine, QueuePool, event, exc, text
from sqlalchemy.orm import Session

from .._runtime.forks import ProcessLocal
from .._runtime.steps import Steps
from ._sql import Result, StaleConnection, Statement, is_read_only_error


def get_blocking_engine(engine: Any, dialect: str) -> Engine:
    blocking_engine = getattr(engine, "sync_engine", engine)
    if not (isinstance(blocking_engine, Engine) and hasattr(engine, "dispose")):
        raise TypeError(f"a store takes a SQLAlchemy engine, not a {type(engine).__name__}")
    if blocking_engine.dialect.name != dialect:
        raise ValueError(f"the engine's dialect must be {dialect}, not {blocking_engine.dialect.name}")
    return blocking_engine


class Pool:
    """A second pool with the engine's settings, since running handlers may hold every connection of the first."""

    def __init__(self, engine: Any) -> None:
        self._user_engine = get_blocking_engine(engine, "postgresql")
        self.asynchronous = self._user_engine is not engine
        self._engine: ProcessLocal[Any] = ProcessLocal(self._create_engine)
        event.listen(self._user_engine, "engine_disposed", self._handle_dispose)

    def execute_statement(self, statement: Statement) -> Steps[Result]:
        engine = self._engine.get()
        connection = yield engine.connect()
        try:
            yield connection.execution_options(isolation_level="AUTOCOMMIT")
            if self.asynchronous:
                result: Result = yield connection.run_sync(_execute_on_connection, statement)
                return result
            return _execute_on_connection(connection, statement)
        except exc.DBAPIError as error:
            if not (error.connection_invalidated or is_read_only_error(error)):
                raise
            yield connection.invalidate()
            raise StaleConnection(error, engine.pool.size() if isinstance(engine.pool, QueuePool) else 1) from None
        finally:
            yield connection.close()

    def close_connections(self) -> Steps[None]:
        yield self._engine.get().dispose()

    def _create_engine(self) -> Any:
        source = self._user_engine
        # The parameters hold results, which must not appear in errors.
        engine = Engine(source.pool.recreate(), source.dialect, source.url, hide_parameters=True)
        if not self.asynchronous:
            return engine
        from sqlalchemy.ext.asyncio import AsyncEngine

        return AsyncEngine(engine)

    def _handle_dispose(self, _engine: Engine) -> None:
        engine = self._engine.get()
        (engine.sync_engine if self.asynchronous else engine).dispose()


class Transaction:
    """A transaction on a session or a connection, or a savepoint if it already has one. It is a context manager."""

    def __init__(self, handle: Any, dialect: str) -> None:
        if hasattr(handle, "session_factory"):  # A scoped session.
            handle = handle()
        self.asynchronous = hasattr(handle, "run_sync")
        if not (self.asynchronous or isinstance(handle, Session | Connection)):
            raise TypeError(f"transaction must be a SQLAlchemy session or connection, not a {type(handle).__name__}")
        self._handle = handle
        self._dialect = dialect
        self._exit_stack = contextlib.ExitStack()

    def execute_statement(self, statement: Statement) -> Steps[Result]:
        result: Result = yield self._call(lambda handle: _execute_on_connection(_get_connection(handle), statement))
        return result

    def __enter__(self) -> Any:
        return self._call(lambda handle: self._exit_stack.enter_context(_run_in_transaction(handle, self._dialect)))

    def __exit__(self, *error: Any) -> Any:
        return self._call(lambda _: self._exit_stack.__exit__(*error))

    __aenter__, __aexit__ = __enter__, __exit__

    def _call(self, function: Callable[[Any], Any]) -> Any:
        """Calls `function` with the blocking session or connection. Returns an awaitable if `asynchronous`."""
        return self._handle.run_sync(function) if self.asynchronous else function(self._handle)


def _get_connection(handle: Session | Connection) -> Connection:
    return handle.connection() if isinstance(handle, Session) else handle


@contextlib.contextmanager
def _run_in_transaction(handle: Session | Connection, dialect: str) -> Iterator[None]:
    def reject_commit(connection: Connection) -> None:
        # SQLAlchemy sends no ROLLBACK after a failed commit.
        connection.invalidate()
        raise exc.InvalidRequestError("a handler must not commit its transaction: use flush(), and commit afterwards")

    with contextlib.ExitStack() as stack:
        if not (is_nested := handle.in_transaction()):
            stack.enter_context(handle.begin())
        connection = _get_connection(handle)
        if connection.dialect.name != dialect:
            raise ValueError(f"the dialect of transaction must be {dialect}, not {connection.dialect.name}")
        _begin_on_driver(connection)
        if is_nested:
            stack.enter_context(handle.begin_nested())
        event.listen(connection, "commit", reject_commit)
        stack.callback(event.remove, connection, "commit", reject_commit)
        yield


def _begin_on_driver(connection: Connection) -> None:
    """Ensures that SQLAlchemy's transaction is also one in the database."""
    pooled: Any = connection.connection
    needs_begin = connection.dialect.name == "sqlite" and not pooled.driver_connection.in_transaction
    if getattr(pooled, "autocommit", False) is True or (needs_begin and pooled.isolation_level is None):
        raise ValueError("the isolation_level of transaction must not be AUTOCOMMIT, in which nothing is rolled back")
    if needs_begin:
        # sqlite3 sends no BEGIN before a SAVEPOINT, whose release would then commit.
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def _execute_on_connection(connection: Connection, statement: Statement) -> Result:
    result = connection.execute(text(statement.render_sql(":{}", ":", "\\:")), statement.values)
    return Result(result.rowcount, list(result) if result.returns_rows else [])
