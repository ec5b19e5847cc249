import contextlib
import uuid

import psycopg
import psycopg_pool
import pytest
import redis
import valkey
from dynamodb import create_dynamodb_client, serve_dynamodb
from run import start_server

from yanagi.stores import DynamoDBStore, PostgresStore, RedisStore, SQLiteStore

STORES = ["sqlite", "redis", "redis-asyncio", "valkey-client", "postgres", "postgres-asyncio", "dynamodb"]


@pytest.fixture(scope="session")
def redis_url():
    with start_server("redis") as url:
        yield url


@pytest.fixture(scope="session")
def postgres_url():
    with start_server("postgres") as url:
        with psycopg.connect(url, autocommit=True) as connection:
            PostgresStore(connection).create_table()
        yield url


@pytest.fixture(scope="session")
def dynamodb_url():
    with serve_dynamodb() as url:
        DynamoDBStore(create_dynamodb_client(url)).create_table()
        yield url


@pytest.fixture
def sqlite_url(tmp_path):
    SQLiteStore(tmp_path / "records.db").close()
    return f"sqlite:///{tmp_path}/records.db"


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex}"


@pytest.fixture(params=STORES)
async def store(request, tmp_path):
    get_fixture = request.getfixturevalue
    async with contextlib.AsyncExitStack() as stack:
        match request.param:
            case "sqlite":
                yield stack.enter_context(contextlib.closing(SQLiteStore(tmp_path / "records.db")))
            case "redis":
                yield RedisStore(stack.enter_context(redis.from_url(get_fixture("redis_url"))))
            case "redis-asyncio":
                yield RedisStore(await stack.enter_async_context(redis.asyncio.from_url(get_fixture("redis_url"))))
            case "valkey-client":
                yield RedisStore(stack.enter_context(valkey.from_url(get_fixture("redis_url"))))
            case "postgres":
                pool = psycopg_pool.ConnectionPool(get_fixture("postgres_url"), min_size=1, open=False)
                yield PostgresStore(stack.enter_context(pool))
            case "postgres-asyncio":
                pool = psycopg_pool.AsyncConnectionPool(get_fixture("postgres_url"), min_size=1, open=False)
                yield PostgresStore(await stack.enter_async_context(pool))
            case "dynamodb":
                yield DynamoDBStore(create_dynamodb_client(get_fixture("dynamodb_url")))
