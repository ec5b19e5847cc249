import asyncio
import inspect
import socket

import psycopg
import pytest
import sqlalchemy
from frameworks import run_admin_sql
from kinds.process import wait_until
from sqlalchemy import event, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker
from sqlalchemy.util import await_only
from test_transactions import create_inserter, get_failure_ending

import yanagi.testing
from yanagi.sqlalchemy import AsyncFailover, Failover

INSERT = text("INSERT INTO writes VALUES (1)")


class Base(DeclarativeBase):
    pass


class Write(Base):
    __tablename__ = "writes"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture
def client_name():
    return "sqlalchemy-psycopg"


@pytest.fixture
async def engine(site):
    engine = create_async_engine(site.proxy.replace("://", "+asyncpg://"))
    yield engine
    await engine.dispose()


def test_session_is_rerun_when_final_flush_is_lost(site, client):
    @client.db.session(sessionmaker(expire_on_commit=False))
    def add_row(session, id):
        session.add(row := Write(id=id))
        return row

    site.proxy.send_command("drop-reply", "INSERT")
    assert (add_row(5).id, site.fetch_row_ids()) == (5, [5])
    assert list(inspect.signature(add_row).parameters) == ["id"]


def test_explicit_session_commit_prevents_rerun(site, client):
    @client.db.session(sessionmaker())
    def add_row(session):
        session.add(Write(id=1))
        session.commit()
        session.execute(text("SELECT 7"))

    site.proxy.send_command("drop-reply", "SELECT 7")
    assert (get_failure_ending(add_row).reason, site.fetch_row_ids()) == ("outcome_unknown", [1])


def test_changes_after_explicit_session_commit_are_committed(site, client):
    @client.db.session(sessionmaker())
    def add_row(session):
        session.add(Write(id=1))
        session.commit()
        session.add(Write(id=2))

    add_row()
    assert site.fetch_row_ids() == [1, 2]


def test_statements_on_session_connection_are_committed(site, client):
    client.db.session(sessionmaker())(lambda session: session.get_bind().execute(INSERT))()
    assert site.fetch_row_ids() == [1]


def test_nested_transaction_commit_prevents_outer_rerun(site, client):
    inner = client.db.transaction(lambda connection: connection.execute(INSERT))
    outer = client.db.transaction(lambda connection: (inner(), connection.execute(text("SELECT 7"))))
    site.proxy.send_command("drop-reply", "SELECT 7")
    assert (get_failure_ending(outer).reason, site.fetch_row_ids()) == ("outcome_unknown", [1])


def test_serialisation_failure_at_commit_is_rerun(site, client):
    runs = []

    @client.db.transaction(isolation_level="SERIALIZABLE")
    def run_work(connection):
        runs.append(connection.scalar(text("SELECT count(*) FROM writes")))
        connection.execute(INSERT)
        if len(runs) == 1:
            with psycopg.connect(site.old) as competitor:
                competitor.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
                competitor.execute("INSERT INTO writes SELECT 9 + count(*) FROM writes")

    run_work()
    assert (runs, site.fetch_row_ids()) == ([0, 1], [1, 9])


def test_role_is_verified_with_creator_or_later_listener_and_after_dispose(site):
    site.set_read_only()
    creator_engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(site.proxy))
    listener_engine = sqlalchemy.create_engine(site.proxy.replace("://postgres", "+psycopg://nobody"))
    for engine in (creator_engine, listener_engine):
        Failover(engine, yanagi.Policy(retry=False))
    event.listen(
        listener_engine, "do_connect", lambda dialect, record, args, keywords: keywords.update(user="postgres")
    )
    for engine in (creator_engine, listener_engine):
        engine.dispose()
        with pytest.raises(sqlalchemy.exc.OperationalError, match="not the writer"):
            engine.connect()


def test_unsupported_functions_and_engines_are_rejected(client):
    async def run_coroutine(connection): ...

    def run_generator(connection):
        yield

    for run_work in (run_coroutine, run_generator):
        with pytest.raises(TypeError, match=run_work.__name__):
            client.db.transaction(run_work)
    with pytest.raises(TypeError, match="coroutine"):
        client.db.transaction(lambda connection: run_coroutine(connection))()
    with pytest.raises(TypeError, match="sessionmaker"):
        client.db.session(run_generator)
    with pytest.raises(ValueError, match="AUTOCOMMIT"):
        client.db.transaction(isolation_level="AUTOCOMMIT")(print)()
    with pytest.raises(ValueError, match="already"):
        Failover(client.engine)
    with pytest.raises(TypeError, match="AsyncEngine"):
        AsyncFailover(client.engine)
    with pytest.raises(ValueError, match="sqlite"):
        Failover(sqlalchemy.create_engine("sqlite://"))


async def test_async_session_is_rerun(site, engine):
    @AsyncFailover(engine).session(async_sessionmaker())
    async def add_row(session):
        session.add(Write(id=1))

    site.proxy.send_command("drop-reply", "INSERT")
    await add_row()
    assert site.fetch_row_ids() == [1]


async def start_blocked_call(site, call, statement):
    """Starts `call`, and returns its task once the server is blocked in `statement`."""
    task = asyncio.create_task(call)
    blocked_query = f"SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND starts_with(query, '{statement}')"
    await asyncio.to_thread(wait_until, lambda: run_admin_sql(site.old, blocked_query))
    return task


