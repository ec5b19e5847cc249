import shutil
import sys
import time

from .output import escape_controls, format_duration

INITIAL_DELAY_SECONDS = 0.5
REDRAW_INTERVAL_SECONDS = 0.1
BAR_WIDTH = 24


class ProgressBar:
    """A progress bar on standard error, shown after a delay if that is a terminal. `close` erases it."""

    def __init__(self, task_count: int) -> None:
        self._task_count = task_count
        self._completed_count = -1
        self._label = ""
        self._started = time.monotonic()
        self._next_draw = self._started + INITIAL_DELAY_SECONDS if sys.stderr.isatty() else float("inf")
        self._drawn_width = 0

    def start_task(self, label: str) -> None:
        self._completed_count += 1
        self._label = escape_controls(label)

    def __call__(self, task_fraction: float) -> None:
        now, fraction = time.monotonic(), (self._completed_count + task_fraction) / self._task_count
        if now < self._next_draw or not fraction:
            return
        self._next_draw = now + REDRAW_INTERVAL_SECONDS
        remaining_seconds = max(1, round((now - self._started) * (1 - fraction) / fraction))
        bar = ("#" * int(fraction * BAR_WIDTH)).ljust(BAR_WIDTH, ".")
        self._draw_line(f"[{bar}] {fraction:4.0%}  {format_duration(remaining_seconds * 1000)} left  {self._label}")

    def close(self) -> None:
        if self._drawn_width:
            self._draw_line("")

    def _draw_line(self, line: str) -> None:
        line = line[: shutil.get_terminal_size().columns - 1]
        print(f"\r{line:{self._drawn_width}}\r", end="", file=sys.stderr, flush=True)
        self._drawn_width = len(line)
