"""The cost of a cold start, in a new interpreter with bytecode cached."""

import subprocess
import sys
from collections.abc import Iterator

from harness import Trial, compare


def time_cold_start(code: str) -> Trial:
    # pybreaker imports redis if it is installed, and it is installed only for other rows.
    setup = "import sys, time; sys.modules['redis'] = None"
    script = f"{setup}; start = time.process_time(); {code}; print(time.process_time() - start)"
    return lambda count: count * float(subprocess.check_output([sys.executable, "-I", "-c", script]))


def generate_rows() -> Iterator[list[str]]:
    yield from compare(
        "`import yanagi`",
        time_cold_start("import yanagi"),
        {name: time_cold_start(f"import {name}") for name in ("pybreaker", "tenacity")},
    )
    yield from compare(
        "import, decorate and call",
        time_cold_start("import yanagi; yanagi.Policy().protect(on=OSError)(int)()"),
        {"pybreaker": time_cold_start("import pybreaker; pybreaker.CircuitBreaker()(int)()")},
    )
