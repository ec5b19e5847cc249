"""The interface between the SQL stores and each database library."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from .._runtime.steps import Steps
from ._clock import ServerClockStore

_READ_ONLY_TRANSACTION = "25006"


class Statement(NamedTuple):
    template: str
    """SQL with a `{field}` for each member of `fragments` and of `values`."""
    fragments: Mapping[str, str]
    """Quoted identifiers and literals."""
    values: dict[str, object]

    def render_sql(self, placeholder: str, special_character: str = "", escape: str = "") -> str:
        """`placeholder` formats a parameter's name, and `escape` replaces `special_character` in fragments."""
        fragments = {name: text.replace(special_character, escape) for name, text in self.fragments.items()}
        return self.template.format(**fragments, **{name: placeholder.format(name) for name in self.values})

    def render_pyformat(self) -> str:
        return self.render_sql("%({})s", "%", "%%")


class Result(NamedTuple):
    row_count: int
    rows: list[Any]


class Database(Protocol):
    """Either the store's own connections, which commit each statement, or the caller's transaction."""

    asynchronous: bool

    def execute_statement(self, statement: Statement) -> Steps[Result]: ...


class StaleConnection(Exception):
    """The connection was broken or read-only, and has been discarded. Another one may succeed."""

    def __init__(self, error: Exception, pool_size: int) -> None:
        self.error = error
        self.pool_size = pool_size


class SQLStore(ServerClockStore):
    _current_time_sql: str
    _joins_transaction = False

    def __init__(self, database: Database, fragments: Mapping[str, str]) -> None:
        super().__init__()
        self.asynchronous = database.asynchronous
        self._database = database
        self._fragments = {**fragments, "now": self._current_time_sql}

    def _bind_to_transaction(self, database: Database) -> Any:
        bound_store = copy.copy(self)
        bound_store._database, bound_store._joins_transaction = database, True
        bound_store.asynchronous = database.asynchronous
        return bound_store

    def _execute_template(self, template: str, **values: object) -> Steps[Result]:
        """Each statement may be applied twice, so it is resent until the pool has no stale connection."""
        resend_count = 0
        while True:
            try:
                return (yield from self._database.execute_statement(Statement(template, self._fragments, values)))
            except StaleConnection as stale:
                error, pool_size = stale.error, stale.pool_size
            if resend_count >= pool_size:
                raise error
            resend_count += 1

    def _read_server_time(self) -> Steps[int]:
        return int((yield from self._execute_template("SELECT {now}")).rows[0][0])


def quote_identifier(name: str) -> str:
    if not name or "\0" in name:
        raise ValueError(f"table and schema names must be non-empty and contain no NUL, got {name!r}")
    return '"' + name.replace('"', '""') + '"'


def get_sqlstate(error: BaseException) -> str | None:
    """SQLAlchemy and Django raise their own errors from the driver's."""
    for candidate in (error, error.__cause__):
        if sqlstate := getattr(candidate, "sqlstate", None) or getattr(candidate, "pgcode", None):
            return str(sqlstate)
    return None


def is_read_only_error(error: BaseException) -> bool:
    return get_sqlstate(error) == _READ_ONLY_TRANSACTION
