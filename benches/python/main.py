"""Prints a Markdown table of every `rows_*.py` beside this file, or of those named."""

import importlib
import platform
import sys
from pathlib import Path

names = sys.argv[1:] or sorted(path.stem.removeprefix("rows_") for path in Path(__file__).parent.glob("rows_*.py"))
print(f"CPython {platform.python_version()}\n")
print("| Path | yanagi | Peer | Its time | Its time / yanagi's |\n|---|--:|---|--:|--:|")
for name in names:
    for row in importlib.import_module(f"rows_{name}").generate_rows():
        print(f"| {' | '.join(row)} |", flush=True)
