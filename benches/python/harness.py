"""Times implementations in interleaved rounds. Each `rows_*.py` file defines `generate_rows()`."""

import statistics
import time
from collections.abc import Callable
from itertools import repeat
from typing import Any

ROUNDS = 15
ROUND_SECONDS = 0.02

Trial = Callable[[int], float]
"""Does the work that many times, and returns the elapsed seconds."""


def time_calls(function: Callable[..., object], *args: Any, **kwargs: Any) -> Trial:
    """The CPU time of calling `function`, so that other load on the machine matters less."""

    def run_trial(count: int) -> float:
        start = time.thread_time()
        if args or kwargs:
            for _ in repeat(None, count):
                function(*args, **kwargs)
        else:  # Unpacking no arguments would cost as much as a fifth of the call.
            for _ in repeat(None, count):
                function()
        return time.thread_time() - start

    return run_trial


def time_calls_in_all_threads(function: Callable[[], object]) -> Trial:
    """Like `time_calls`, for a function that hands work to other threads."""

    def run_trial(count: int) -> float:
        start = time.process_time()
        for _ in repeat(None, count):
            function()
        return time.process_time() - start

    return run_trial


def time_awaits(loop: Any, function: Callable[..., Any], *args: Any) -> Trial:
    async def run_trial(count: int) -> float:
        start = time.thread_time()
        for _ in repeat(None, count):
            await (function(*args) if args else function())
        return time.thread_time() - start

    return lambda count: loop.run_until_complete(run_trial(count))


def measure(trials: list[Trial], rounds: int = ROUNDS) -> list[list[float]]:
    """For each trial, the seconds of one unit of work in each round."""
    counts = [_calibrate_count(trial) for trial in trials]
    samples: list[list[float]] = [[] for _ in trials]
    order = list(range(len(trials)))
    for _ in range(rounds):
        for index in order:
            samples[index].append(trials[index](counts[index]) / counts[index])
        order.reverse()
    return samples


def _calibrate_count(trial: Trial) -> int:
    trial(1)
    count = 1
    while trial(count) < ROUND_SECONDS:
        count *= 2
    return count


def compare(
    path: str, ours: Trial, peers: dict[str, Trial], bare: Trial | None = None, rounds: int = ROUNDS
) -> list[list[str]]:
    """A row for each peer, with the median of the rounds' ratios. The cost of `bare` is taken off both sides."""
    samples = measure([ours, *peers.values(), *([bare] if bare else [])], rounds)
    if bare:
        baseline = samples.pop()
        samples = [[time - overhead for time, overhead in zip(it, baseline, strict=True)] for it in samples]
    yanagi_side, *theirs = samples
    return [
        [path, format_time(yanagi_side), peer, format_time(times), f"{compute_ratio(times, yanagi_side):.2f}"]
        for peer, times in zip(peers, theirs, strict=True)
    ]


def compute_ratio(above: list[float], below: list[float]) -> float:
    return statistics.median(one / other for one, other in zip(above, below, strict=True))


def format_time(samples: list[float]) -> str:
    seconds = statistics.median(samples)
    if seconds < 1e-4:
        return f"{seconds * 1e9:,.0f} ns"
    return f"{seconds * 1e6:,.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"
