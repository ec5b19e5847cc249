"""Kills the primary region of pipeline.py under load, and measures the recovery against declared targets."""

import collections
import contextlib
import dataclasses
import json
import multiprocessing
import tempfile
import threading
import time
from pathlib import Path

import psycopg
import redis
from pipeline import SUCCESSORS, Region, create_tables
from run import start_server

from yanagi.recovery import reconcile

RTO_TARGET_SECONDS = 30
RPO_TARGET_RECORDS = 0
LEASE = "1s"
# Every tenth one is invalid.
TRADES = [{"id": f"trade-{number:03}", "quantity": number % 10} for number in range(100)]


@dataclasses.dataclass
class Report:
    entered: int
    replayed: dict
    lost: list
    delivered: list
    saved: dict
    recovery_seconds: float

    @property
    def meets_targets(self):
        return self.recovery_seconds <= RTO_TARGET_SECONDS and len(self.lost) <= RPO_TARGET_RECORDS

    def __str__(self):
        replayed = ", ".join(f"{count} after {stage}" for stage, count in self.replayed.items() if count)
        lost = f" ({self.lost[0]} to {self.lost[-1]})" if self.lost else ""
        return (
            f"  {self.entered} entered; replayed {replayed}; {len(self.delivered)} delivered, "
            f"{len(self.delivered) - len(set(self.delivered))} of them twice\n"
            f"  RTO {self.recovery_seconds:.1f} s, target {RTO_TARGET_SECONDS} s\n"
            f"  RPO {len(self.lost)} records{lost}, target {RPO_TARGET_RECORDS}\n"
            f"  targets {'met' if self.meets_targets else 'MISSED'}"
        )


class InstrumentedRegion(Region):
    """Each stage blocks when it reaches its limit. Files in `directory` simulate systems outside both regions."""

    def __init__(self, name, database_url, redis_url, directory, limits):
        super().__init__(database_url, redis_url, self.append_delivery)
        self.name, self.directory, self.limits = name, directory, limits
        self.handled = collections.Counter()

    def append_delivery(self, trade, stable_key):
        with open(self.directory / "counterparty", "a") as counterparty:
            counterparty.write(f"{trade['id']} {stable_key}\n")

    def handle_trade(self, stage, *arguments):
        if self.handled[stage] == self.limits.get(stage):
            threading.Event().wait()
        super().handle_trade(stage, *arguments)
        self.handled[stage] += 1

    def recover_stages(self):
        with open(self.directory / f"{self.name}-replayed", "a") as log:
            print(json.dumps(super().recover_stages()), file=log)


class StallFreeClock:
    """Real time, excluding the scheduling stalls of a busy machine, which would expire such a short lease."""

    MAX_STEP_SECONDS = 0.3

    def __init__(self):
        self.lock, self.seconds, self.last_read = threading.Lock(), 0.0, time.monotonic()

    def now(self):
        with self.lock:
            previous, self.last_read = self.last_read, time.monotonic()
            self.seconds += min(self.last_read - previous, self.MAX_STEP_SECONDS)
            return self.seconds


def run_region(name, database_url, redis_url, directory, limits):
    region = InstrumentedRegion(name, database_url, redis_url, directory, limits)
    region.run_forever(lambda: (directory / "control").read_text() == name, lease=LEASE, clock=StallFreeClock())


@contextlib.contextmanager
def start_region(name, database, directory, limits):
    """Yields a client of the region's streams. At the end its process and its Redis are killed."""
    with start_server("redis") as url, redis.from_url(url) as streams:
        arguments = name, database, url, directory, limits
        process = multiprocessing.get_context("spawn").Process(target=run_region, args=arguments)
        process.start()
        try:
            yield streams
        finally:
            process.kill()
            process.join()


def wait_until(condition, description):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline, f"timed out after 100 s waiting for {description}"
        time.sleep(0.02)


def fetch_value(db, query, *values):
    return db.execute(query, values or None).fetchone()[0]


def is_drained(streams, stages):
    """Reads all lengths atomically, since a trade is added to its next stream before it leaves the previous one."""
    lengths = streams.pipeline()
    for stage in stages:
        lengths.xlen(stage)
    return not any(lengths.execute())


def submit_trades(trades, streams, db, limits):
    """Submits `trades`, and waits until each has been accepted and has progressed as far as `limits` allow."""
    accepted = fetch_value(db, "SELECT count(*) FROM inbound") + len(trades)
    for trade in trades:
        streams.xadd("inbound", {"trade": json.dumps(trade)})
    wait_until(lambda: fetch_value(db, "SELECT count(*) FROM inbound") == accepted, "inbound")
    for stage, limit in limits.items():
        wait_until(lambda stage=stage, limit=limit: fetch_value(db, f"SELECT count(*) FROM {stage}") == limit, stage)
    wait_until(lambda: is_drained(streams, SUCCESSORS.keys() - limits.keys()), "the other stages")


def run_drill(limits, unreplicated=0):
    """Kills the region when each stage in `limits` has handled that many trades.

    The last `unreplicated` trades do not reach the standby.
    """
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (directory / "control").write_text("east")
        primary = stack.enter_context(start_server("postgres"))
        east_db = stack.enter_context(psycopg.connect(primary, autocommit=True))
        create_tables(east_db)
        standby = stack.enter_context(start_server("standby", primary))
        west_db = stack.enter_context(psycopg.connect(standby, autocommit=True))
        west = stack.enter_context(start_region("west", standby, directory, {}))

        with start_region("east", primary, directory, limits) as east:
            replicated = len(TRADES) - unreplicated
            submit_trades(TRADES[:replicated], east, east_db, limits)
            flushed_lsn = fetch_value(east_db, "SELECT pg_current_wal_flush_lsn()")
            wait_until(
                lambda: fetch_value(west_db, "SELECT pg_last_wal_replay_lsn() >= %s", flushed_lsn), "the replica"
            )
            if unreplicated:
                west_db.execute("ALTER SYSTEM SET primary_conninfo = ''")
                west_db.execute("SELECT pg_reload_conf()")
                wait_until(
                    lambda: not fetch_value(east_db, "SELECT count(*) FROM pg_stat_replication"), "replication to stop"
                )
                submit_trades(TRADES[replicated:], east, east_db, limits)
            failed_at = time.monotonic()
        primary.send_command("crash")

        # The platform and the operator perform these two steps. The rest is automatic.
        standby.send_command("promote")
        (directory / "control").write_text("west")
        replayed = directory / "west-replayed"
        wait_until(lambda: replayed.exists() and replayed.read_text().endswith("\n"), "the standby to take over")
        wait_until(lambda: is_drained(west, SUCCESSORS), "the standby to finish")
        recovery_seconds = time.monotonic() - failed_at

        # Only the senders know what was accepted and never replicated, so the loss is measured from their list.
        sent = [trade["id"] for trade in TRADES]
        return Report(
            entered=len(sent),
            replayed=json.loads(replayed.read_text().splitlines()[0]),
            lost=list(reconcile(sent, west_db.execute("SELECT id FROM inbound"), before=None)),
            delivered=[line.split()[0] for line in (directory / "counterparty").read_text().splitlines()],
            saved={stage: fetch_value(west_db, f"SELECT count(*) FROM {stage}") for stage in SUCCESSORS},
            recovery_seconds=recovery_seconds,
        )


if __name__ == "__main__":
    print("The primary region fails when ingress has handled 50 trades:", run_drill({"ingress": 50}), sep="\n")
    print("The same, with the replica 20 trades behind:", run_drill({"ingress": 50}, unreplicated=20), sep="\n")
