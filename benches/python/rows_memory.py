"""Resident memory over ten million calls, one in a hundred of them retried."""

import asyncio
import contextlib
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Trial, time_awaits, time_calls
from rows_scaling import create_wsgi_caller

import yanagi

CALLS = 10_000_000


def get_resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def measure_row(path: str, trial: Trial) -> list[str]:
    trial(CALLS // 100)
    before = get_resident_bytes()
    trial(CALLS)
    return [f"memory gained over {CALLS:,} {path} calls", f"{(get_resident_bytes() - before) // 1024} KiB", "", "", ""]


def create_mixed_workload() -> Callable[[], object]:
    """Of each 200 calls, one is rejected, one has a new limit key and a cost, one streams, one polls, one is served."""
    policy, open_policy, keys = yanagi.Policy(), yanagi.Policy(), itertools.count()
    open_policy.open()
    limited = yanagi.Policy(concurrency=True, rate={"cost_limit": 1_000_000, "per": "1ms"}, max_limit_keys=400)
    succeed = policy.protect(idempotent=True)(int)
    rejected = open_policy.protect(on=OSError)(int)

    def reject() -> None:
        with contextlib.suppress(yanagi.CircuitOpen):
            rejected()

    @policy.protect(on=OSError)
    def stream() -> Iterator[int]:
        yield from range(3)

    operations = itertools.cycle(
        [
            reject,
            limited.protect(on=OSError, cost=10, limit_key=lambda: next(keys))(lambda: yanagi.correct_cost(5)),
            lambda: list(stream()),
            lambda: policy.poll_until(lambda: True, bool, timeout="1s"),
            create_wsgi_caller(10),
            *[succeed] * 195,
        ]
    )
    return lambda: next(operations)()


def generate_rows() -> Iterator[list[str]]:
    protect, sequence = yanagi.Policy(retry={"base": "0s"}).protect(on=OSError), itertools.cycle(range(100))

    def run_operation() -> int:
        if (number := next(sequence)) == 0:
            raise OSError
        return number

    async def run_async_operation() -> None:
        if run_operation() < 10:
            await asyncio.sleep(0)

    yield measure_row("sync", time_calls(protect(run_operation)))
    loop = asyncio.new_event_loop()
    yield measure_row("asyncio", time_awaits(loop, protect(run_async_operation)))
    loop.close()
    yield measure_row("mixed", time_calls(create_mixed_workload()))
