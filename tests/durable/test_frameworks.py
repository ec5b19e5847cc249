"""The SQL stores and their transactions in SQLAlchemy and Django."""

import asyncio
import contextlib
import functools
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy
from frameworks import POSTGRES_KINDS, SQLITE_KINDS, Worker, call_store, open_client
from sqlalchemy import orm
from test_stores import fail_if_called

from yanagi import Idempotency
from yanagi.idempotency import StoreUnavailable
from yanagi.sqlalchemy import Failover
from yanagi.stores import PostgresStore, SQLiteStore

KINDS = POSTGRES_KINDS + SQLITE_KINDS
SQLALCHEMY_KINDS = [kind for kind in KINDS if "django" not in kind]


def use_kinds(*kinds):
    return pytest.mark.parametrize("open_bank", kinds, indirect=True)


@pytest.fixture(params=KINDS)
async def open_bank(request, tmp_path, name):
    is_sqlite = "sqlite" in request.param
    url = tmp_path / "db" if is_sqlite else request.getfixturevalue("postgres_url")

    async def create_bank(**options):
        client = await stack.enter_async_context(open_client(request.param, url, **options))
        store = (SQLiteStore if is_sqlite else PostgresStore)(client, table=f"100% :odd '{name}\"")
        stack.push_async_callback(call_store, store, "close")
        if not is_sqlite:
            await call_store(store, "create_table")
        once = Idempotency(name, store=store)

        def create_worker():
            stack.push_async_callback((worker := Worker(client)).aclose)
            return worker

        async def insert_payment(worker, key, amount):
            def run_handler():
                worker.execute_sql(f"INSERT INTO {name} VALUES ({amount})")
                return 100 // amount

            return await worker.run_in_transaction(once, key, run_handler)

        async def list_payments():
            return sorted(amount for (amount,) in await auditor.execute_and_commit(f"SELECT amount FROM {name}"))

        auditor = create_worker()
        await auditor.execute_and_commit(f"CREATE TABLE {name} (amount integer)")
        functions = {function.__name__: function for function in (create_worker, insert_payment, list_payments)}
        return SimpleNamespace(client=client, once=once, table=name, **functions)

    async with contextlib.AsyncExitStack() as stack:
        yield create_bank


@pytest.fixture
async def bank(open_bank):
    return await open_bank()


async def test_store_replays_and_resolves_records(bank):
    once = bank.once
    assert [await once.arun("k", handler) for handler in (lambda: b"\x00\xff", fail_if_called)] == [b"\x00\xff"] * 2
    with pytest.raises(ZeroDivisionError):
        await once.arun("failed", lambda: 1 / 0)
    [record] = await once.aunknown()
    assert await once.arelease(record)
    assert await once.arun("failed", lambda: "ran") == "ran"
    assert await call_store(once.store, "clean_up") == 0


async def test_effect_and_record_commit_or_roll_back_together(bank):
    worker = bank.create_worker()
    with pytest.raises(ZeroDivisionError):
        await bank.insert_payment(worker, "k", 0)
    assert await bank.list_payments() == await bank.once.aunknown() == []
    assert [await bank.insert_payment(worker, "k", 5) for _ in range(2)] == [20, 20]
    assert await bank.list_payments() == [5]
    assert await bank.once.arun("k", fail_if_called) == 20


async def test_record_follows_enclosing_transaction(bank):
    worker = bank.create_worker()
    with pytest.raises(KeyError):
        async with worker.begin():
            await bank.insert_payment(worker, "k", 4)
            raise KeyError
    assert await bank.list_payments() == []
    async with worker.begin():
        await worker.call(worker.execute_sql, f"INSERT INTO {bank.table} VALUES (1)")
        with pytest.raises(ZeroDivisionError):
            await bank.insert_payment(worker, "k", 0)
        assert await bank.insert_payment(worker, "k", 5) == 20
    assert await bank.list_payments() == [1, 5]


async def test_concurrent_duplicates_apply_effect_exactly_once(bank):
    workers = [bank.create_worker() for _ in range(3)]
    for key in range(5):
        assert await asyncio.gather(*(bank.insert_payment(worker, key, 2) for worker in workers)) == [50] * 3
    assert await bank.list_payments() == [2] * 5


@use_kinds(*POSTGRES_KINDS)
async def test_record_outside_transaction_survives_rollback_of_caller(bank):
    worker = bank.create_worker()
    with pytest.raises(KeyError):
        async with worker.begin():
            await worker.call(worker.execute_sql, "SELECT 1")
            run = functools.partial(bank.once.run, "k", lambda: "sent")
            await (bank.once.arun("k", lambda: "sent") if worker.asynchronous else worker.call(run))
            raise KeyError
    assert await bank.once.arun("k", fail_if_called) == "sent"


