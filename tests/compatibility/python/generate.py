"""Writes the fixtures of the installed release, in both languages: `generate.py FIXTURE_DIRECTORY`."""

import contextlib
import decimal
import json
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import formats
import psycopg
import redis
from dynamodb import create_dynamodb_client, serve_dynamodb
from run import start_server

import yanagi
from yanagi.stores import DynamoDBStore, PostgresStore, RedisStore, SQLiteStore
from yanagi.testing import VirtualClock

JAVASCRIPT_GENERATOR = Path(__file__).parents[1] / "javascript/generate.js"


def write_json(path, value):
    path.write_text(json.dumps(value, indent=1) + "\n")


def write_memory_snapshot(cases):
    store = yanagi.MemoryStore(100, clock=VirtualClock())
    for case in cases:
        claim = store.claim(formats.SCOPE, case["key"], case["payload"])
        if case["state"] == "unknown":
            claim.abandon()
        elif case["state"] not in ("running", "lapsed"):
            claim.complete(decimal.Decimal(1) if case["state"] == "lost" else case["result"])
    return store.snapshot().hex()


def write_python_fixture(directory, cases):
    remediator_steps = []
    for index in range(len(formats.REMEDIATOR_STEPS)):
        remediator_steps.append(formats.run_remediator_step(remediator_steps[-1]["rows"] if index else {}, index))
    policy_paths, scenario_paths = (sorted((directory / name).iterdir()) for name in ("policies", "scenarios"))
    fixture = {
        "settings": {path.name: yanagi.Policy(path.read_text("utf-8")).settings() for path in policy_paths},
        "scenarios": {path.name: formats.run_scenario(path) for path in scenario_paths},
        "policy_snapshots": [formats.write_policy_snapshot(case) for case in cases["policy_snapshots"]],
        "reconnect": formats.write_reconnect_snapshot(),
        "memory_snapshot": write_memory_snapshot(cases["records"]),
        "records": formats.capture_rows(formats.write_records, cases["records"]),
        "language_records": formats.capture_rows(formats.call_with_python_types, str),
        "responses": {
            name: [formats.capture_rows(send_request, case) for case in cases["requests"]]
            for name, send_request in formats.MIDDLEWARE.items()
        },
        "batches": [formats.capture_rows(formats.process_batch, case) for case in cases["batches"]],
        "remediator": remediator_steps,
    }
    write_json(directory / "python.json", fixture)


def dump_redis(client, path):
    """Each row is the key, the value in hex, and the expiry in Unix milliseconds or -1."""
    write_json(path, [[key.decode(), client.get(key).hex(), client.pexpiretime(key)] for key in sorted(client.keys())])
    client.flushdb()


def dump_postgres(connection, url, path):
    lines = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True).splitlines()
    session_prefixes = ("--", "SET ", "SELECT pg_catalog", "\\")
    path.write_text("".join(f"{line}\n" for line in lines if line and not line.startswith(session_prefixes)))
    connection.execute("DROP TABLE yanagi_records")


def write_dynamodb_fixture(path, cases):
    with serve_dynamodb() as url:
        client = create_dynamodb_client(url)
        store = DynamoDBStore(client)
        store.create_table()
        formats.write_records(store, cases)
        table = client.describe_table(TableName="yanagi_records")["Table"]
        items = client.scan(TableName="yanagi_records")["Items"]
    for item in items:
        item["value"]["B"] = {"$hex": item["value"]["B"].hex()}
    definition = {name: table[name] for name in ("TableName", "KeySchema", "AttributeDefinitions")}
    write_json(path, {"table": definition, "items": items})


def write_fixtures(directory):
    cases = formats.read_json(directory / "cases.json")
    write_python_fixture(directory, cases)

    stores, state_cases = directory / "stores", cases["records"][: formats.STATE_CASE_COUNT]
    shutil.rmtree(stores, ignore_errors=True)
    (stores / "durable-objects").mkdir(parents=True)
    with contextlib.closing(SQLiteStore(stores / "records.sqlite")) as sqlite_store:
        formats.write_records(sqlite_store, state_cases)
    write_dynamodb_fixture(stores / "dynamodb.json", state_cases)
    with start_server("redis") as redis_url, start_server("postgres") as postgres_url:
        client, connection = redis.from_url(redis_url), psycopg.connect(postgres_url, autocommit=True)
        PostgresStore(connection).create_table()
        formats.write_records(RedisStore(client), state_cases)
        formats.write_records(PostgresStore(connection), state_cases)
        for language in ("python", "javascript"):
            if language == "javascript":
                subprocess.run(["node", JAVASCRIPT_GENERATOR, directory, redis_url, postgres_url], check=True)
            dump_redis(client, stores / f"redis-{language}.json")
            dump_postgres(connection, postgres_url, stores / f"postgres-{language}.sql")
    # Merge each write-ahead log that workerd left into its database file.
    for path in stores.glob("durable-objects/*/*.sqlite"):
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]).resolve())
