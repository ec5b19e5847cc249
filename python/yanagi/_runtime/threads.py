"""Background threads that neither keep the process alive nor crash it as it exits.

Python does not join daemon threads. One that is inside a C library keeps running while that library's exit handler
frees its state, which crashes OpenSSL. An `atexit` handler therefore waits up to `GRACE_SECONDS` for active work.

This module has no lock, because one could be inherited in its locked state, or predate gevent's patches.
"""

import atexit
import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from .._core import get_fork_count

GRACE_SECONDS = 5.0
_EXIT_POLL_SECONDS = 0.002

# The fork count and the name of each `delay_exit` block in progress.
_active_blocks: dict[object, tuple[int, str]] = {}
_exiting_fork_count: int | None = None


def start_thread(name: str, target: Callable[..., object], *args: object) -> threading.Thread:
    """Starts a daemon thread. `target` must run user and third-party code only inside `delay_exit`."""
    thread = threading.Thread(target=target, args=args, name=f"yanagi-{name}", daemon=True)
    thread.start()
    return thread


def is_exiting() -> bool:
    return _exiting_fork_count == get_fork_count()


@contextlib.contextmanager
def delay_exit(name: str | None = None) -> Iterator[None]:
    """Makes process exit wait for this block. If exit has already begun, a daemon thread raises `SystemExit` here."""
    thread, token = threading.current_thread(), object()
    # Register before the check, so that the exit handler cannot miss a block that passes it.
    _active_blocks[token] = get_fork_count(), thread.name if name is None else f"yanagi-{name}"
    try:
        if is_exiting() and thread.daemon:
            raise SystemExit
        yield
    finally:
        del _active_blocks[token]


def _list_active_blocks() -> list[str]:
    return sorted({name for fork_count, name in _active_blocks.copy().values() if fork_count == get_fork_count()})


@atexit.register
def _wait_for_active_work() -> None:
    global _exiting_fork_count
    _exiting_fork_count, deadline = get_fork_count(), time.monotonic() + GRACE_SECONDS
    names: list[str] = []
    try:
        while (names := _list_active_blocks()) and time.monotonic() < deadline:
            time.sleep(_EXIT_POLL_SECONDS)
    finally:
        if names:
            import logging

            logging.getLogger("yanagi").warning(
                "exiting after %g s with active threads: %s", GRACE_SECONDS, ", ".join(names)
            )
