"""A process of a drill. Its argument is JSON, as for `worker.mjs`. It makes calls until its standard input closes."""

import http.client
import json
import os
import queue
import sys
import threading
import time
from datetime import timedelta
from urllib.parse import urlsplit

import yanagi
from yanagi.stores import DynamoDBStore, PostgresStore, RedisStore, SQLiteStore


def open_store(url):
    if url.startswith("sqlite"):
        return SQLiteStore(url.removeprefix("sqlite:///"))
    if url.startswith("redis"):
        import redis

        return RedisStore(redis.from_url(url))
    if url.startswith("postgres"):
        import psycopg

        return PostgresStore(psycopg.connect(url, autocommit=True))
    from dynamodb import create_dynamodb_client

    return DynamoDBStore(create_dynamodb_client(url))


def run_calls(policy, options, costs, results):
    """`costs` is a queue of each job's estimated and actual cost, or None for calls without end."""
    connection = http.client.HTTPConnection(urlsplit(options["url"]).netloc)

    def send_request(actual_cost):
        connection.request("GET", f"/?worker={os.getpid()}&cost={actual_cost}")
        with connection.getresponse() as response:
            response.read()
        if response.status != 200:
            raise OSError(response.status)
        if costs:
            yanagi.correct_cost(actual_cost)

    while True:
        try:
            estimate, actual_cost = costs.get_nowait() if costs else (1, 1)
        except queue.Empty:
            return
        try:
            limits = {"cost": estimate} if costs else {}
            policy.run(lambda cost=actual_cost: send_request(cost), on=OSError, idempotent=True, **limits)
            results.append(True)
        except (OSError, yanagi.Rejected):
            results.append(False)
        time.sleep(options["pause_ms"] / 1000)


def main(options):
    timeout = timedelta(milliseconds=options["store_timeout_ms"])
    policy = yanagi.Policy(options["policy"], store=open_store(options["store"]), store_timeout=timeout)
    costs, results = None, []
    if "costs" in options:
        costs = queue.SimpleQueue()
        for pair in options["costs"]:
            costs.put(pair)
    print("ready", flush=True)
    for _ in range(options["concurrency"]):
        threading.Thread(target=run_calls, args=(policy, options, costs, results), daemon=True).start()
    sys.stdin.read()
    print(json.dumps({"succeeded": results.count(True), "failed": results.count(False)}), flush=True)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
