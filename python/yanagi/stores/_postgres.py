from typing import Any

from .._runtime.steps import Steps, wrap_steps
from ._frameworks import create_framework_transaction, is_from_package
from ._psycopg import Pool, SingleConnection, Transaction
from ._sql import SQLStore, get_sqlstate, quote_identifier
from ._store import PAGE_SIZE, Store

# The advisory lock prevents two sessions from creating the table concurrently. CREATE INDEX locks the table even
# if the index exists: it would wait for each open transaction, and every claim would wait for it.
_CREATE = """BEGIN
PERFORM pg_advisory_xact_lock(hashtext('yanagi'));
IF to_regclass({table_literal}) IS NULL THEN
  CREATE TABLE IF NOT EXISTS {table} (key bytea PRIMARY KEY, value bytea NOT NULL, expires_at bigint);
END IF;
IF to_regclass({index_literal}) IS NULL THEN
  CREATE INDEX IF NOT EXISTS {index} ON {table} (expires_at);
END IF;
END"""
_INSERT = "INSERT INTO {table} VALUES ({key}, {new}, {expires}) ON CONFLICT (key) DO NOTHING"
_UPDATE = "UPDATE {table} SET value = {new}, expires_at = {expires} WHERE key = {key} AND value = {expected}"
_DELETE = "DELETE FROM {table} WHERE key = {key} AND value = {expected}"
_READ = "SELECT value FROM {table} WHERE key = {key}"
_SWAP = """
WITH swapped AS ({write} RETURNING 1){purge}
SELECT EXISTS (SELECT FROM swapped), ({read} AND NOT EXISTS (SELECT FROM swapped))
"""
# Each write with an expiry deletes two expired rows, which bounds the table's size. This is skipped above READ
# COMMITTED, where two transactions that select the same rows would cause serialization failures.
_PURGE = """, purged AS (DELETE FROM {table} WHERE key IN (
  SELECT key FROM {table} WHERE expires_at <= {now} AND key <> {key}
    AND current_setting('transaction_isolation') = 'read committed'
  ORDER BY expires_at LIMIT 2 FOR UPDATE SKIP LOCKED))"""
_SELECT_UNFINISHED = (
    "SELECT key, value FROM {table} WHERE expires_at IS NULL AND key > {after} ORDER BY key LIMIT {size}"
)
_DELETE_EXPIRED = "DELETE FROM {table} WHERE expires_at <= {now}"
_SERIALIZATION_FAILURE = "40001"


class PostgresStore(SQLStore):
    """Records in a PostgreSQL table. Call `create_table` once before using it.

    Args:
        client: A SQLAlchemy engine, a Django database such as `django.db.connection`, a pool of psycopg 3.2 or later,
            or a psycopg connection in autocommit mode that only the store uses. With an async one, await the store's
            methods.
        table: The table's name.
        schema: The table's schema. The default is the connection's search path.

    Raises:
        TypeError: `client` has another type.
        ValueError: `table` or `schema` is empty or contains NUL.
    """

    _current_time_sql = "CAST(floor(extract(epoch FROM statement_timestamp()) * 1000) AS bigint)"

    def __init__(self, client: Any, *, table: str = "yanagi_records", schema: str | None = None) -> None:
        prefix = "" if schema is None else f"{quote_identifier(schema)}."
        qualified_table, index = prefix + quote_identifier(table), quote_identifier(f"{table}_expires_at")
        create_block = _CREATE.format(
            table=qualified_table,
            table_literal=_quote_literal(qualified_table),
            index=index,
            index_literal=_quote_literal(prefix + index),
        )
        self._pool = _create_pool(client)
        super().__init__(self._pool, {"table": qualified_table, "create_block": _quote_literal(create_block)})

    @wrap_steps
    def create_table(self) -> Steps[None]:
        """Creates the table and its index. If they exist, it takes no lock on them."""
        yield from self._execute_template("DO {create_block}")

    @wrap_steps
    def clean_up(self) -> Steps[int]:
        """Deletes every expired record. Writes also delete them, two at a time.

        Returns:
            The number of rows deleted.
        """
        return (yield from self._execute_template(_DELETE_EXPIRED)).row_count

    @wrap_steps
    def close(self) -> Steps[None]:
        """Closes the connections that the store opened, but not `client`. The next operation reopens one."""
        yield from self._pool.close_connections()

    @wrap_steps
    def swap(self, key: bytes, expected: bytes | None, new: bytes | None, expires: int | None, /) -> Steps[Any]:
        if expected is None and new is None:
            _, rows = yield from self._execute_template(_READ, key=key)
            return bytes(rows[0][0]) if rows else None
        write = _INSERT if expected is None else _DELETE if new is None else _UPDATE
        template = _SWAP.format(write=write, purge="" if expires is None else _PURGE, read=_READ)
        while True:
            try:
                _, [(swapped, found)] = yield from self._execute_template(
                    template, key=key, expected=expected, new=new, expires=expires
                )
            except Exception as error:
                # Above READ COMMITTED, a concurrent write is reported as a serialization failure.
                if self._joins_transaction or get_sqlstate(error) != _SERIALIZATION_FAILURE:
                    raise
                continue
            # psycopg2 returns a memoryview.
            found = None if found is None else bytes(found)
            # The write waits for a concurrent commit, but the SELECT still reads the earlier snapshot.
            if swapped or found != expected:
                return expected if swapped else found

    @wrap_steps
    def unfinished(self, cursor: Any, /) -> Steps[Any]:
        _, rows = yield from self._execute_template(_SELECT_UNFINISHED, after=cursor or b"", size=PAGE_SIZE)
        page = [(bytes(key), bytes(value)) for key, value in rows]
        return page, page[-1][0] if len(page) == PAGE_SIZE else None

    def join_transaction(self, connection: Any) -> tuple[Store, Any]:
        if transaction := create_framework_transaction(connection, "postgresql"):
            return self._bind_to_transaction(transaction), transaction
        if not hasattr(connection, "transaction"):
            raise TypeError(
                "transaction must be a psycopg 3 connection, a SQLAlchemy session or connection, "
                f"or a Django atomic block, not a {type(connection).__name__}"
            )
        return self._bind_to_transaction(Transaction(connection)), connection.transaction()


def _create_pool(client: Any) -> Any:
    if is_from_package(client, "sqlalchemy"):
        from ._sqlalchemy import Pool as SQLAlchemyPool

        return SQLAlchemyPool(client)
    if is_from_package(client, "django"):
        from ._django import Pool as DjangoPool

        return DjangoPool(client)
    if hasattr(client, "getconn") and hasattr(client, "connection"):
        return Pool(client)
    if hasattr(client, "transaction"):
        return SingleConnection(client)
    raise TypeError(
        "client must be a psycopg 3 pool or connection, a SQLAlchemy engine or a Django database, "
        f"not a {type(client).__name__}"
    )


def _quote_literal(text: str) -> str:
    # An E string does not depend on `standard_conforming_strings`.
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
