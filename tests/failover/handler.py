"""One Remediator handler for real PostgreSQL servers: `handler.py DIRECTORY NAME=URL...`.

It requests a restart by creating a file, which exists until the server is back up. The handler that removes the
`kill-before` or `kill-after` file kills itself at that point.
"""

import contextlib
import os
import select
import signal
import sys
from pathlib import Path

import psycopg

from yanagi.remediator import Instance, Remediator
from yanagi.stores import SQLiteStore

LEASE_SECONDS = 20

directory, servers = Path(sys.argv[1]), dict(argument.split("=") for argument in sys.argv[2:])


class Store(SQLiteStore):
    def now(self):
        """The clock advances only by one lease for each killed handler, so no live handler's lease expires."""
        kill_count = len(list(directory.glob("skip-*")))
        return int(((directory / "started").stat().st_mtime + kill_count * LEASE_SECONDS) * 1000)


def is_restarting(name):
    return any(directory.glob(f"restart-{name}-*"))


def observe_cluster():
    for name, url in servers.items():
        # A restart can complete between two statements here, so check for the file before and after the query.
        writer, started, was_restarting = False, None, is_restarting(name)
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url) as server:
            writer, started = server.execute("SELECT NOT pg_is_in_recovery(), pg_postmaster_start_time()").fetchone()
        health = "up" if started and not (was_restarting or is_restarting(name)) else "busy"
        yield Instance(name=name, writer=writer, health=health, alarm="firing", started=started)


def kill_self_if_first(marker):
    with contextlib.suppress(FileNotFoundError):
        (directory / marker).unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def request_restart(name):
    kill_self_if_first("kill-before")
    (directory / f"restart-{name}-{os.urandom(4).hex()}").touch()
    kill_self_if_first("kill-after")


def record_escalation(escalation):
    (directory / f"escalated-{escalation.instance}-{escalation.reason}").touch()


remediator = Remediator(
    "drill",
    store=Store(directory / "state.db"),
    observe=observe_cluster,
    restart=request_restart,
    escalate=record_escalation,
    lease=f"{LEASE_SECONDS}s",
)
for name in servers:
    remediator.alarm(name)
while not select.select([sys.stdin], [], [], 0.1)[0]:
    remediator.turn()
    if list(remediator.episodes().values()).count("restarted") == len(servers) - 1:
        break
