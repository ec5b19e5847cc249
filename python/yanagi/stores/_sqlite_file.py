"""A store's own connection to an SQLite file."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from .._runtime.steps import Steps
from ._sql import Result, Statement
from ._sqlite_journal import checkpoint_if_needed, configure_own_connection
from ._sqlite_transaction import execute_on_connection

if TYPE_CHECKING:
    import sqlite3

_BUSY_TIMEOUT_SECONDS = 20


class SQLiteFile:
    asynchronous = False

    def __init__(self, get_path: Callable[[], str], schema: Sequence[str], belongs_to_application: bool) -> None:
        self._get_path = get_path
        self._schema = schema
        self._belongs_to_application = belongs_to_application
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._path, self._pid = "", 0
        with _files_lock:
            _files.add(self)

    def execute_statement(self, statement: Statement) -> Steps[Result]:
        with self._lock:
            connection = self.connect()
            if not statement.template.startswith("SELECT"):
                checkpoint_if_needed(self._path)
            result = execute_on_connection(connection, statement)
        yield from ()
        return result

    def connect(self) -> "sqlite3.Connection":
        """Returns the connection. If necessary it opens the file and creates the table."""
        with self._lock:
            path, pid = self._get_path(), os.getpid()
            # uWSGI forks without calling the hooks below.
            if self._connection is None or (path, pid) != (self._path, self._pid):
                self.close()
                self._connection = _open_connection(path, self._schema, self._belongs_to_application)
                self._path, self._pid = path, pid
            return self._connection

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None


def _open_connection(path: str, schema: Sequence[str], belongs_to_application: bool) -> "sqlite3.Connection":
    import sqlite3

    if not path:
        raise ValueError("path must name a file, not a database in memory; for records in memory, use MemoryStore")
    try:
        connection = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
    except sqlite3.OperationalError as error:
        raise sqlite3.OperationalError(f"{error}: {path}") from None
    deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
    while True:
        try:
            configure_own_connection(connection, belongs_to_application)
            for statement in schema:
                connection.execute(statement)
            return connection
        except sqlite3.Error as error:
            # Changing the journal mode can fail with SQLITE_BUSY regardless of the busy timeout.
            if "locked" not in str(error) or time.monotonic() > deadline:
                connection.close()
                raise
            time.sleep(0.01)


# A connection that is inherited across a fork can corrupt the database, so all are closed before a fork.
_files: "weakref.WeakSet[SQLiteFile]" = weakref.WeakSet()
_files_lock = threading.Lock()
_locked_files: list[SQLiteFile] = []


def _lock_and_close_files() -> None:
    _files_lock.acquire()
    _locked_files.extend(_files)
    for file in _locked_files:
        file._lock.acquire()
        file.close()


def _unlock_files() -> None:
    while _locked_files:
        _locked_files.pop()._lock.release()
    _files_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock_and_close_files, after_in_parent=_unlock_files, after_in_child=_unlock_files)
