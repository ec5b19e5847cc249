import os
import shutil
import signal
import socket
import subprocess
import sys
import time

HOST = "127.0.0.1"
WAIT_TIMEOUT_SECONDS = 60
# The databases refuse to run as root.
USER = "nobody" if os.geteuid() == 0 else None


def reserve_port():
    """Returns a socket that keeps its port from being assigned elsewhere. A server may still bind it explicitly."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind((HOST, 0))
    return reservation


def wait_until(condition):
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition.__qualname__} was not true within {WAIT_TIMEOUT_SECONDS} s")
        time.sleep(0.01)


class Process:
    """A server process. A subclass defines `build_command`, `url` and the `ready_text` that appears in its log."""

    crash_signal = signal.SIGKILL
    shutdown_signal = signal.SIGTERM
    user = USER

    def __init__(self, directory, primary=None):
        self.directory, self.primary = directory, primary
        if self.user:
            shutil.chown(directory, self.user)

    def create_data_directory(self):
        """Creates the files that the server starts from."""

    def initialize_server(self):
        """Sets up the running server."""

    def __enter__(self):
        self.create_data_directory()
        # The port stays reserved across restarts and after a crash, when clients still connect to it.
        self.reservation = reserve_port()
        self.port = self.reservation.getsockname()[1]
        self.start(on_ready=self.initialize_server)
        return self

    def __exit__(self, *_):
        self.crash()

    def crash(self):
        self.process.send_signal(self.crash_signal)
        self.process.wait()

    def restart(self, *options):
        self.process.send_signal(self.shutdown_signal)
        self.process.wait()
        self.start(*options)

    def start(self, *options, on_ready=lambda: None):
        with (self.directory / "server.log").open("w") as log:
            command = [*self.build_command(), *options]
            self.process = subprocess.Popen(
                command, cwd=self.directory, user=self.user, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            wait_until(lambda: self.process.poll() is not None or self.ready_text in self.read_log())
            if self.process.poll() is not None:
                sys.exit(self.read_log())
            on_ready()
        except BaseException:
            self.crash()
            raise

    def read_log(self):
        return (self.directory / "server.log").read_text()

    def run_command(self, *command, check=True):
        """Runs `command` as the server's user in its directory, and returns the standard output."""
        result = subprocess.run(
            command, cwd=self.directory, user=self.user, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if check and result.returncode:
            sys.exit(result.stdout + result.stderr)
        return result.stdout.strip()
