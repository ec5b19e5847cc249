"""The listeners that keep an engine's pool on the writer."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Engine, event, exc, util
from sqlalchemy.engine import Dialect, ExceptionContext
from sqlalchemy.pool import ConnectionPoolEntry, PoolResetState

from .._database.connection import ConnectionState
from .._database.pool_state import PoolState, Role, get_connect_timeout_seconds
from .._database.transaction import is_attempt_connecting
from .._runtime.policy import Policy

_STATE_KEY = "yanagi"
_AUTOCOMMIT_KEY = "yanagi.autocommit"
_TIMEOUT_ARGUMENTS = {"asyncpg": "timeout", "pg8000": None, "mysqlconnector": None, "pyodbc": None}


class _DefaultTimeout(int):
    """A connect timeout that the user did not set. SQLAlchemy 2.0 reuses the argument dictionary."""


class EnginePoolState(PoolState):
    def __init__(self, engine: Engine, role: Role, policy: Policy | None) -> None:
        dialect = "mysql" if engine.dialect.name == "mariadb" else engine.dialect.name
        super().__init__("database", dialect, role, policy)
        if hasattr(engine.pool._creator, "pool_state"):
            raise ValueError(f"engine: this {dialect} engine already has a Failover; reuse that one")
        self._dialect = engine.dialect
        # No event surrounds both a user's `creator` and their `do_connect` listeners, and this outlives `dispose`.
        self._invoke_creator = engine.pool._invoke_creator

        def create_connection(rec: ConnectionPoolEntry) -> Any:
            return self._connect_with_retries(rec)

        create_connection.pool_state = self  # type: ignore[attr-defined]
        engine.pool._creator = create_connection
        event.listen(engine, "do_connect", self._set_connect_timeout)
        event.listen(engine, "checkout", self._handle_checkout)
        event.listen(engine, "reset", self._handle_reset)
        event.listen(engine, "handle_error", self._handle_error)
        event.listen(engine, "begin", self._handle_begin)
        event.listen(engine, "commit", self._handle_commit)
        event.listen(engine, "commit_twophase", self._handle_commit)
        event.listen(engine, "before_cursor_execute", self._handle_execute)

    def get_connection_state(self, connection: Connection) -> ConnectionState:
        info = connection.info
        if _STATE_KEY not in info:
            info[_STATE_KEY] = ConnectionState.from_unverified_connection(self)
        state: ConnectionState = info[_STATE_KEY]
        return state

    @contextlib.contextmanager
    def report_driver_errors(self, connection: Connection) -> Iterator[None]:
        """SQLAlchemy sets an isolation level on the driver's connection directly, so its errors fire no event."""
        try:
            yield
        except self._dialect.loaded_dbapi.Error as error:
            state = self.get_connection_state(connection)
            closed = self._dialect.is_disconnect(error, connection.connection.dbapi_connection, None)
            state.handle_error(error, error, closed)
            if state.transaction.is_broken:
                connection.invalidate(error)
            raise

    def _connect_with_retries(self, record: ConnectionPoolEntry) -> Any:
        if is_attempt_connecting(self):
            return self._open_connection(record)
        if self._dialect.is_async:
            return util.await_only(self._aconnect_with_retries(record))
        for attempt in self.policy.attempts(classify=self.classify_connect_error):
            with attempt:
                return self._open_connection(record)

    async def _aconnect_with_retries(self, record: ConnectionPoolEntry) -> Any:
        async for attempt in self.policy.attempts(classify=self.classify_connect_error):
            with attempt:
                return await util.greenlet_spawn(functools.partial(self._open_connection, record))

    def _open_connection(self, record: ConnectionPoolEntry) -> Any:
        state = ConnectionState(self)
        connection = self._invoke_creator(record)
        state.verify_new_connection(connection, self._dialect.loaded_dbapi.OperationalError)
        record.info[_STATE_KEY] = state
        return connection

    def _set_connect_timeout(self, dialect: Dialect, _record: object, _args: object, keywords: dict[str, Any]) -> None:
        argument = _TIMEOUT_ARGUMENTS.get(dialect.driver, "connect_timeout")
        if argument and isinstance(keywords.get(argument, _DefaultTimeout()), _DefaultTimeout):
            keywords[argument] = _DefaultTimeout(get_connect_timeout_seconds())

    def _handle_checkout(self, _connection: object, record: ConnectionPoolEntry, _proxy: object) -> None:
        state = record.info.get(_STATE_KEY)
        # A connection opened for this checkout is accepted even if it is already retired: the pool tries only twice.
        if state is None or (state.was_checked_out and not state.transaction.is_reusable):
            raise exc.DisconnectionError("the connection is broken, or its generation is retired")
        state.was_checked_out = True
        state.detach_transaction()

    def _handle_reset(self, connection: Any, record: ConnectionPoolEntry | None, reset_state: PoolResetState) -> None:
        if record and reset_state.asyncio_safe and (state := record.info.get(_STATE_KEY)):
            state.handle_release(connection)
            state.detach_transaction()

    def _handle_error(self, context: ExceptionContext) -> None:
        connection, cause = context.connection, context.original_exception
        if connection is None or connection.closed or connection.invalidated:
            return
        state, error = self.get_connection_state(connection), context.sqlalchemy_exception or cause
        if not context.invalidate_pool_on_disconnect:
            # An interruption, or the driver's own timeout. SQLAlchemy drops this one connection.
            if isinstance(cause, Exception):
                state.handle_timeout(error)
            return
        if isinstance(cause, ConnectionError | self._dialect.loaded_dbapi.Error):
            state.handle_error(error, cause, context.is_disconnect or isinstance(cause, ConnectionError))
        if state.transaction.is_broken:
            context.is_disconnect, context.invalidate_pool_on_disconnect = True, False

    def _handle_begin(self, connection: Connection) -> None:
        if not connection.invalidated:
            self.get_connection_state(connection).transaction.handle_begin()
            # Only the driver knows of a setting from `connect_args`, the URL or a listener.
            connection.info[_AUTOCOMMIT_KEY] = self._dialect.detect_autocommit_setting(
                _get_dbapi_connection(connection)
            )

    def _handle_commit(self, connection: Connection, *_: object) -> None:
        if not connection.invalidated:
            state = self.get_connection_state(connection)
            state.handle_commit(_get_dbapi_connection(connection), exc.PendingRollbackError)

    def _handle_execute(self, connection: Connection, _cursor: object, statement: str, *_: object) -> None:
        self.get_connection_state(connection).handle_statement(statement, connection.info.get(_AUTOCOMMIT_KEY, False))


def _get_dbapi_connection(connection: Connection) -> Any:
    return connection.connection.dbapi_connection
