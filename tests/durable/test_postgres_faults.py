"""A PostgreSQL server that restarts or is demoted, and concurrent transactions."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from conftest import open_postgres_client
from frameworks import POSTGRES_KINDS, call_store, open_client
from kinds.process import wait_until
from run import start_server
from test_stores import fail_if_called

from yanagi import Idempotency
from yanagi.stores import PostgresStore

PSYCOPG_KINDS = ["pool", "connection", "async-pool", "async-connection"]


@contextlib.asynccontextmanager
async def open_every_client(url):
    """Yields an `Idempotency` for each kind of client, each with an open connection."""
    async with contextlib.AsyncExitStack() as stack:
        clients = {kind: await open_postgres_client(kind, url, stack) for kind in PSYCOPG_KINDS}
        for kind in POSTGRES_KINDS:
            options = {"CONN_MAX_AGE": None} if "django" in kind else {}
            clients[kind] = await stack.enter_async_context(open_client(kind, url, **options))
        scopes = [Idempotency(kind, store=PostgresStore(client)) for kind, client in clients.items()]
        for once in scopes:
            stack.push_async_callback(call_store, once.store, "close")
            await call_store(once.store, "create_table")
        yield scopes


async def run_nested_handlers(scopes, key, handler):
    """Runs `handler` once, while a key is claimed in each scope."""
    if not scopes:
        return handler()
    return await scopes[0].arun(key, lambda: run_nested_handlers(scopes[1:], key, handler))


async def test_every_client_stores_result_after_restart_and_failover():
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(start_server("postgres"))
        proxy = stack.enter_context(start_server("proxy", primary))

        def restart_server():
            primary.send_command("restart")
            return "charged"

        def fail_over():
            standby = stack.enter_context(start_server("standby", primary))
            primary.send_command("demote")
            standby.send_command("promote")
            proxy.send_command("set-target", standby)
            return "charged"

        async with open_every_client(proxy) as scopes:
            for handler in (restart_server, fail_over):
                await run_nested_handlers(scopes, handler.__name__, handler)
                for once in scopes:
                    assert await once.arun(handler.__name__, fail_if_called) == "charged"


def test_reopened_connection_keeps_search_path(postgres_url, name):
    with psycopg.connect(postgres_url, autocommit=True) as admin, psycopg.connect(postgres_url, autocommit=True) as own:
        own.execute(f"CREATE SCHEMA {name}; SET search_path = {name}")
        for connection in (admin, own):
            (store := PostgresStore(connection)).create_table()
        once = Idempotency(name, store=store)
        once.run("k", lambda: "charged")
        admin.execute("SELECT pg_terminate_backend(%s, 60000)", [own.info.backend_pid])
        with contextlib.closing(store):
            assert once.run("k", fail_if_called) == "charged"


def test_create_table_does_not_wait_for_open_transaction(postgres_url, name):
    with (
        psycopg.connect(postgres_url, autocommit=True, options="-c lock_timeout=1") as connection,
        psycopg.connect(postgres_url) as db,
    ):
        store = PostgresStore(connection, table=name)
        store.create_table()
        Idempotency(name, store=store).run("k", store.create_table, transaction=db)
        indexes = connection.execute("SELECT indexname FROM pg_indexes WHERE tablename = %s", [name]).fetchall()
        assert sorted(indexes) == [(f"{name}_expires_at",), (f"{name}_pkey",)]


def test_concurrent_serializable_duplicate_waits_and_raises_retryable_error(postgres_url, name):
    with contextlib.ExitStack() as stack:
        own, first, second = (stack.enter_context(psycopg.connect(postgres_url, autocommit=True)) for _ in range(3))
        first.isolation_level = second.isolation_level = psycopg.IsolationLevel.SERIALIZABLE
        once, thread = Idempotency(name, store=PostgresStore(own)), stack.enter_context(ThreadPoolExecutor(1))
        once.store.create_table()
        with first.transaction():
            once.run("k", lambda: "charged", transaction=first)
            duplicate = thread.submit(once.run, "k", fail_if_called, transaction=second)
            wait_until(lambda: own.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount)
        with pytest.raises(psycopg.errors.SerializationFailure):
            duplicate.result()
        assert once.run("k", fail_if_called, transaction=second) == "charged"
