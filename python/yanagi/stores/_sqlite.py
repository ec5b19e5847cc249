import functools
import os
from collections.abc import Callable
from typing import Any

from .._runtime.steps import Steps, wrap_steps
from ._frameworks import create_framework_transaction, is_from_package
from ._sql import SQLStore, quote_identifier
from ._sqlite_file import SQLiteFile
from ._sqlite_journal import configure_caller_connection
from ._sqlite_transaction import Transaction, enter_transaction
from ._store import PAGE_SIZE, Store

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS {table} (key BLOB PRIMARY KEY, value BLOB NOT NULL, expires_at BIGINT)",
    "CREATE INDEX IF NOT EXISTS {index} ON {table} (expires_at)",
)
_READ = "SELECT value FROM {table} WHERE key = {key}"
_INSERT = "INSERT OR IGNORE INTO {table} VALUES ({key}, {new}, {expires})"
_UPDATE = "UPDATE {table} SET value = {new}, expires_at = {expires} WHERE key = {key} AND value = {expected}"
_DELETE = "DELETE FROM {table} WHERE key = {key} AND value = {expected}"
_DELETE_EXPIRED = (
    "DELETE FROM {table} WHERE key IN (SELECT key FROM {table} WHERE expires_at <= {now} AND key <> {key} LIMIT {size})"
)
# The index on expires_at is ordered by rowid within NULL, so a page needs no sort.
_SELECT_UNFINISHED = (
    "SELECT rowid, key, value FROM {table} WHERE expires_at IS NULL AND rowid > {after} ORDER BY rowid LIMIT {size}"
)


class SQLiteStore(SQLStore):
    """Records in an SQLite file, which threads and processes may share. It is always blocking.

    Args:
        path: A file on a local disk, which is created if it does not exist. It may also be a SQLAlchemy engine or a
            Django database, whose file is used.
        table: The name of the table, which is created if it does not exist.

    Raises:
        ValueError: `table` is empty or contains NUL.
    """

    _current_time_sql = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"
    _needs_write_lock = False

    def __init__(self, path: Any, *, table: str = "yanagi_records") -> None:
        fragments = {"table": quote_identifier(table), "index": quote_identifier(f"{table}_expires_at")}
        self._get_path = _create_path_getter(path)
        schema = [template.format(**fragments) for template in _SCHEMA]
        self._file = SQLiteFile(self._get_path, schema, not isinstance(path, str | os.PathLike))
        super().__init__(self._file, fragments)
        # Django's test runner may still select another file.
        if not is_from_package(path, "django"):
            self._file.connect()
            # A server may fork its workers next.
            self._file.close()

    @wrap_steps
    def swap(self, key: bytes, expected: bytes | None, new: bytes | None, expires: int | None, /) -> Steps[Any]:
        if self._needs_write_lock:
            yield from self._acquire_write_lock()
        write = _INSERT if expected is None else _DELETE if new is None else _UPDATE
        while True:
            # Read first, so that duplicates do not contend for the database's write lock.
            _, rows = yield from self._execute_template(_READ, key=key)
            found = rows[0][0] if rows else None
            if found != expected or found is new is None:
                return found
            if expires is not None:
                # Each write with an expiry deletes two expired rows, which bounds the table's size.
                yield from self._execute_template(_DELETE_EXPIRED, key=key, size=2)
            result = yield from self._execute_template(write, key=key, expected=expected, new=new, expires=expires)
            if result.row_count:
                return expected

    @wrap_steps
    def unfinished(self, cursor: Any, /) -> Steps[Any]:
        _, rows = yield from self._execute_template(_SELECT_UNFINISHED, after=cursor or 0, size=PAGE_SIZE)
        return [(key, value) for _, key, value in rows], rows[-1][0] if len(rows) == PAGE_SIZE else None

    @wrap_steps
    def clean_up(self) -> Steps[int]:
        """Deletes every expired record. Writes also delete them, two at a time.

        Returns:
            The number of rows deleted.
        """
        return (yield from self._execute_template(_DELETE_EXPIRED, key=b"", size=-1)).row_count

    def close(self) -> None:
        """Closes the connection. The next operation reopens it."""
        self._file.close()

    def join_transaction(self, connection: Any) -> tuple[Store, Any]:
        import sqlite3

        if isinstance(connection, sqlite3.Connection):
            configure_caller_connection(connection, self._get_path())
            database, context = Transaction(connection), enter_transaction(connection)
        elif (database := create_framework_transaction(connection, "sqlite")) is not None:
            context = database
        else:
            raise TypeError(
                "transaction must be an sqlite3.Connection, a SQLAlchemy session or connection, "
                f"or a Django atomic block, not a {type(connection).__name__}"
            )
        bound_store = self._bind_to_transaction(database)
        bound_store._needs_write_lock = True
        return bound_store, context

    def _acquire_write_lock(self) -> Steps[None]:
        """SQLite waits for the write lock only if a transaction requests it before its first read."""
        path = (yield from self._execute_template("PRAGMA database_list")).rows[0][2]
        own_path = self._get_path()
        if path != own_path and not (path and os.path.exists(own_path) and os.path.samefile(path, own_path)):
            raise ValueError(f"transaction must be a connection to the store's file {own_path!r}, not {path!r}")
        try:
            yield from self._execute_template("DELETE FROM {table} WHERE 0")
        except Exception as error:
            if "no such table" not in str(error):
                raise
            for template in _SCHEMA:
                yield from self._execute_template(template)
        self._needs_write_lock = False


def _create_path_getter(source: Any) -> Callable[[], str]:
    """The getter returns "" for a database in memory, as SQLite does. Django's tests use one by default."""
    if is_from_package(source, "django"):
        from ._django import get_alias, get_database_name

        alias, resolve_name = get_alias(source, "sqlite"), functools.cache(_resolve_database_name)
        return lambda: resolve_name(get_database_name(alias))
    if is_from_package(source, "sqlalchemy"):
        from ._sqlalchemy import get_blocking_engine

        engine = get_blocking_engine(source, "sqlite")
        path = _resolve_database_name(engine.dialect.create_connect_args(engine.url)[0][0])
    else:
        path = "" if os.fspath(source) in ("", ":memory:") else os.path.realpath(os.path.expanduser(source))
    return lambda: path


def _resolve_database_name(name: str) -> str:
    if name.startswith("file:"):
        from urllib.parse import urlsplit
        from urllib.request import url2pathname

        uri = urlsplit(name)
        name = "" if "mode=memory" in uri.query else url2pathname(uri.path)
    return "" if name in ("", ":memory:") else os.path.realpath(name)
