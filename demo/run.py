"""Runs three clients through the same faults, and fails unless their decisions are identical. Usage: run.py DEVICE"""

import os
import subprocess
import sys
import threading
import time
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from shop import Fault, Shop

HERE = Path(__file__).parent
SEED = "7"
OPEN_SECONDS = 4
WIDTH = 24
DOWN: list[Fault] = ["503"] * 4
EVENT_FORMATS = {"wait": "  wait {} ms", "attempt": "attempt {}", "breaker": "breaker is {}", "end": "=> {}"}


class Stage(NamedTuple):
    title: str
    faults: list[Fault]
    expected_reason: str
    method: str = "GET"
    key: str = ""
    delay_seconds: float = 0


STAGES = [
    Stage("The service is healthy", [], "success"),
    Stage("A transient fault: two 503s, then a retry succeeds", ["503", "503"], "success"),
    Stage("An outage: the attempts are exhausted", DOWN, "attempts"),
    Stage("Still down: the sixth failure in a row opens the breaker", DOWN, "circuit_open"),
    Stage("Calls are rejected immediately, with no request to the shop", DOWN, "circuit_open"),
    Stage("One probe finds it still down", DOWN, "circuit_open", delay_seconds=OPEN_SECONDS),
    Stage("Recovery: the next probe closes the breaker", [], "success", delay_seconds=OPEN_SECONDS),
    Stage(
        "An order's reply is lost. It has an Idempotency-Key, so it is sent again", ["drop"], "success", "POST", "17"
    ),
    Stage("The same with no key: a second send could charge twice", ["drop"], "outcome_unknown", "POST"),
]


class Client:
    def __init__(self, title: str, *command: str | Path) -> None:
        self.title, self.name = title, title.split()[0]
        self.process = subprocess.Popen(
            [*command, HERE / "policy.json", SEED],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"no_proxy": "127.0.0.1"},
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self.fingerprint = self.output.readline().strip()

    def send(self, stage: Stage, shop: Shop) -> None:
        print(f"{stage.method} {shop.url}/{self.name}/orders {stage.key}".strip(), file=self.input, flush=True)

    def read_decisions(self) -> list[str]:
        lines = []
        for line in self.output:
            kind, detail = line.split()
            lines.append(EVENT_FORMATS[kind].format(detail))
            if kind == "end":
                break
        return lines


def print_and_compare(columns: list[list[str]]) -> None:
    for row in zip_longest(*columns, fillvalue=""):
        print(" " * 8 + "".join(cell.ljust(WIDTH) for cell in row).rstrip(), flush=True)
    if any(column != columns[0] for column in columns):
        sys.exit("The clients disagree.")


def run_stage(stage: Stage, shop: Shop, clients: list[Client]) -> None:
    shop.set_faults(stage.faults)
    for client in clients:
        client.send(stage, shop)
    columns = [client.read_decisions() for client in clients]
    if stage.method == "POST":
        for client, column in zip(clients, columns, strict=True):
            column.append(f"sent {shop.requests[client.name]}, charged {shop.charges[client.name]}")
    print_and_compare(columns)
    if f"=> {stage.expected_reason}" not in columns[0] or (
        stage.method == "POST" and not columns[0][-1].endswith("charged 1")
    ):
        sys.exit(f"Expected {stage.expected_reason}, and an order to be charged once.")


def main() -> None:
    shop = Shop()
    threading.Thread(target=shop.serve_forever, daemon=True).start()
    clients = [
        Client("C device", sys.argv[1]),
        Client("Python Lambda", sys.executable, HERE / "function.py"),
        Client("JavaScript gateway", "node", HERE / "gateway.js"),
    ]
    print(f"Three clients load demo/policy.json, with one seed, and call a shop at {shop.url}.\n")
    print(" " * 8 + "".join(client.title.ljust(WIDTH) for client in clients).rstrip())
    print_and_compare([[client.fingerprint] for client in clients])
    started = time.monotonic()
    for stage in STAGES:
        time.sleep(stage.delay_seconds)
        print(f"\n{time.monotonic() - started:4.1f} s  {stage.title}")
        run_stage(stage, shop, clients)
    for client in clients:
        client.process.communicate()
    print("\nThe three made identical decisions, to the millisecond, and every order was charged once.")


if __name__ == "__main__":
    main()
