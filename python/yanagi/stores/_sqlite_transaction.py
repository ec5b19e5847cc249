"""A transaction on the caller's `sqlite3` connection."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from .._runtime.steps import Steps
from ._sql import Result, Statement

if TYPE_CHECKING:
    import sqlite3


class Transaction:
    asynchronous = False

    def __init__(self, connection: "sqlite3.Connection") -> None:
        self._connection = connection

    def execute_statement(self, statement: Statement) -> Steps[Result]:
        result: Result = yield execute_on_connection(self._connection, statement)
        return result


def execute_on_connection(connection: "sqlite3.Connection", statement: Statement) -> Result:
    cursor = connection.cursor()
    cursor.row_factory = None
    rows = cursor.execute(statement.render_sql(":{}"), statement.values).fetchall()
    return Result(cursor.rowcount, rows)


def enter_transaction(connection: "sqlite3.Connection") -> contextlib.AbstractContextManager[None]:
    return _run_in_savepoint(connection) if connection.in_transaction else _run_in_new_transaction(connection)


@contextlib.contextmanager
def _run_in_new_transaction(connection: "sqlite3.Connection") -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    try:
        yield
        if connection.in_transaction:
            connection.execute("COMMIT")
    except BaseException:
        if connection.in_transaction:
            connection.execute("ROLLBACK")
        raise


@contextlib.contextmanager
def _run_in_savepoint(connection: "sqlite3.Connection") -> Iterator[None]:
    connection.execute("SAVEPOINT yanagi")
    try:
        yield
    except BaseException:
        _end_savepoint(connection, ("ROLLBACK TO yanagi", "RELEASE yanagi"), connection.rollback)
        raise
    _end_savepoint(connection, ("RELEASE yanagi",), connection.commit)


def _end_savepoint(connection: "sqlite3.Connection", statements: tuple[str, ...], fallback: Callable[[], None]) -> None:
    """If the handler ended the enclosing transaction (as `with connection:` does), `fallback` ends the open one."""
    try:
        for statement in statements:
            connection.execute(statement)
    except connection.OperationalError as error:
        if "no such savepoint" not in str(error):
            raise
        fallback()
