"""SQLite's query plans and journal modes."""

import contextlib
import sqlite3

import pytest
import sqlalchemy

from yanagi import Idempotency
from yanagi.stores import SQLiteStore

RESULT = b"x" * 300_000


@pytest.fixture
def on_connect(monkeypatch):
    """A list of functions that are called with each new connection."""
    callbacks, connect = [], sqlite3.connect

    def connect_and_notify(*arguments, **options):
        connection = connect(*arguments, **options)
        for callback in callbacks:
            callback(connection)
        return connection

    monkeypatch.setattr(sqlite3, "connect", connect_and_notify)
    return callbacks


def execute_statement(path, statement, *parameters):
    with contextlib.closing(sqlite3.connect(path, timeout=0)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


def test_unknown_takes_linear_number_of_vm_steps(tmp_path, on_connect):
    steps = []
    on_connect.append(lambda connection: connection.set_progress_handler(lambda: steps.append(1), 100))

    def count_steps(record_count):
        path = tmp_path / f"{record_count}.db"
        with contextlib.closing(SQLiteStore(path)) as store:
            once = Idempotency("charge", store=store)
            with pytest.raises(ZeroDivisionError):
                once.run("k", lambda: 1 / 0)
            numbers = "WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)"
            copy = "INSERT INTO yanagi_records SELECT randomblob(32), value, NULL FROM yanagi_records, numbers"
            execute_statement(path, f"{numbers} {copy}", record_count)
            steps.clear()
            assert len(once.unknown()) == record_count
            return len(steps)

    assert count_steps(20_000) < 11 * count_steps(2_000)


@pytest.mark.parametrize(("version", "expected_mode"), [((3, 51, 2), "delete"), ((3, 51, 3), "wal")])
def test_file_with_other_tables_enters_wal_mode_only_without_wal_reset_bug(
    tmp_path, monkeypatch, version, expected_mode
):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    execute_statement(tmp_path / "db", "CREATE TABLE orders (id)")
    with contextlib.closing(SQLiteStore(tmp_path / "db")) as store:
        Idempotency("charge", store=store).run("k", lambda: 1)
        assert execute_statement(tmp_path / "db", "PRAGMA journal_mode") == [(expected_mode,)]


def test_journal_mode_of_engine_is_unchanged(tmp_path):
    SQLiteStore(sqlalchemy.create_engine(f"sqlite:///{tmp_path}/db"))
    assert execute_statement(tmp_path / "db", "PRAGMA journal_mode") == [("delete",)]


@pytest.mark.parametrize("in_transaction", [False, True])
def test_wal_is_checkpointed_only_under_write_lock(tmp_path, monkeypatch, on_connect, in_transaction):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 2))
    path, lock_states = tmp_path / "db", []

    def record_lock_state(statement):
        if "wal_checkpoint" in statement:
            try:
                execute_statement(path, "BEGIN IMMEDIATE")
                lock_states.append("unlocked")
            except sqlite3.OperationalError as error:
                lock_states.append(str(error))

    on_connect.append(lambda connection: connection.set_trace_callback(record_lock_state))
    with contextlib.closing(SQLiteStore(path)) as store, contextlib.closing(sqlite3.connect(path)) as db:
        once = Idempotency("charge", store=store)
        for key in range(45):
            size, checkpoint_count = path.stat().st_size, len(lock_states)
            once.run(key, lambda: RESULT, transaction=db if in_transaction else None)
            # Only a checkpoint writes to the database file.
            assert path.stat().st_size == size or len(lock_states) > checkpoint_count
            assert (tmp_path / "db-wal").stat().st_size < 5 << 20
        assert lock_states == ["database is locked"] * 3
        assert all(once.run(key, pytest.fail) == RESULT for key in range(45))
    assert execute_statement(path, "PRAGMA journal_mode") == [("wal",)]
    assert execute_statement(path, "PRAGMA integrity_check") == [("ok",)]
