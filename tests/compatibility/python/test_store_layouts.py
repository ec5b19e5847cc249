"""Loads each store's dump into a real server, and reads every record from it."""

import contextlib
import shutil

import formats
import psycopg
import pytest
import redis
from assertions import assert_records_match
from dynamodb import create_dynamodb_client, serve_dynamodb
from run import start_server

from yanagi.stores import DynamoDBStore, PostgresStore, RedisStore, SQLiteStore

LANGUAGES = ("python", "javascript")


@pytest.fixture
def state_cases(cases):
    return cases["records"][: formats.STATE_CASE_COUNT]


def test_sqlite_file_is_readable(release, state_cases, tmp_path):
    with contextlib.closing(SQLiteStore(shutil.copy(release / "stores/records.sqlite", tmp_path))) as store:
        assert_records_match(store, state_cases)


def test_redis_keys_are_readable(release, state_cases):
    with start_server("redis") as url, redis.from_url(url) as client:
        for language in LANGUAGES:
            client.flushdb()
            for key, value, expires_at in formats.read_json(release / f"stores/redis-{language}.json"):
                client.set(key, bytes.fromhex(value), pxat=expires_at if expires_at > 0 else None)
            assert_records_match(RedisStore(client), state_cases)


def test_postgres_table_is_readable(release, state_cases):
    with start_server("postgres") as url, psycopg.connect(url, autocommit=True) as connection:
        for language in LANGUAGES:
            connection.execute((release / f"stores/postgres-{language}.sql").read_text())
            store = PostgresStore(connection)
            store.create_table()
            assert_records_match(store, state_cases)
            connection.execute("DROP TABLE yanagi_records")


def test_dynamodb_table_is_readable(release, state_cases):
    dump = formats.read_json(release / "stores/dynamodb.json")
    with serve_dynamodb() as url:
        client = create_dynamodb_client(url)
        client.create_table(**dump["table"], BillingMode="PAY_PER_REQUEST")
        for item in dump["items"]:
            client.put_item(TableName=dump["table"]["TableName"], Item=item)
        assert_records_match(DynamoDBStore(client), state_cases)
