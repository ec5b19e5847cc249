"""Time and peak memory of `reconcile`, each in a process of its own. One id in a thousand is missing."""

import itertools
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from yanagi.recovery import reconcile


def measure(count: int, stride: int) -> None:
    def generate_ids() -> Iterator[str]:
        return (f"trade-{number * stride % count:030}" for number in range(count))

    start = time.process_time()
    handled = itertools.compress(generate_ids(), itertools.cycle(range(1000)))
    assert sum(1 for _ in reconcile(zip(generate_ids(), itertools.repeat(0)), handled, before=1)) == count // 1000
    print(time.process_time() - start, re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def generate_rows() -> Iterator[list[str]]:
    for order, count, stride in [("sorted", 10**6, 1), ("sorted", 10**7, 1), ("unsorted", 10**7, 2_654_435_761)]:
        seconds, peak = subprocess.check_output([sys.executable, __file__, str(count), str(stride)]).split()
        figures = f"{float(seconds):.1f} s, {int(peak) * 1024 / 1e6:.0f} MB in all"
        yield [f"reconcile {count:,} {order} ids of 36 bytes, making them included", figures, "", "", ""]


if __name__ == "__main__":
    measure(*map(int, sys.argv[1:]))