@use_kinds(*POSTGRES_KINDS)
async def test_serializable_duplicate_raises_retryable_error_then_replays(bank):
    first, second = bank.create_worker(), bank.create_worker()
    with pytest.raises(Exception, match="could not serialize access") as raised:
        async with second.begin():
            await second.call(second.execute_sql, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
            await second.call(second.execute_sql, "SELECT 1")
            await bank.insert_payment(first, "k", 5)
            await bank.insert_payment(second, "k", 5)
    cause = raised.value.__cause__
    assert not isinstance(raised.value, StoreUnavailable)
    assert (getattr(cause, "sqlstate", None) or cause.pgcode) == "40001"
    assert await bank.insert_payment(second, "k", 5) == 20
    assert await bank.list_payments() == [5]


@pytest.mark.parametrize(
    ("open_bank", "options"),
    [
        ("postgresql+psycopg", {"pool_size": 1, "max_overflow": 0}),
        ("postgresql+asyncpg", {"pool_size": 1, "max_overflow": 0}),
        # The fixture's own worker holds the other connection.
        ("django:postgresql", {"OPTIONS": {"pool": {"min_size": 2}}}),
    ],
    indirect=["open_bank"],
)
async def test_result_is_stored_while_handler_holds_every_pooled_connection(open_bank, options):
    bank = await open_bank(**options)
    worker = bank.create_worker()
    await bank.once.arun("k", lambda: worker.call(lambda: worker.execute_sql("SELECT 7")[0][0]))
    assert await bank.once.arun("k", fail_if_called) == 7


@use_kinds(*SQLALCHEMY_KINDS)
@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize("method", ["commit", "rollback"])
async def test_handler_that_ends_transaction_commits_nothing(bank, method, is_nested):
    worker = bank.create_worker()
    session, insert = worker.get_blocking_session(), f"INSERT INTO {bank.table} VALUES (1)"

    def run_handler():
        worker.execute_sql(insert)
        getattr(session, method)()
        worker.execute_sql(insert)

    if is_nested:
        await worker.call(worker.execute_sql, "SELECT 1")
    with pytest.raises(sqlalchemy.exc.InvalidRequestError, match=r"must not commit|closed transaction"):
        await worker.run_in_transaction(bank.once, "k", run_handler)
    await worker.call(session.rollback)
    assert await bank.insert_payment(worker, "k", 5) == 20
    assert await bank.list_payments() == [5]


@use_kinds(*SQLALCHEMY_KINDS)
async def test_autocommit_session_is_rejected(open_bank):
    bank = await open_bank(isolation_level="AUTOCOMMIT")
    with pytest.raises(ValueError, match="AUTOCOMMIT"):
        await bank.create_worker().run_in_transaction(bank.once, "k", fail_if_called)


@use_kinds("postgresql+psycopg", "sqlite+pysqlite")
async def test_protect_accepts_session_scoped_session_and_connection(bank):
    class Payment:
        def __init__(self, amount):
            self.amount = amount

    mapping, amount = orm.registry(), sqlalchemy.Column("amount", sqlalchemy.Integer, primary_key=True)
    mapping.map_imperatively(Payment, table := sqlalchemy.Table(bank.table, mapping.metadata, amount))

    @bank.once.protect(key=lambda db, amount: amount, transaction=lambda db, amount: db)
    def add_payment(db, amount):
        db.add(Payment(amount)) if hasattr(db, "add") else db.execute(table.insert().values(amount=amount))

    scoped = orm.scoped_session(orm.sessionmaker(bank.client))
    with orm.Session(bank.client) as session, bank.client.connect() as connection:
        for amount, db in list(enumerate([session, scoped, connection])) * 2:
            add_payment(db, amount)
    assert await bank.list_payments() == [0, 1, 2]


@use_kinds("postgresql+psycopg")
async def test_store_works_with_failover_engine(bank):
    failover = Failover(bank.client)
    bank.client.dispose()

    @failover.session(orm.sessionmaker(bank.client), idempotent=True)
    def add_payment(session):
        insert = sqlalchemy.text(f"INSERT INTO {bank.table} VALUES (5)")
        return bank.once.run("k", lambda: session.execute(insert).rowcount, transaction=session)

    assert [add_payment(), add_payment(), bank.once.run("k", fail_if_called)] == [1, 1, 1]
    assert await bank.list_payments() == [5]


def test_wrong_framework_object_is_rejected(tmp_path):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/db")
    with pytest.raises(ValueError, match="must be postgresql, not sqlite"):
        PostgresStore(engine)
    with pytest.raises(TypeError, match="engine, not a Session"):
        SQLiteStore(orm.Session(engine))
    with pytest.raises(ValueError, match="must name a file"):
        SQLiteStore(sqlalchemy.create_engine("sqlite://"))
    once = Idempotency("pay", store=SQLiteStore(tmp_path / "other"))
    with pytest.raises(TypeError, match="not a Engine"):
        once.run("k", fail_if_called, transaction=engine)
    with orm.Session(engine) as session, pytest.raises(ValueError, match="store's file"):
        once.run("k", fail_if_called, transaction=session)
    engine.dispose()


@pytest.mark.parametrize("backend", ["sqlite3", "postgresql"])
def test_django_project_passes_under_its_test_runner(backend, postgres_url, tmp_path):
    command = [sys.executable, Path(__file__).with_name("django_project.py"), backend, postgres_url]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert list(tmp_path.iterdir()) == []
