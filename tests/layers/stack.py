"""Starts a client in C or Rust, a gateway in JavaScript or Rust, a Python API and a failing backend."""

import contextlib
import json
import os
import select
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

DIRECTORY = Path(__file__).parent


class Backend(BaseHTTPRequestHandler):
    """/ok succeeds. /SECONDS responds with 503 after that delay, unless the client disconnects first."""

    def do_GET(self):
        self.server.log.append(["attempt", time.time()])
        disconnected = self.path != "/ok" and select.select([self.connection], [], [], float(self.path[1:]))[0]
        self.server.log.append(["end", time.time()])
        if not disconnected:
            self.send_response_only(200 if self.path == "/ok" else 503)
            self.end_headers()


class Stack(contextlib.ExitStack):
    def __init__(self, shared_settings=None, client=None, propagates=True):
        """Unless `propagates`, no layer sets `http.propagate_to`, and no request precedes the test's own."""
        super().__init__()
        self.shared_settings, self.client = shared_settings or {}, client or {}
        self.propagates = propagates

    def __enter__(self):
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.backend = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Backend))
        self.backend.log = []
        threading.Thread(target=self.backend.serve_forever).start()
        self.callback(self.backend.shutdown)
        backend = f"http://127.0.0.1:{self.backend.server_port}"
        _, self.api = self.start_process(
            sys.executable, DIRECTORY / "api.py", backend, self.write_policy_file("api", backend)
        )
        self.start_outer_layers()
        return self

    def start_outer_layers(self):
        policy = self.write_policy_file("gateway", self.api).read_text()
        if self.propagates:
            arguments = (
                DIRECTORY.parent / "hosts/workerd.js",
                DIRECTORY / "gateway.js",
                f"API={self.api}",
                f"POLICY={policy}",
            )
        else:  # workerd notices a disconnect only if the connection is reset, so it needs the caller's deadline.
            arguments = DIRECTORY / "node-gateway.js", self.api, policy
        _, self.gateway = self.start_process("node", *arguments)
        self.device, _ = self.start_process(
            os.environ["DEVICE"], self.write_policy_file("client", self.gateway, self.client), "1"
        )
        if self.propagates:
            self.warm_up()

    def warm_up(self):
        assert self.send_request("ok")[-1][0] == "end success"
        self.backend.log.clear()

    def write_policy_file(self, layer, next_layer, overrides=()):
        path = self.directory / f"{layer}.json"
        http = {"http": {"propagate_to": [next_layer]}} if self.propagates else {}
        path.write_text(json.dumps({**self.shared_settings, **dict(overrides), **http}))
        return path

    def start_process(self, *command):
        """Returns the process and its first line of output."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = self.enter_context(subprocess.Popen(command, env=os.environ | {"no_proxy": "127.0.0.1"}, **pipes))
        self.callback(process.terminate)
        return process, process.stdout.readline().strip()

    def send_request(self, path):
        """Returns the client's output lines with their timestamps."""
        print(f"GET {self.gateway}/{path}", file=self.device.stdin, flush=True)
        log = []
        while not log or not log[-1][0].startswith("end"):
            log.append([next(self.device.stdout).strip(), time.time()])
        return log

    def fetch_inner_logs(self):
        fetched = [httpx.get(f"{layer}/log", trust_env=False).json() for layer in (self.gateway, self.api)]
        return dict(zip(("gateway", "api", "backend"), (*fetched, self.backend.log), strict=True))

    def count_backend_requests(self):
        return sum(kind == "attempt" for kind, _ in self.backend.log)


class RustStack(Stack):
    """A reqwest client and an axum gateway."""

    PROGRAMS = Path(os.environ["RUST_PROGRAMS"])

    def start_outer_layers(self):
        policy_file = self.write_policy_file("gateway", self.api)
        _, self.gateway = self.start_process(self.PROGRAMS / "gateway", self.api, policy_file)

    def send_request(self, path):
        policy_file = self.write_policy_file("client", self.gateway)
        _, line = self.start_process(self.PROGRAMS / "client", f"{self.gateway}/{path}", policy_file)
        return [[line, time.time()]]
