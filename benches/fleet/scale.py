"""Simulates fleets of 10 to 10,000 processes, and prints the load on the store and on the dependency."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = (10, 100, 1000, 10_000)
# A process that has been running makes this many calls a second. A one-call process starts once a second.
CALLS_PER_SECOND = 5
SECONDS, WARM_UP_SECONDS = 15, 5


def simulate(policy, size, is_one_call, **members):
    """Returns the mean of each metric, and the attempts a second that reach the dependency."""
    clients = {"count": size, "calls_per_second": 1 if is_one_call else CALLS_PER_SECOND, "one_call": is_one_call}
    scenario = {"version": 1, "duration": f"{SECONDS}s", "drain": "1s", "clients": clients, **members}
    scenario["measure"] = {"from": f"{WARM_UP_SECONDS}s"}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "policy.json").write_text(json.dumps(policy))
        Path(directory, "fleet.json").write_text(json.dumps(scenario))
        options = ["-s", "fleet.json", "--against", "none", "--seeds", "1", "--json"]
        command = [sys.executable, "-m", "yanagi.cli", "simulate", "policy.json", *options]
        output = subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, check=True).stdout
    metrics = json.loads(output)["scenarios"][0]["results"][0]["metrics"]
    means = {name: statistics["mean"] for name, statistics in metrics.items()}
    return means | {"attempts": means["attempts_per_call"] * size * clients["calls_per_second"]}


def format_load(means):
    return f"{means['store_reads']:,.0f} + {means['store_writes']:,.0f}"


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def format_fleet(size, is_one_call):
    return f"{size:,} one-call a second" if is_one_call else f"{size:,}"


def print_breaker_table():
    print_row("Processes", "Store, healthy", "Store, in an outage", "Dependency, with a store", "Dependency, without")
    print("|---|--:|--:|--:|--:|")
    policy, faults = {"breaker": {"max_wait": "0s"}}, [{"kind": "fail"}]
    for is_one_call in (False, True):
        for size in SIZES:
            healthy = simulate(policy, size, is_one_call, store={})
            shared = simulate(policy, size, is_one_call, store={}, faults=faults)
            separate = simulate(policy, size, is_one_call, faults=faults)
            attempts = f"{shared['attempts']:,.1f}", f"{separate['attempts']:,.0f}"
            print_row(format_fleet(size, is_one_call), format_load(healthy), format_load(shared), *attempts)


def print_rate_table():
    print_row("Processes", "Store at 1 ms", "p99 added", "Store at 5 ms", "p99 added")
    print("|---|--:|--:|--:|--:|")
    for is_one_call in (False, True):
        for size in (10, 100, 300) if is_one_call else (10, 100):
            policy, cells = {"rate": {"limit": 2 * size * (1 if is_one_call else CALLS_PER_SECOND)}}, []
            for latency in ("1ms", "5ms"):
                means = simulate(policy, size, is_one_call, store={"latency": latency}, service={"latency": "1ms"})
                cells += [format_load(means), f"{means['p99'] - 1:,.0f} ms"]
            print_row(format_fleet(size, is_one_call), *cells)


if __name__ == "__main__":
    print_breaker_table()
    print()
    print_rate_table()
