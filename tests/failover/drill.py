"""A failover under 16 writers, with DNS lag. `drill.py LAG_SECONDS` prints the results for every client."""

import contextlib
import itertools
import logging
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from frameworks import CLIENTS, open_client, run_admin_sql
from kinds.process import wait_until
from run import start_server

import yanagi

WRITER_COUNT = 16
REPLICA_KINDS = {"postgres": "standby", "mariadb": "replica"}
# DNS is updated after this many rejected writes, by which time each writer's backoff has reached its cap.
REJECTIONS_BEFORE_DNS_UPDATE = 7 * WRITER_COUNT
# A client without yanagi is stopped after this many errors following the DNS update.
MAX_LATE_ERRORS = 20 * WRITER_COUNT


@dataclass
class DrillResult:
    acknowledged: dict = field(default_factory=dict)  # The time of each write, by id.
    errors: dict = field(default_factory=dict)
    late_errors: list = field(default_factory=list)  # From writes that began after the DNS update.
    dns_updated_at: float = float("inf")
    rows: Counter = field(default_factory=Counter)  # How many rows each write left on the new writer.
    waits: list = field(default_factory=list)
    read_count: int = 0
    read_error_count: int = 0
    reader_reconnections: int = 0

    def get_resume_delays(self):
        """Returns the delay from the DNS update to the next write, for each writer that has resumed."""
        delays = {}
        for write, acknowledged_at in list(self.acknowledged.items()):
            if acknowledged_at > self.dns_updated_at:
                delays.setdefault(write % WRITER_COUNT, acknowledged_at - self.dns_updated_at)
        return list(delays.values())

    def find_lost_writes(self):
        return [write for write in self.acknowledged if self.rows[write] < 2]

    def find_duplicate_writes(self):
        return [write for write, rows in self.rows.items() if rows > 2]

    def find_partial_writes(self):
        return [write for write, rows in self.rows.items() if rows % 2]


def run_drill(client_name, lag=0, guarded=True, crash=False):
    kind, result, stop = CLIENTS[client_name][0], DrillResult(), threading.Event()
    policy = yanagi.Policy(preset="database")

    def run_writer(writer):
        for number in itertools.count(writer, WRITER_COUNT):
            # The table has no key, so only the client prevents a duplicate write.
            statement = f"INSERT INTO writes VALUES ({number})"
            is_late = time.monotonic() > result.dns_updated_at
            try:
                client.run_transaction(lambda execute, statement=statement: (execute(statement), execute(statement)))
                result.acknowledged[number] = time.monotonic()
            except Exception as error:
                result.errors[number] = error
                if is_late:
                    result.late_errors.append(error)
            if stop.wait(0.02):
                return client.close_thread_connection()

    def run_reader():
        while not stop.wait(0.02):
            try:
                reader.run_transaction(lambda execute: execute("SELECT 1"))
                result.read_count += 1
            except Exception:
                result.read_error_count += 1
        reader.close_thread_connection()

    with contextlib.ExitStack() as stack:
        old = stack.enter_context(start_server(kind))
        run_admin_sql(old, "CREATE TABLE writes (id int)")
        new = stack.enter_context(start_server(REPLICA_KINDS[kind], old))
        proxy, reader_proxy = (stack.enter_context(start_server("proxy", server)) for server in (old, new))
        client = stack.enter_context(open_client(client_name, proxy, guarded=guarded, policy=policy, size=WRITER_COUNT))
        reader = stack.enter_context(open_client(client_name, reader_proxy, role="reader"))
        reader.warm_up_pool()
        stack.enter_context(policy.listen(lambda event: event.kind == "wait" and result.waits.append(event.delay)))
        threads = [threading.Thread(target=run_writer, args=(writer,)) for writer in range(WRITER_COUNT)]
        for thread in (*threads, threading.Thread(target=run_reader)):
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop.set)
        wait_until(lambda: len({write % WRITER_COUNT for write in list(result.acknowledged)}) == WRITER_COUNT)
        wait_until(lambda: len(result.acknowledged) > 10 * WRITER_COUNT and result.read_count > 10)
        reader_connections = reader_proxy.send_command("get-stats")["connections"]

        old.send_command("crash" if crash else "demote")
        new.send_command("promote")
        time.sleep(lag)
        wait_until(lambda: len(result.waits) + len(result.errors) >= REJECTIONS_BEFORE_DNS_UPDATE)
        result.dns_updated_at = time.monotonic()
        proxy.send_command("set-target", new)

        if guarded:
            wait_until(lambda: len(result.get_resume_delays()) == WRITER_COUNT)
        else:
            wait_until(lambda: len(result.late_errors) >= MAX_LATE_ERRORS)
        stop.set()
        for thread in threads:
            thread.join()
        result.reader_reconnections = reader_proxy.send_command("get-stats")["connections"] - reader_connections
        result.rows = Counter(write for (write,) in run_admin_sql(new, "SELECT id FROM writes"))
    return result


def main(lag):
    logging.disable()
    columns = f"Acknowledged | Lost | Duplicated | Errors | First write | All {WRITER_COUNT} writers"
    print(f"| Client, {lag} s of lag | {columns} |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    max_delay = 0
    controls = ["sqlalchemy-psycopg", "sqlalchemy-pymysql", "django-postgresql"]
    for client_name, guarded in [
        *((client_name, True) for client_name in CLIENTS),
        *((client_name, False) for client_name in controls),
    ]:
        result = run_drill(client_name, float(lag), guarded)
        delays = result.get_resume_delays()
        counts = map(
            len, (result.acknowledged, result.find_lost_writes(), result.find_duplicate_writes(), result.errors)
        )
        first = f"{min(delays):.2f} s" if delays else "never"
        last = f"{max(delays):.2f} s" if len(delays) == WRITER_COUNT else "never"
        print(
            "|",
            " | ".join(map(str, [client_name if guarded else f"{client_name}, without yanagi", *counts, first, last])),
            "|",
        )
        max_delay = max(max_delay, *delays) if guarded else max_delay
    if max_delay > 1:
        sys.exit(f"writes took {max_delay:.2f} s to resume, expected at most 1 s")


if __name__ == "__main__":
    main(*sys.argv[1:])
