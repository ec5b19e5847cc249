"""A WSGI application that starts all of its background work on import, before the server forks its workers."""

import json
import os
import threading
import time
from pathlib import Path

import redis

import yanagi
from yanagi.idempotency import WSGIMiddleware
from yanagi.recovery import RegionGate
from yanagi.stores import RedisStore

DIRECTORY = Path(os.environ["STATE_DIRECTORY"])

store = RedisStore(redis.from_url(os.environ["REDIS_URL"]))
charges = yanagi.Idempotency(DIRECTORY.name, store=store, lease="600ms", on_unknown="rerun")
charges.run("before the fork", int)

policy = yanagi.Policy(retry={"base": "1d", "cap": "1d"}, timeout=False)
backoff = yanagi.Backoff(base="1d", cap="1d")

regions = yanagi.Policy({"endpoints": {"probe_every": "100ms"}}, endpoints=["a", "b"])
regions.probing(lambda address: not (DIRECTORY / f"{address} is down").exists()).__enter__()

consumers = set()
gate = RegionGate(
    lambda: not (DIRECTORY / "control is off").exists(),
    on_active=lambda: consumers.add("orders"),
    on_standby=consumers.clear,
    lease="900ms",
)
gate.start()
master_thread_names = [thread.name for thread in threading.enumerate()]


def charge_order(key):
    with (DIRECTORY / "charges").open("a") as file:
        print(key, file=file)
    while not (DIRECTORY / f"finish {key}").exists():
        time.sleep(0.02)
    return key


def draw_delays(_):
    call = yanagi.Call(policy)
    call.start()
    return [call.report(1, "transient").delay, next(backoff)]


def list_used_endpoints(_):
    get_endpoint = regions.protect(on=OSError)(lambda: yanagi.current_attempt().endpoint)
    return sorted({get_endpoint() for _ in range(50)})


ROUTES = {
    "/pid": lambda _: os.getpid(),
    "/charge": lambda key: charges.run(key, lambda: charge_order(key)),
    "/master-threads": lambda _: master_thread_names,
    "/delays": draw_delays,
    "/endpoints": list_used_endpoints,
    "/consumers": lambda _: sorted(consumers),
}


def route_request(environ, start_response):
    body = json.dumps(ROUTES[environ["PATH_INFO"]](environ["QUERY_STRING"])).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


application = WSGIMiddleware(route_request, yanagi.Idempotency("in memory", store=yanagi.MemoryStore(100)))
