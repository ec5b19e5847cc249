"""Starts app.py in gunicorn and uWSGI, with two workers that are forked after the import."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import httpx
import pytest
import redis
from run import start_server

import yanagi

WORKER_COUNT = 2
GUNICORN = [sys.executable, "-m", "gunicorn", "--preload", "--timeout=0", "--no-control-socket", "--bind=fd://{fd}"]
UWSGI = ["uwsgi-core", "--plugin=python3", "--master", "--need-app", "--catch-exceptions"]
COMMANDS = {
    "gunicorn-sync": [*GUNICORN, "app"],
    "gunicorn-gthread": [*GUNICORN, "--threads=4", "app"],
    "gunicorn-gevent": [*GUNICORN, "--worker-class=gevent", "app"],
    "uwsgi": [*UWSGI, "--http-socket=fd://{fd}", "--module=app"],
    "uwsgi-threads": [*UWSGI, "--http-socket=fd://{fd}", "--threads=4", "--module=app"],
}


def wait_until_stopped(pid):
    """A signal stops the threads of a process one at a time."""
    while True:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # A thread has ended.
            if all("State:\tT" in path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status")):
                return
        time.sleep(0.002)


class WorkerServer:
    def __init__(self, process, client, directory):
        self.client, self.directory = client, directory
        self._children_path = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        while process.poll() is None and len(self.list_worker_pids()) < WORKER_COUNT:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
        assert process.poll() is None, (directory / "log").read_text()

    def list_worker_pids(self):
        return [int(pid) for pid in self._children_path.read_text().split()]

    def get_json(self, target):
        return self.client.get(target).raise_for_status().json()

    def map_workers(self, function):
        """Calls `function` once for each worker, while the others are paused and so cannot accept a request."""
        results, pids = [], self.list_worker_pids()
        for pid in pids:
            with contextlib.ExitStack() as stack:
                for other_pid in set(pids) - {pid}:
                    os.kill(other_pid, signal.SIGSTOP)
                    stack.callback(os.kill, other_pid, signal.SIGCONT)
                    wait_until_stopped(other_pid)
                assert self.get_json("/pid") == pid
                results.append(function())
        return results


@pytest.fixture(scope="session")
def redis_url():
    with start_server("redis") as url:
        yield url


@pytest.fixture(scope="session", params=COMMANDS)
def server(request, redis_url, tmp_path_factory):
    directory = tmp_path_factory.mktemp(uuid.uuid4().hex)
    # uWSGI embeds the system's interpreter, which does not know the virtual environment.
    module_paths = [Path(__file__).parent, *(Path(module.__file__).parents[1] for module in (yanagi, redis))]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, module_paths)),
        "REDIS_URL": redis_url,
        "STATE_DIRECTORY": str(directory),
    }
    with socket.create_server(("127.0.0.1", 0)) as listener, (directory / "log").open("w") as log:
        listener.setblocking(False)
        command = [part.format(fd=listener.fileno()) for part in COMMANDS[request.param]]
        options = {"stdin": subprocess.DEVNULL, "stderr": log, "start_new_session": True}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            subprocess.Popen(
                [*command, f"--workers={WORKER_COUNT}"], env=environment, pass_fds=[listener.fileno()], **options
            ) as process,
            httpx.Client(base_url=url, headers={"connection": "close"}, timeout=60, trust_env=False) as client,
        ):
            try:
                yield WorkerServer(process, client, directory)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
