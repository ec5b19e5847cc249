"""A dependency that logs its requests, and the worker processes that call it."""

import contextlib
import http.server
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit

IS_FULL = bool(os.environ.get("FULL_DRILLS"))
# On a busy machine, a process that is not scheduled for 50 ms would take the store for slow.
STORE_TIMEOUT_MS = int(os.environ.get("STORE_TIMEOUT_MS", 50 if IS_FULL else 10_000))
DIRECTORY = Path(__file__).parent


class Request(NamedTuple):
    time: float
    worker: int
    cost: int
    status: int


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        query, drill = parse_qs(urlsplit(self.path).query), self.server.drill
        cost = int(query.get("cost", [1])[0])
        with drill.lock:
            status = drill.get_status(cost)
            drill.requests.append(Request(time.monotonic(), int(query["worker"][0]), cost, status))
        self.send_response(status)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_arguments):
        pass


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_arguments):
        """A killed worker resets its connections."""


class Drill(contextlib.ExitStack):
    def __init__(self, store_url, policy):
        super().__init__()
        self.requests, self.lock, self.get_status = [], threading.Lock(), lambda cost: 200
        server = self.enter_context(_Server(("127.0.0.1", 0), _Handler))
        server.drill = self
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        self.callback(server.shutdown)
        self._options = {
            "store": store_url,
            "policy": policy,
            "store_timeout_ms": STORE_TIMEOUT_MS,
            "url": f"http://127.0.0.1:{server.server_port}/",
            "concurrency": 2,
            "pause_ms": 0,
        }

    def start_worker(self, index, **options):
        """Odd workers are in JavaScript, if it has a client for the store. Returns at once."""
        is_javascript = index % 2 == 1 and self._options["store"].startswith(("redis", "postgres"))
        command = ["node", DIRECTORY / "worker.mjs"] if is_javascript else [sys.executable, DIRECTORY / "worker.py"]
        environment = {**os.environ, "PYTHONPATH": str(DIRECTORY.parent / "durable")}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        worker = subprocess.Popen([*command, json.dumps(self._options | options)], env=environment, **pipes)
        self.enter_context(worker)
        self.callback(worker.kill)
        return worker

    def start_workers(self, count, **options):
        """Returns once they are all ready."""
        workers = [self.start_worker(index, **options) for index in range(count)]
        assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * count
        return workers

    def list_requests(self, start, end=float("inf")):
        with self.lock:
            return [request for request in self.requests if start <= request.time < end]

    def have_succeeded(self, workers, start):
        served = {request.worker for request in self.list_requests(start) if request.status == 200}
        return served >= {worker.pid for worker in workers}


def count_failed_calls(workers):
    """Stops the workers."""
    return sum(json.loads(worker.communicate("")[0].splitlines()[-1])["failed"] for worker in workers)
