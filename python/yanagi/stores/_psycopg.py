"""Access to PostgreSQL through psycopg 3."""

import inspect
from typing import Any

from .._runtime.steps import Steps
from ._sql import Result, StaleConnection, Statement, is_read_only_error

_IN_TRANSACTION = ("INTRANS", "INERROR")
# The session settings that decide which table a name refers to.
_READ_SETTINGS = "SELECT current_setting('role'), current_setting('search_path')"
_WRITE_SETTINGS = "SELECT set_config('role', {role}, false), set_config('search_path', {search_path}, false)"


class Transaction:
    def __init__(self, connection: Any) -> None:
        self.asynchronous = inspect.iscoroutinefunction(connection.execute)
        self._connection = connection

    def execute_statement(self, statement: Statement) -> Steps[Result]:
        return _execute_on_connection(self._connection, statement)


class Pool:
    def __init__(self, pool: Any) -> None:
        self.asynchronous = inspect.iscoroutinefunction(pool.getconn)
        self._pool = pool

    def execute_statement(self, statement: Statement) -> Steps[Result]:
        connection = yield self._pool.getconn()
        autocommit = connection.autocommit
        try:
            # This needs no round trip, and saves a BEGIN and a COMMIT.
            yield connection.set_autocommit(True)
            return (yield from _execute_on_connection(connection, statement))
        except Exception as error:
            if not (connection.broken or is_read_only_error(error)):
                raise
            # The pool replaces a closed connection. With `close_returns`, `close()` would return it still open.
            connection.pgconn.finish()
            raise StaleConnection(error, self._pool.max_size) from None
        finally:
            try:
                if connection.info.transaction_status.name == "IDLE":
                    yield connection.set_autocommit(autocommit)
            finally:
                yield self._pool.putconn(connection)

    def close_connections(self) -> Steps[None]:
        yield from ()


class SingleConnection:
    """The user's autocommit connection, replaced by an equivalent one when it is broken or read-only."""

    def __init__(self, connection: Any) -> None:
        self.asynchronous = inspect.iscoroutinefunction(connection.execute)
        self._user_connection = self._connection = connection
        self._stale_connection: Any = None
        self._parameters: dict[str, str] = {}
        self._settings: dict[str, object] = {}

    def execute_statement(self, statement: Statement) -> Steps[Result]:
        if self._connection is self._stale_connection:
            yield from self._replace_connection(self._connection)
        connection = self._connection
        status = connection.info.transaction_status.name
        if not connection.autocommit or status in _IN_TRANSACTION:
            # A rollback would undo the claim, and the handler would run again.
            raise ValueError(f"client must be in autocommit mode with no open transaction; its status is {status}")
        if not self._settings:
            yield from self._save_session(connection)
        try:
            return (yield from _execute_on_connection(connection, statement))
        except Exception as error:
            if connection is self._connection:
                if not (connection.broken or is_read_only_error(error)):
                    raise
                self._stale_connection = connection
            raise StaleConnection(error, pool_size=1) from None

    def close_connections(self) -> Steps[None]:
        if self._connection is not self._user_connection:
            self._stale_connection = self._connection
            yield self._connection.close()

    def _save_session(self, connection: Any) -> Steps[None]:
        _, [(role, search_path)] = yield from _execute_on_connection(connection, Statement(_READ_SETTINGS, {}, {}))
        parameters = {**connection.info.get_parameters(), "password": connection.info.password}
        if "host" in parameters:
            # psycopg adds the address that it resolved, but the name may move to another server.
            parameters.pop("hostaddr", None)
        self._parameters, self._settings = parameters, {"role": role, "search_path": search_path}

    def _replace_connection(self, stale_connection: Any) -> Steps[None]:
        connection = yield type(stale_connection).connect(autocommit=True, **self._parameters)
        try:
            yield from _execute_on_connection(connection, Statement(_WRITE_SETTINGS, {}, self._settings))
        except BaseException:
            connection.pgconn.finish()
            raise
        if self._connection is stale_connection:
            # Another thread may still be using the stale one, which closes when it is garbage collected.
            self._connection = connection
        else:
            yield connection.close()


def _execute_on_connection(connection: Any, statement: Statement) -> Steps[Result]:
    import psycopg

    # The connection's `cursor_factory` may use a different placeholder syntax.
    cursor_class: Any = psycopg.AsyncCursor if isinstance(connection, psycopg.AsyncConnection) else psycopg.Cursor
    cursor = cursor_class(connection, row_factory=lambda _: tuple)
    # Preparing would cost a round trip, and some connection poolers do not support it.
    yield cursor.execute(statement.render_pyformat(), statement.values, prepare=False)
    return Result(cursor.rowcount, (yield cursor.fetchall()) if cursor.description else [])
