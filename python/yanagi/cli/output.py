"""Output formatting shared by all subcommands."""

import enum
import json
import re
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Sequence

JSON_VERSION = 1
# Control characters, line separators, bidirectional controls, and surrogates from file names that are not UTF-8.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class ExitCode(enum.IntEnum):
    PASSED = 0
    FAILED = 1
    BAD_INPUT = 2
    INTERRUPTED = 130
    PIPE_CLOSED = 141


def print_json(**members: object) -> None:
    print(json.dumps({"version": JSON_VERSION, **members}, indent=2))


def print_error(message: str) -> None:
    # Flush stdout first, so that a combined log of both streams stays in order.
    sys.stdout.flush()
    print(f"yanagi: {escape_controls(message)}", file=sys.stderr)


def escape_controls(text: str) -> str:
    """Escapes the characters in `text` that a terminal would interpret."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def wrap_paragraph(text: str, first_indent: str = "", subsequent_indent: str = "") -> str:
    width = min(max(shutil.get_terminal_size((110, 0)).columns, 60), 110)
    return textwrap.fill(
        escape_controls(text),
        width,
        initial_indent=first_indent,
        subsequent_indent=subsequent_indent,
        break_on_hyphens=False,
    )


def format_table(rows: Sequence[Sequence[str]], align: str, indent: str = "") -> str:
    """`align` has `<` or `>` for each column."""
    cells = [[escape_controls(cell) for cell in row] for row in rows]
    widths = [max(map(_measure_width, column)) for column in zip(*cells, strict=True)]

    def pad_cell(cell: str, width: int, alignment: str) -> str:
        padding = " " * (width - _measure_width(cell))
        return cell + padding if alignment == "<" else padding + cell

    return "\n".join((indent + "  ".join(map(pad_cell, row, widths, align))).rstrip() for row in cells)


def _measure_width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(character) else 1 + (unicodedata.east_asian_width(character) in "WF")
        for character in text
    )


def format_duration(ms: float) -> str:
    """Formats `ms` with three significant digits."""
    if round(ms) < 1000:
        return f"{ms:.0f}ms"
    for size, unit, max_count in (1000, "s", 300), (60_000, "min", 180), (3_600_000, "h", 72):
        if ms < size * max_count:
            return f"{ms / size:.3g}{unit}"
    return f"{ms / 86_400_000:.3g}d"
