"""Transactional mode, in which the record and the effect commit atomically."""

import asyncio
import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psycopg
import psycopg_pool
import pytest

from yanagi import Idempotency, MemoryStore
from yanagi.idempotency import InFlight, PayloadMismatch
from yanagi.stores import PostgresStore, SQLiteStore


@pytest.fixture(params=["sqlite", "postgres"])
def bank(request, tmp_path, name):
    with contextlib.ExitStack() as stack:

        def open_connection():
            if request.param == "sqlite":
                connection = sqlite3.connect(tmp_path / "db", timeout=60, check_same_thread=False)
            else:
                connection = psycopg.connect(request.getfixturevalue("postgres_url"))
            return stack.enter_context(contextlib.closing(connection))

        def execute_and_commit(statement):
            connection = open_connection()
            cursor = connection.execute(statement)
            rows = cursor.fetchall() if cursor.description else None
            connection.commit()
            return rows

        if request.param == "sqlite":
            store = SQLiteStore(tmp_path / "db")
        else:
            store_connection = open_connection()
            store_connection.autocommit = True
            store = PostgresStore(store_connection)
            store.create_table()
        execute_and_commit(f"CREATE TABLE {name} (amount integer)")
        once = Idempotency(name, store=store, cache=10)

        @once.protect(key=lambda db, order: order["id"], transaction=lambda db, order: db)
        def insert_payment(db, order):
            db.execute(f"INSERT INTO {name} VALUES ({order['amount']:d})")
            return 100 // order["amount"]

        def list_payments():
            return sorted(amount for (amount,) in execute_and_commit(f"SELECT amount FROM {name}"))

        yield SimpleNamespace(
            once=once,
            insert_payment=insert_payment,
            open_connection=open_connection,
            list_payments=list_payments,
            table=name,
        )


def test_effect_and_record_commit_atomically(bank):
    order = {"id": "a", "amount": 5}
    assert [bank.insert_payment(bank.open_connection(), order) for _ in range(2)] == [20, 20]
    assert bank.list_payments() == [5]
    assert bank.once.run("a", pytest.fail, payload=order) == 20
    with pytest.raises(PayloadMismatch):
        bank.insert_payment(bank.open_connection(), {"id": "a", "amount": 6})


def test_failure_rolls_back_effect_and_record(bank):
    db = bank.open_connection()
    with pytest.raises(ZeroDivisionError):
        bank.insert_payment(db, {"id": "a", "amount": 0})
    assert bank.list_payments() == bank.once.unknown() == []
    assert bank.insert_payment(db, {"id": "a", "amount": 4}) == 25


@pytest.mark.parametrize(("ending", "expected_payments"), [("commit", [1, 5]), ("rollback", [])])
def test_record_commits_or_rolls_back_with_enclosing_transaction(bank, ending, expected_payments):
    db = bank.open_connection()
    db.execute(f"INSERT INTO {bank.table} VALUES (1)")
    with pytest.raises(ZeroDivisionError):
        bank.insert_payment(db, {"id": "b", "amount": 0})
    bank.insert_payment(db, {"id": "a", "amount": 5})
    getattr(db, ending)()
    assert bank.list_payments() == expected_payments
    bank.insert_payment(db, {"id": "a", "amount": 5})
    assert bank.list_payments().count(5) == 1


def test_concurrent_duplicates_block_and_replay(bank):
    connections = [bank.open_connection() for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        for key in range(25):
            assert list(threads.map(bank.insert_payment, connections, [{"id": key, "amount": 2}] * 4)) == [50] * 4
    assert bank.list_payments() == [2] * 25


only_sqlite = pytest.mark.parametrize("bank", ["sqlite"], indirect=True)


@only_sqlite
def test_duplicate_in_open_transaction_blocks_and_replays(bank):
    first, second, write_started = bank.open_connection(), bank.open_connection(), threading.Event()
    order = {"id": "a", "amount": 5}
    for db in (first, second):
        db.execute("BEGIN")
    bank.insert_payment(first, order)
    second.set_trace_callback(lambda sql: sql.startswith(("INSERT", "DELETE")) and write_started.set())
    with ThreadPoolExecutor(1) as threads:
        duplicate = threads.submit(bank.insert_payment, second, order)
        assert write_started.wait(60)
        first.commit()
        assert duplicate.result() == 20
    assert bank.list_payments() == [5]


@only_sqlite
@pytest.mark.parametrize("joined", [False, True])
def test_record_completes_after_handler_rolls_back_and_commits(bank, joined):
    def run_handler():
        with contextlib.suppress(ZeroDivisionError), db:
            db.execute(f"INSERT INTO {bank.table} VALUES (1)")
            raise ZeroDivisionError
        with db:
            db.execute(f"INSERT INTO {bank.table} VALUES (2)")
        return "paid"

    db = bank.open_connection()
    if joined:
        db.execute("BEGIN")
    assert bank.once.run("k", run_handler, transaction=db) == bank.once.run("k", pytest.fail) == "paid"
    assert bank.list_payments() == [2]


@only_sqlite
def test_handler_error_propagates_after_it_rolls_back_enclosing_transaction(bank):
    def run_handler():
        db.rollback()
        db.execute(f"INSERT INTO {bank.table} VALUES (1)")
        raise ZeroDivisionError

    db = bank.open_connection()
    db.execute("BEGIN")
    with pytest.raises(ZeroDivisionError):
        bank.once.run("k", run_handler, transaction=db)
    assert (db.in_transaction, bank.list_payments()) == (False, [])


@only_sqlite
@pytest.mark.parametrize("joined", [False, True])
def test_key_stays_claimed_after_handler_commits_and_fails(bank, joined):
    def run_handler():
        with db:
            db.execute(f"INSERT INTO {bank.table} VALUES (1)")
        raise ZeroDivisionError

    db = bank.open_connection()
    if joined:
        db.execute("BEGIN")
    with pytest.raises(ZeroDivisionError):
        bank.once.run("k", run_handler, transaction=db)
    with pytest.raises(InFlight):
        bank.once.run("k", run_handler, transaction=db)
    assert bank.list_payments() == [1]


async def test_cancellation_rolls_back_effect_and_record(postgres_url, name):
    async with psycopg_pool.AsyncConnectionPool(postgres_url, min_size=1, open=False) as pool:
        once, written = Idempotency(name, store=PostgresStore(pool)), asyncio.Event()
        await once.store.create_table()

        async def create_table(sleep_seconds):
            async def run_handler():
                await db.execute(f"CREATE TABLE {name} ()")
                written.set()
                await asyncio.sleep(sleep_seconds)
                return "created"

            async with pool.connection() as db:
                return await once.arun("k", run_handler, transaction=db)

        first = asyncio.create_task(create_table(sleep_seconds=600))
        await written.wait()
        first.cancel()
        assert [await create_table(sleep_seconds=0), await create_table(sleep_seconds=0)] == ["created", "created"]


def test_incompatible_transaction_is_rejected(tmp_path):
    once = Idempotency("pay", store=SQLiteStore(tmp_path / "db"))
    with contextlib.closing(sqlite3.connect(tmp_path / "other")) as other, pytest.raises(ValueError, match="file"):
        once.run("k", pytest.fail, transaction=other)
    with pytest.raises(TypeError, match="not a NoneType"):
        once.protect(key=str, transaction=lambda order: None)(lambda order: pytest.fail())(1)
    with pytest.raises(TypeError, match="transaction requires a SQLiteStore"):
        Idempotency("pay", store=MemoryStore(1)).run("k", pytest.fail, transaction=object())
