"""Worker processes that restart on the same port after they are killed."""

import socket
import subprocess
import sys
from pathlib import Path

from kinds.process import HOST, reserve_port, wait_until

PYTHON_WORKER = [sys.executable, Path(__file__).with_name("worker.py")]
NODE_WORKER = ["node", Path(__file__).with_name("worker.js")]
COMMANDS = {"asgi": PYTHON_WORKER, "wsgi": PYTHON_WORKER, "redis": NODE_WORKER, "ioredis": NODE_WORKER}


class Worker:
    def __init__(self, kind, log_directory, *arguments):
        self.kind, self.log_path = kind, log_directory / f"{kind}.log"
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self._command = [*COMMANDS[kind], kind, str(self.port), *arguments]

    def start(self):
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_until_listening(self):
        def is_listening():
            self.assert_running()
            with socket.socket() as probe:
                return probe.connect_ex((HOST, self.port)) == 0

        wait_until(is_listening)

    def assert_running(self):
        assert self.process.poll() is None, f"worker {self.kind} exited: {self.log_path.read_text()[-4000:]}"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        self._reservation.close()