@pytest.mark.parametrize("client_name", ["sqlalchemy-psycopg", "sqlalchemy-pymysql", "sqlalchemy-aiomysql"])
def test_autocommit_from_connect_args_is_observed(site, connect):
    client = connect(driver_options={"autocommit": True})
    site.proxy.send_command("drop-reply", "VALUES (1)")
    ending = get_failure_ending(yanagi.Policy().protect(on=Exception)(client.run_plain_transaction), create_inserter(1))
    assert (ending.reason, site.fetch_row_ids()) == ("outcome_unknown", [1])


def test_explicit_commit_after_caught_error_raises(site, client):
    @client.db.transaction
    def run_work(connection):
        connection.execute(INSERT)
        with pytest.raises(sqlalchemy.exc.DataError):
            connection.execute(text("SELECT 1 / 0"))
        connection.commit()

    with pytest.raises(sqlalchemy.exc.PendingRollbackError, match="was rolled back"):
        run_work()
    assert site.fetch_row_ids() == []


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg", "aiomysql"])
async def test_timed_out_statement_does_not_keep_running_beside_the_rerun(get_site, driver):
    server = get_site("mariadb" if driver == "aiomysql" else "postgres").old
    if driver == "aiomysql":
        statements = ["SELECT BENCHMARK(2000000000, SHA2('b', 512))", "SELECT 1"]
        running_query = "SELECT ID FROM information_schema.PROCESSLIST WHERE INFO LIKE 'SELECT BENCHMARK%%'"
    else:
        statements = ["SELECT pg_sleep(102)", "SELECT 1"]
        running_query = "SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND query = 'SELECT pg_sleep(102)'"
    clock, engine = yanagi.testing.VirtualClock(), create_async_engine(server.replace("://", f"+{driver}://"))

    @AsyncFailover(engine, yanagi.Policy(preset="database", clock=clock)).transaction
    async def run_work(connection):
        await connection.execute(text(statements.pop(0)))

    task = asyncio.create_task(run_work())
    await asyncio.to_thread(wait_until, lambda: run_admin_sql(server, running_query))
    clock.advance(30)
    await task
    await engine.dispose()
    wait_until(lambda: not run_admin_sql(server, running_query))
    assert statements == []


async def test_timed_out_attempt_is_rerun_and_cancelled_call_is_not(site, engine):
    clock = yanagi.testing.VirtualClock()

    @AsyncFailover(engine, yanagi.Policy(preset="database", clock=clock)).transaction
    async def run_work(connection, statements):
        await connection.execute(INSERT)
        await connection.execute(text(statements.pop(0)))

    task = await start_blocked_call(site, run_work(["SELECT pg_sleep(100)", "SELECT 1"]), "SELECT pg_sleep(100)")
    clock.advance(30)
    await task
    task = await start_blocked_call(site, run_work(["SELECT pg_sleep(101)", "SELECT 1"]), "SELECT pg_sleep(101)")
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (site.fetch_row_ids(), engine.pool.checkedout()) == ([1], 0)


async def test_timed_out_commit_is_unknown(site, engine):
    clock = yanagi.testing.VirtualClock()

    @AsyncFailover(engine, yanagi.Policy(preset="database", clock=clock)).transaction
    async def run_work(connection):
        for statement in (
            "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(100); END'",
            "CREATE TEMPORARY TABLE t (n int)",
            "CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()",
            "INSERT INTO t VALUES (1)",
        ):
            await connection.exec_driver_sql(statement)

    task = await start_blocked_call(site, run_work(), "COMMIT")
    clock.advance(30)
    with pytest.raises(TimeoutError) as raised:
        await task
    assert yanagi.ending(raised.value).reason == "outcome_unknown"


@pytest.mark.parametrize("client_name", ["sqlalchemy-pymysql", "sqlalchemy-aiomysql"])
@pytest.mark.parametrize("level", ["SERIALIZABLE", "REPEATABLE READ"])
def test_connection_lost_while_setting_or_resetting_isolation_level_is_replaced(site, client, level):
    site.proxy.send_command("drop-request", level)
    client.run_transaction(create_inserter(1), isolation_level="SERIALIZABLE")
    client.run_transaction(create_inserter(2))
    assert site.fetch_row_ids() == [1, 2]


def test_deadline_of_one_call_does_not_limit_later_connections(connect):
    client = connect()

    def get_connect_timeout():
        client.engine.dispose()
        with client.engine.connect() as connection:
            return connection.connection.driver_connection.info.get_parameters()["connect_timeout"]

    with yanagi.testing.virtual_clock(), yanagi.deadline("3s"):
        assert get_connect_timeout() == "3"
    assert get_connect_timeout() == "5"


async def test_asyncpg_connect_timeout_is_retried():
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        url = f"postgresql+asyncpg://app@127.0.0.1:{unresponsive_server.getsockname()[1]}"
        engine = create_async_engine(url, connect_args={"timeout": 0.01})
        AsyncFailover(engine, yanagi.Policy(preset="database", retry={"max_attempts": 2}))
        with pytest.raises(asyncio.TimeoutError) as raised:
            await engine.connect()
    assert yanagi.ending(raised.value).attempts == 2


async def test_driver_timeout_before_commit_is_rerun(site, engine):
    timeouts = [0.01, None]

    @AsyncFailover(engine).transaction
    async def run_work(connection):
        await connection.execute(INSERT)
        if timeout := timeouts.pop(0):
            # The same error as asyncpg's `command_timeout`, which would also apply to the other statements.
            driver_connection = (await connection.get_raw_connection()).driver_connection

            @event.listens_for(connection.sync_engine, "do_execute", once=True)
            def execute_with_timeout(*_):
                await_only(driver_connection.execute("SELECT pg_sleep(100)", timeout=timeout))

            await connection.execute(INSERT)

    await run_work()
    assert (timeouts, site.fetch_row_ids()) == ([], [1])
