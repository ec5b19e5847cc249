"""Eight processes race over 2,000 keys while they are killed at random. Effects are counted outside the store."""

import collections
import contextlib
import multiprocessing
import os
import random
import select
import signal
import sqlite3
import subprocess
import time
from pathlib import Path

import psycopg
import pytest
import redis
from dynamodb import create_dynamodb_client

from yanagi import Idempotency
from yanagi.idempotency import InFlight, OutcomeUnknown
from yanagi.stores import DynamoDBStore, PostgresStore, RedisStore, SQLiteStore

PROCESSES, KEYS = 8, 2000
# moto takes milliseconds for each request, so `make test` gives it fewer keys than `make race` does.
MOTO_KEYS = int(os.environ.get("MOTO_KEYS", KEYS))
KEYS_PER_KILL = 25
FORK = multiprocessing.get_context("fork")
JS_WORKER = Path(__file__).parents[1] / "durable-js/worker.js"


def run_race(connect_worker, callers_per_key, seed, keys=KEYS):
    """Workers share one call counter, so the calls for a key start concurrently. Returns the number of kills."""
    call_counter = FORK.RawValue("q", 0)
    progress_reader, progress_writer = os.pipe()

    def run_worker():
        call = connect_worker()
        # No lock, since a killed process would never release it. A repeated index is one more duplicate.
        while (call_index := call_counter.value) < keys * callers_per_key:
            call_counter.value = call_index + 1
            with contextlib.suppress(InFlight, OutcomeUnknown):
                assert call(call_index // callers_per_key) == {"n": call_index // callers_per_key}
            os.write(progress_writer, b".")

    def start_worker():
        process = FORK.Process(target=run_worker, daemon=True)
        process.start()
        return process

    rng, kills, calls = random.Random(seed), 0, 0
    workers = [start_worker() for _ in range(PROCESSES)]
    try:
        while any(worker.is_alive() for worker in workers):
            assert not any(worker.exitcode for worker in workers)
            calls += len(os.read(progress_reader, 4096)) if select.select([progress_reader], [], [], 0.05)[0] else 0
            index = rng.randrange(PROCESSES)
            if calls >= (kills + 1) * KEYS_PER_KILL * callers_per_key and call_counter.value < keys * callers_per_key:
                workers[index].kill()
                workers[index].join()
                assert workers[index].exitcode in (0, -signal.SIGKILL)
                workers[index], kills = start_worker(), kills + 1
        assert not any(worker.exitcode for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
        os.close(progress_reader)
        os.close(progress_writer)
    assert kills >= keys // KEYS_PER_KILL // 4
    return kills


def expire_leases(store):
    store.now = lambda: int(time.time() * 1000) + 600_000


def assert_no_repeated_effect(once, call, count_effects, keys=KEYS):
    """Calls each key that is not unknown, which must run or replay. Returns the number of unknown keys."""
    expire_leases(once.store)
    unknown = {record.key for record in once.unknown()}
    for n in range(keys):
        if f"k{n}" not in unknown:
            assert call(n) == {"n": n}
    counts = count_effects()
    assert max(counts.values()) == 1
    assert counts.keys() | unknown == {f"k{n}" for n in range(keys)}
    return len(unknown)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", ["sqlite", "redis", "postgres", "dynamodb"])
def test_no_effect_repeats_when_workers_are_killed(kind, request, tmp_path, name):
    url = kind != "sqlite" and request.getfixturevalue(f"{kind}_url")
    open_store = {
        "sqlite": lambda: SQLiteStore(tmp_path / "db"),
        "redis": lambda: RedisStore(redis.from_url(url)),
        "postgres": lambda: PostgresStore(psycopg.connect(url, autocommit=True)),
        "dynamodb": lambda: DynamoDBStore(create_dynamodb_client(url)),
    }[kind]
    once = Idempotency(name, store=open_store())
    getattr(once.store, "create_table", lambda: None)()

    with open(tmp_path / "effects", "ab", buffering=0) as effects:

        def create_caller(once):
            def apply_effect(n):
                effects.write(b"k%d\n" % n)
                return {"n": n}

            return lambda n: once.run(f"k{n}", lambda: apply_effect(n), payload={"n": n})

        callers_per_key, keys = (2, MOTO_KEYS) if kind == "dynamodb" else (4, KEYS)
        kills = run_race(
            lambda: create_caller(Idempotency(name, store=open_store(), lease="1s", store_timeout="10 min")),
            callers_per_key,
            kind,
            keys,
        )
        unknown = assert_no_repeated_effect(
            once, create_caller(once), lambda: collections.Counter((tmp_path / "effects").read_text().split()), keys
        )
    print(f"\n{kind}: {kills} kills, {keys - unknown} keys done, {unknown} unknown, no effect twice")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_transactional_effects_happen_exactly_once(kind, request, tmp_path, name):
    url = kind != "sqlite" and request.getfixturevalue("postgres_url")

    def connect_worker():
        if kind == "sqlite":
            db, store = sqlite3.connect(tmp_path / "db", timeout=600), SQLiteStore(tmp_path / "db")
        else:
            db = psycopg.connect(url, autocommit=True)
            store = PostgresStore(db)
        once = Idempotency(name, store=store)

        def apply_effect(n):
            db.execute(f"INSERT INTO {name} VALUES ('k{n}')")
            return {"n": n}

        return db, once, lambda n: once.run(f"k{n}", lambda: apply_effect(n), payload={"n": n}, transaction=db)

    db, once, _ = connect_worker()
    getattr(once.store, "create_table", lambda: None)()
    db.execute(f"CREATE TABLE {name} (key text)")
    db.close()
    kills = run_race(lambda: connect_worker()[2], callers_per_key=4, seed=kind)
    db, once, call = connect_worker()
    with contextlib.closing(db):
        assert (
            assert_no_repeated_effect(
                once, call, lambda: collections.Counter(key for (key,) in db.execute(f"SELECT * FROM {name}"))
            )
            == 0
        )
    print(f"\n{kind} in transactions: {kills} kills, {KEYS} effects, each exactly once")


@pytest.mark.timeout(900)
def test_python_and_javascript_workers_repeat_no_effect_on_shared_redis(redis_url, name):
    def create_caller():
        client = redis.from_url(redis_url)
        once = Idempotency(name, store=RedisStore(client), lease="1s")

        def apply_effect(n):
            client.pipeline().hincrby(f"effects:{name}", f"k{n}", 1).incr(f"python:{name}").execute()
            return {"n": n}

        return client, once, lambda n: once.run(f"k{n}", lambda: apply_effect(n), payload={"n": n})

    def run_python_worker(seed):
        """The JavaScript workers process keys in order, so this calls the keys just ahead of their position."""
        (client, _, call), rng = create_caller(), random.Random(seed)
        while not client.exists(f"finished:{name}"):
            if position := client.hlen(f"effects:{name}"):
                with contextlib.suppress(InFlight, OutcomeUnknown):
                    n = min(position + rng.randrange(32), KEYS - 1)
                    assert call(n) == {"n": n}
            else:
                time.sleep(0.005)

    def start_python_worker(seed):
        worker = FORK.Process(target=run_python_worker, args=[seed], daemon=True)
        worker.start()
        return worker

    def start_javascript_worker(seed):
        command = ["node", JS_WORKER, "redis", redis_url, name, str(KEYS), str(seed)]
        return stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))

    half = PROCESSES // 2
    client, once, call = create_caller()
    with contextlib.ExitStack() as stack:
        stack.callback(client.set, f"finished:{name}", 1)
        python, javascript = (
            [start(seed) for seed in range(half)] for start in (start_python_worker, start_javascript_worker)
        )
        for index in range(half):
            for _ in range(index + 1):
                assert javascript[index].stdout.readline()
            javascript[index].kill()
            python[index].kill()
            javascript[index], python[index] = start_javascript_worker(half + index), start_python_worker(half + index)
        assert [worker.wait() for worker in javascript] == [0] * half
    assert [worker.join() or worker.exitcode for worker in python] == [0] * half
    by_python, by_both = int(client.get(f"python:{name}")), client.hlen(f"effects:{name}")
    assert 0 < by_python < by_both
    unknown = assert_no_repeated_effect(
        once, call, lambda: {key.decode(): int(n) for key, n in client.hgetall(f"effects:{name}").items()}
    )
    print(f"\nPython ran {by_python} keys and JavaScript {by_both - by_python}; {unknown} unknown, no effect twice")
