"""The part of a database backend that keeps each thread's connection on the writer."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from types import TracebackType
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.transaction import TransactionManagementError
from django.db.utils import DatabaseErrorWrapper, Error

from .._core.database import compute_connect_timeout_seconds
from .._database.connection import ConnectionState
from .._database.pool_state import PoolState, get_connect_timeout_seconds
from .._database.transaction import is_attempt_connecting
from ._snapshot import observe_bulk_writes

# Django creates a wrapper for each thread and alias. The wrappers of an alias share one state.
_pool_states: dict[tuple[object, ...], PoolState] = {}
# The states of connections in psycopg's pool, which outlive a wrapper's use of them.
_pooled_connection_states: weakref.WeakKeyDictionary[Any, ConnectionState] = weakref.WeakKeyDictionary()


def _create_pool_state(alias: str, vendor: str, settings: dict[str, Any]) -> PoolState:
    try:
        if unknown_keys := settings.keys() - {"POLICY", "ROLE"}:
            raise ValueError(f"unknown key {unknown_keys.pop()!r}, expected POLICY or ROLE")
        return PoolState(alias, vendor, settings.get("ROLE", "writer"), settings.get("POLICY"))
    except (TypeError, ValueError) as error:
        raise ImproperlyConfigured(f"DATABASES[{alias!r}]['FAILOVER']: {error}") from None


class _ErrorReporter(DatabaseErrorWrapper):
    wrapper: "FailoverMixin"

    def __exit__(self, error_type: type | None, cause: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            super().__exit__(error_type, cause, traceback)
        except Error as error:
            wrapper = self.wrapper
            if cause and wrapper.connection_state and wrapper.connection is not None:
                # PostgreSQL drivers have a `closed` attribute, and MySQL drivers have `open`.
                closed = getattr(wrapper.connection, "closed", False) or not getattr(wrapper.connection, "open", True)
                wrapper.connection_state.handle_error(error, cause, bool(closed))
            raise


@functools.cache
def _create_cursor_class(base: Any) -> type:
    def callproc(cursor: Any, *args: Any, **kwargs: Any) -> Any:
        statement = "CALL procedure()" if cursor.db.vendor == "mysql" else "SELECT function()"
        return cursor.db._send_statement(statement, lambda: base.callproc(cursor, *args, **kwargs))

    return type(base.__name__, (base,), {"callproc": callproc})


def _observe_procedure_calls(cursor: Any) -> Any:
    """Django runs no execute wrapper around `callproc`."""
    cursor.__class__ = _create_cursor_class(cursor.__class__)
    return cursor


class FailoverMixin(BaseDatabaseWrapper):
    """Adds failover to a PostgreSQL or MySQL backend, such as PostGIS's. List it before that `DatabaseWrapper`.

    The database's optional `FAILOVER` setting takes a `POLICY`, and a `ROLE` of "writer" or "reader".
    """

    Database: Any
    connection: Any
    rollback_exc: Exception | None
    connection_state: ConnectionState | None = None
    # Whether `needs_rollback` was set by the application, and not by an error.
    is_rollback_requested = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        settings = self.settings_dict.get("FAILOVER", {})
        # Django uses one alias for all connections that name no database, whatever their server.
        key = (self.alias, self.vendor, settings.get("ROLE"))
        self.pool_state = _pool_states.get(key) or _pool_states.setdefault(
            key, _create_pool_state(self.alias, self.vendor, settings)
        )
        self.execute_wrappers.append(self._execute_statement)
        observe_bulk_writes(self)

    @functools.cached_property
    def wrap_database_errors(self) -> _ErrorReporter:
        return _ErrorReporter(self)

    def connect(self) -> None:
        self.is_rollback_requested = False
        try:
            super().connect()
        except BaseException:
            # Django would keep the partly initialised connection, and treat it as being in a transaction.
            with contextlib.suppress(Error):
                self.close()
            raise

    def get_connection_params(self) -> dict[str, Any]:
        params: dict[str, Any] = super().get_connection_params()
        if self.settings_dict["OPTIONS"].get("pool"):
            # psycopg's pool connects in the background and stores these parameters, so no call's deadline applies.
            params.setdefault("connect_timeout", compute_connect_timeout_seconds(None))
        return params

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        self.connection_state = None
        if is_attempt_connecting(self.pool_state):
            return self._open_connection(conn_params)
        for attempt in self.pool_state.policy.attempts(classify=self.pool_state.classify_connect_error):
            with attempt:
                return self._open_connection(conn_params)

    def _open_connection(self, conn_params: dict[str, Any]) -> Any:
        if pool := getattr(self, "pool", None):
            # The pool opens connections in advance, so any idle one may point to the old server.
            for _ in range(pool.get_stats()["pool_available"]):
                if connection := self._check_out_connection(conn_params, is_last_try=False):
                    return connection
            return self._check_out_connection(conn_params, is_last_try=True)
        state = ConnectionState(self.pool_state)
        connection = super().get_new_connection({"connect_timeout": get_connect_timeout_seconds(), **conn_params})
        state.verify_new_connection(connection, self.Database.OperationalError)
        self.connection_state = state
        return connection

    def _check_out_connection(self, conn_params: dict[str, Any], is_last_try: bool) -> Any:
        connection = super().get_new_connection(conn_params)
        try:
            state = _pooled_connection_states.get(connection)
            if state is None:
                state = ConnectionState(self.pool_state)
                state.verify_new_connection(connection, self.Database.OperationalError)
                _pooled_connection_states[connection] = state
            if not state.transaction.is_reusable:
                raise self.Database.OperationalError(f"{self.alias}: the pool has only retired connections")
        except BaseException as error:
            connection.close()
            connection._pool.putconn(connection)
            if is_last_try or not isinstance(error, self.Database.OperationalError):
                raise
            return None
        self.connection_state = state
        return connection

    def close_if_broken(self, include_retired: bool = False) -> None:
        """Closes a broken connection between transactions, so that the next use opens another.

        A connection that is only retired may hold a lock or a cursor, so it stays open until the request ends.

        Args:
            include_retired: Also close a retired connection, as at the end of a request.
        """
        if self.connection_state and self.connection is not None and not self.in_atomic_block:
            self.connection_state.handle_release(self.connection)
            transaction = self.connection_state.transaction
            if transaction.is_broken or (include_retired and not transaction.is_reusable):
                with contextlib.suppress(Error):
                    self.close()

    def close_if_health_check_failed(self) -> None:
        if self.autocommit:
            self.close_if_broken()
        super().close_if_health_check_failed()

    def close_if_unusable_or_obsolete(self) -> None:
        self.close_if_broken(include_retired=True)
        super().close_if_unusable_or_obsolete()

    def set_autocommit(self, autocommit: bool, *args: Any, **kwargs: Any) -> None:
        # `atomic` ends with this call. Reconnecting there would delay its error, or hide it behind another.
        if self.connection is not None or autocommit != self.settings_dict["AUTOCOMMIT"]:
            super().set_autocommit(autocommit, *args, **kwargs)

    def set_rollback(self, rollback: bool) -> None:
        super().set_rollback(rollback)
        self.is_rollback_requested = rollback

    def savepoint_rollback(self, sid: str) -> None:
        self.is_rollback_requested = False
        super().savepoint_rollback(sid)

    def rollback(self) -> None:
        self.is_rollback_requested = False
        super().rollback()

    def _close(self) -> None:
        if self.connection_state and self.connection is not None and getattr(self, "pool", None):
            self.connection_state.handle_release(self.connection)
        super()._close()  # type: ignore[misc]

    def _commit(self) -> None:
        state = self._get_connection_state()
        state.handle_commit(self.connection, TransactionManagementError)
        super()._commit()  # type: ignore[misc]
        # An error in an `on_commit` callback must not rerun the committed work.
        state.transaction.handle_commit_reply(rolled_back=False)

    def _get_connection_state(self) -> ConnectionState:
        return self.connection_state or ConnectionState.from_unverified_connection(self.pool_state)

    def make_cursor(self, cursor: Any) -> Any:
        return _observe_procedure_calls(super().make_cursor(cursor))

    def make_debug_cursor(self, cursor: Any) -> Any:
        return _observe_procedure_calls(super().make_debug_cursor(cursor))

    def _execute_statement(self, execute: Callable[..., Any], sql: Any, *args: Any) -> Any:
        text = sql.as_string(self.connection) if hasattr(sql, "as_string") else sql
        statement = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
        return self._send_statement(statement, execute, sql, *args)

    def _send_statement(self, statement: str, send: Callable[..., Any], *args: Any) -> Any:
        state = self._get_connection_state()
        state.handle_statement(statement, self.autocommit)
        result = send(*args)
        state.transaction.handle_statement_success()
        return result
