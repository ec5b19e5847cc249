import contextlib
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
from kinds.process import wait_until
from run import start_server

import yanagi

HANDLER_COUNT = 3
READERS = ["a", "b", "c"]


def test_readers_restart_sequentially_and_reads_continue_when_handlers_are_killed(tmp_path):
    def start_handler():
        command = [sys.executable, Path(__file__).with_name("handler.py"), tmp_path]
        command += [f"{name}={url}" for name, url in servers.items()]
        return stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))

    def run_reader():
        policy, read_count = yanagi.Policy(endpoints=[str(servers[name]) for name in READERS]), 0
        while not stop.wait(0.02):
            for attempt in policy.attempts(on=psycopg.OperationalError):
                with attempt, psycopg.connect(attempt.endpoint) as server:
                    read_count += server.execute("SELECT 1").fetchone()[0]
        return read_count

    def supervise_handlers():
        for index, handler in enumerate(handlers):
            if handler.poll():
                exit_codes.append(handler.returncode)
                (tmp_path / f"skip-{len(exit_codes)}").touch()
                handlers[index] = start_handler()
        for request in tmp_path.glob("restart-*"):
            restarts.append(request.name.split("-")[1])
            servers[restarts[-1]].send_command("restart")
            assert list(tmp_path.glob("restart-*")) == [request]
            request.unlink()
        return all(handler.poll() == 0 for handler in handlers)

    restarts, exit_codes, stop = [], [], threading.Event()
    with contextlib.ExitStack() as stack:
        servers = {"writer": stack.enter_context(start_server("postgres"))}
        servers |= {name: stack.enter_context(start_server("standby", servers["writer"])) for name in READERS}
        read_future = stack.enter_context(ThreadPoolExecutor()).submit(run_reader)
        stack.callback(stop.set)
        for marker in ("started", "kill-before", "kill-after"):
            (tmp_path / marker).touch()
        # Each handler delivers every alarm, so all are duplicated.
        handlers = [start_handler() for _ in range(HANDLER_COUNT)]
        wait_until(supervise_handlers)
    assert (restarts, exit_codes) == (READERS, [-signal.SIGKILL] * 2)
    assert [path.name for path in tmp_path.glob("escalated-*")] == ["escalated-writer-writer"]
    assert read_future.result() > 0
