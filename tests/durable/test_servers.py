"""Server-specific behaviour: round trips, expiry and outages."""

import contextlib
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import psycopg_pool
import pytest
import redis
from dynamodb import create_dynamodb_client
from run import start_server

from yanagi import Idempotency
from yanagi.idempotency import StoreUnavailable
from yanagi.stores import DynamoDBStore, PostgresStore, RedisStore, SQLiteStore


@pytest.mark.parametrize("server", ["redis", "postgres", "dynamodb"])
def test_new_key_takes_two_round_trips_and_duplicate_takes_one(request, server, name):
    with contextlib.ExitStack() as stack:
        proxy = stack.enter_context(start_server("proxy", request.getfixturevalue(f"{server}_url")))
        if server == "redis":
            store = RedisStore(stack.enter_context(redis.from_url(proxy)))
        elif server == "postgres":
            store = PostgresStore(stack.enter_context(psycopg_pool.ConnectionPool(proxy, min_size=1, open=False)))
            store.create_table()
        else:
            store = DynamoDBStore(create_dynamodb_client(proxy))
            store.create_table()
        once = Idempotency(name, store=store)
        once.run("connect", lambda: 1)
        for expected_round_trips in (2, 1):
            for key in range(20):
                before = proxy.send_command("get-stats")["round_trips"]
                assert once.run(key, lambda: "done") == "done"
                assert proxy.send_command("get-stats")["round_trips"] - before == expected_round_trips


@pytest.mark.parametrize("server", ["redis", "postgres"])
def test_outage_rejects_new_calls_and_running_handler_returns_result(server, caplog):
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(start_server(server))
        if server == "redis":
            store = RedisStore(redis.from_url(url, retry=redis.retry.Retry(redis.backoff.NoBackoff(), 0)))
        else:
            store = PostgresStore(psycopg.connect(url, autocommit=True))
            store.create_table()
        once = Idempotency("charge", store=store, store_timeout="2s")
        assert once.run("first", lambda: stack.close() or "charged") == "charged"
    assert "the final write of record" in caplog.text and "unknown" in caplog.text
    with pytest.raises(StoreUnavailable) as raised:
        once.run("second", lambda: pytest.fail("the handler ran"))
    assert isinstance(raised.value.__cause__, redis.ConnectionError | psycopg.OperationalError)


def create_done_and_unknown_records(store, name):
    once = Idempotency(name, store=store, ttl="1h")
    once.run("done", lambda: 1)
    with pytest.raises(ZeroDivisionError):
        once.run("unknown", lambda: 1 / 0)
    return once.stable_key("done"), once.stable_key("unknown")


def test_redis_expires_only_finished_records(redis_url, name):
    with redis.from_url(redis_url) as client:
        done, unknown = create_done_and_unknown_records(RedisStore(client), name)
        assert 3400 < client.ttl(f"yanagi:{done}") <= 3600
        assert client.ttl(f"yanagi:{unknown}") == -1


def test_dynamodb_expires_only_finished_records(dynamodb, name):
    store = DynamoDBStore(dynamodb, table=name)
    store.create_table()
    store.create_table()
    keys = create_done_and_unknown_records(store, name)
    done, unknown = (dynamodb.get_item(TableName=name, Key={"key": {"S": key}})["Item"] for key in keys)
    attribute = dynamodb.describe_time_to_live(TableName=name)["TimeToLiveDescription"]["AttributeName"]
    assert 3400 < int(done[attribute]["N"]) - time.time() <= 3601
    assert attribute not in unknown


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_sql_writes_delete_expired_records(database, postgres_url, tmp_path, name):
    if database == "sqlite":
        store, connection = SQLiteStore(tmp_path / "db", table=name), sqlite3.connect(tmp_path / "db")
    else:
        connection = psycopg.connect(postgres_url, autocommit=True)
        store = PostgresStore(connection, table=name)
        store.create_table()
    with contextlib.closing(connection):
        once = Idempotency(name, store=store, ttl="1h")
        create_done_and_unknown_records(store, name)
        for key in range(9):
            once.run(key, lambda: 1)
        assert store.clean_up() == 0
        connection.execute(f"UPDATE {name} SET expires_at = expires_at - 7200000")
        connection.commit()
        for key in "abc":
            once.run(key, lambda: 1)
        assert store.clean_up() == 10 - 2 * 3
        assert connection.execute(f"SELECT count(*) FROM {name}").fetchone() == (3 + 1,)


def test_connection_without_autocommit_is_rejected(postgres_url):
    with psycopg.connect(postgres_url) as connection, pytest.raises(StoreUnavailable, match="autocommit"):
        Idempotency("charge", store=PostgresStore(connection)).run("k", lambda: pytest.fail("the handler ran"))


def test_autocommit_is_restored_on_pooled_connection(postgres_url):
    with psycopg_pool.ConnectionPool(postgres_url, min_size=1, open=False) as pool:
        with pytest.raises(StoreUnavailable, match="does not exist"):
            Idempotency("charge", store=PostgresStore(pool, table="absent")).run("k", lambda: 1)
        with pool.connection() as connection:
            assert not connection.autocommit


def test_invalid_client_raises_type_error(redis_url):
    for store in (RedisStore, PostgresStore, DynamoDBStore):
        with pytest.raises(TypeError, match="not a str"):
            store(str(redis_url))
    with pytest.raises(TypeError, match="asynchronous"):
        Idempotency("charge", store=RedisStore(redis.asyncio.from_url(redis_url))).protect(key=str)(lambda order: 1)


def test_dynamodb_create_table_tolerates_concurrent_creation(dynamodb_url, name):
    client = create_dynamodb_client(dynamodb_url)
    update = client.update_time_to_live

    def update_and_raise(**request):
        update(**request)
        raise client.exceptions.ClientError({"Error": {"Code": "ValidationException"}}, "UpdateTimeToLive")

    client.update_time_to_live = update_and_raise
    DynamoDBStore(client, table=name).create_table()
    update(TableName=name, TimeToLiveSpecification={"Enabled": True, "AttributeName": "ttl"})
    with pytest.raises(ValueError, match="attribute 'ttl'"):
        DynamoDBStore(client, table=name).create_table()


def test_postgres_accepts_custom_cursor_factory(postgres_url, name):
    with psycopg.connect(postgres_url, autocommit=True, cursor_factory=psycopg.RawCursor) as connection:
        store = PostgresStore(connection, table=name)
        store.create_table()
        assert [Idempotency(name, store=store).run("k", lambda n=n: n) for n in (1, 2)] == [1, 1]


def test_postgres_swap_returns_concurrent_write_under_serializable(postgres_url, name):
    serializable_options = {"autocommit": True, "options": "-c default_transaction_isolation=serializable"}
    with (
        psycopg.connect(postgres_url, **serializable_options) as store_connection,
        psycopg.connect(postgres_url) as other_connection,
        ThreadPoolExecutor() as threads,
    ):
        store = PostgresStore(store_connection, table=name)
        store.create_table()
        store.join_transaction(other_connection)[0].swap(b"k", None, b"first", None)
        swap_future = threads.submit(store.swap, b"k", None, b"second", None)
        while not (other_connection.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount or swap_future.done()):
            time.sleep(0.005)
        other_connection.commit()
        assert swap_future.result() == b"first"
