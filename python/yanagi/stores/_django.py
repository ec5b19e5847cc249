"""Access to a database through Django."""

import contextlib
import queue
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction

from .._runtime.forks import ProcessLocal
from .._runtime.steps import Steps
from ._sql import Result, StaleConnection, Statement, is_read_only_error

_POOL_SIZE = 8


def get_alias(database: Any, vendor: str) -> str:
    if not hasattr(database, "settings_dict"):
        raise TypeError(f"expected a Django database, such as django.db.connection, not a {type(database).__name__}")
    if database.vendor != vendor:
        raise ValueError(f"DATABASES[{database.alias!r}] must be a {vendor} database, not {database.vendor}")
    return str(database.alias)


def get_database_name(alias: str) -> str:
    """Django's test runner changes the name, possibly after a store was created."""
    return str(connections.settings[alias]["NAME"])


class Pool:
    """Connections with the database's settings. The thread's own connection may be in a transaction."""

    asynchronous = False

    def __init__(self, database: Any) -> None:
        self._alias = get_alias(database, "postgresql")
        self._slots = ProcessLocal(_create_slots)

    def execute_statement(self, statement: Statement) -> Steps[Result]:
        slots = self._slots.get()
        database = slots.get()
        try:
            if database is not None and database.settings_dict["NAME"] != get_database_name(self._alias):
                _close_database(database)
                database = None
            database = database or self._create_database()
            result: Result = yield _execute_in_autocommit(database, statement)
            return result
        finally:
            slots.put(database)

    def close_connections(self) -> Steps[None]:
        slots = self._slots.get()
        for database in [slots.get() for _ in range(_POOL_SIZE)]:
            if database is not None:
                _close_database(database)
            slots.put(None)
        yield from ()

    def _create_database(self) -> Any:
        database = connections.create_connection(self._alias)
        settings = {**database.settings_dict, "AUTOCOMMIT": True, "OPTIONS": dict(database.settings_dict["OPTIONS"])}
        # Running handlers may hold every connection of Django's pool.
        if settings["OPTIONS"].pop("pool", None):
            settings["CONN_MAX_AGE"] = None
        database.settings_dict = settings
        database.inc_thread_sharing()
        return database


def _create_slots() -> "queue.LifoQueue[Any]":
    slots: queue.LifoQueue[Any] = queue.LifoQueue()
    for _ in range(_POOL_SIZE):
        slots.put(None)
    return slots


def _execute_in_autocommit(database: Any, statement: Statement) -> Result:
    database.ensure_connection()
    try:
        return _execute_on_database(database, statement)
    except Error as error:
        if not is_read_only_error(error) and database.is_usable():
            raise
        _close_database(database)
        raise StaleConnection(error, _POOL_SIZE) from None
    finally:
        database.close_if_unusable_or_obsolete()


def _close_database(database: Any) -> None:
    with contextlib.suppress(Error):
        database.close()


class Transaction:
    """An `atomic` block that has not been entered, or a new one on a database."""

    asynchronous = False

    def __init__(self, handle: Any, vendor: str) -> None:
        is_block = isinstance(handle, transaction.Atomic)
        self._alias = get_alias(connections[handle.using or DEFAULT_DB_ALIAS] if is_block else handle, vendor)
        self._block = handle if is_block else transaction.atomic(self._alias)

    def execute_statement(self, statement: Statement) -> Steps[Result]:
        result: Result = yield _execute_on_database(connections[self._alias], statement)
        return result

    def __enter__(self) -> None:
        self._block.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._block.__exit__(*error)


def _execute_on_database(database: Any, statement: Statement) -> Result:
    with database.cursor() as cursor:
        cursor.execute(statement.render_pyformat(), statement.values)
        return Result(cursor.rowcount, cursor.fetchall() if cursor.description else [])
