import asyncio
import contextlib
import inspect
import time
import uuid

import psycopg
import psycopg_pool
import pytest
import redis
import valkey
from dynamodb import create_dynamodb_client, serve_dynamodb
from run import start_server

import yanagi
from yanagi.stores import DynamoDBStore, PostgresStore, RedisStore, SQLiteStore

# The suffix ":a" selects the asyncio methods.
DURABLE_STORES = [
    "sqlite",
    "sqlite:a",
    "redis",
    "redis-decoding",
    "redis-asyncio:a",
    "valkey-client",
    "postgres-pool",
    "postgres-connection",
    "postgres-async-pool:a",
    "postgres-async-connection:a",
    "dynamodb",
    "dynamodb:a",
]


@pytest.fixture(scope="session")
def redis_url():
    with start_server("redis") as url:
        yield url


@pytest.fixture(scope="session")
def postgres_url():
    with start_server("postgres") as url:
        yield url


@pytest.fixture(scope="session")
def dynamodb_url():
    with serve_dynamodb() as url:
        yield url


@pytest.fixture(scope="session")
def dynamodb(dynamodb_url):
    return create_dynamodb_client(dynamodb_url)


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex}"


class StoreHarness:
    """A store, an adjustable clock, and a common interface to the blocking and the asyncio methods."""

    def __init__(self, kind):
        self.kind, _, mode = kind.partition(":")
        self.asynchronous = mode == "a"
        self.clock_offset = 0
        self.store = None

    def now(self):
        return time.time() + self.clock_offset

    def create_idempotency(self, scope="charge", **options):
        return yanagi.Idempotency(scope, store=self.store, **options)

    async def run_handler(self, once, key, handler, **options):
        if self.asynchronous:
            return await once.arun(key, handler, **options)
        loop = asyncio.get_running_loop()

        def call_blocking():
            result = handler()
            return asyncio.run_coroutine_threadsafe(result, loop).result() if inspect.iscoroutine(result) else result

        return await asyncio.to_thread(once.run, key, call_blocking, **options)

    async def call_method(self, once, method, *arguments):
        return await self.await_result(getattr(once, f"a{method}" if self.asynchronous else method)(*arguments))

    async def await_result(self, result):
        return await result if inspect.isawaitable(result) else result


@contextlib.asynccontextmanager
async def open_harness(kind, request, name):
    harness, get_fixture = StoreHarness(kind), request.getfixturevalue
    async with contextlib.AsyncExitStack() as stack:
        match harness.kind.split("-", 1):
            case ["memory"]:
                store = yanagi.MemoryStore(10_000, clock=harness)
            case ["sqlite"]:
                store = SQLiteStore(get_fixture("tmp_path") / "records.db", table='odd "name"')
                stack.callback(store.close)
            case ["redis", "asyncio"]:
                client = await stack.enter_async_context(redis.asyncio.from_url(get_fixture("redis_url")))
                store = RedisStore(client, prefix=f"{name}:")
            case ["redis", *decoding]:
                client = stack.enter_context(redis.from_url(get_fixture("redis_url"), decode_responses=bool(decoding)))
                store = RedisStore(client, prefix=f"[{name}]*:")
            case ["valkey", _]:
                store = RedisStore(stack.enter_context(valkey.from_url(get_fixture("redis_url"))), prefix=f"{name}:")
            case ["postgres", client_kind]:
                client = await open_postgres_client(client_kind, get_fixture("postgres_url"), stack)
                store = PostgresStore(client, table=f'100% "{name}"', schema="public")
            case ["dynamodb"]:
                store = DynamoDBStore(get_fixture("dynamodb"), table=name)
        if hasattr(store, "create_table"):
            await harness.await_result(store.create_table())
        store.now = lambda: int(harness.now() * 1000)
        harness.store = store
        yield harness


async def open_postgres_client(client_kind, url, stack):
    match client_kind:
        case "pool":
            options = {"row_factory": psycopg.rows.dict_row}
            return stack.enter_context(psycopg_pool.ConnectionPool(url, min_size=2, kwargs=options, open=False))
        case "connection":
            return stack.enter_context(psycopg.connect(url, autocommit=True))
        case "async-pool":
            return await stack.enter_async_context(psycopg_pool.AsyncConnectionPool(url, min_size=2, open=False))
    return await stack.enter_async_context(await psycopg.AsyncConnection.connect(url, autocommit=True))


@pytest.fixture(params=DURABLE_STORES)
async def durable(request, name):
    async with open_harness(request.param, request, name) as harness:
        yield harness


@pytest.fixture(params=["memory", "memory:a", *DURABLE_STORES])
async def harness(request, name):
    async with open_harness(request.param, request, name) as harness:
        yield harness
