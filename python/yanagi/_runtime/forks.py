"""Rebuilds threads and locks in a forked child, whether or not the server runs `os.register_at_fork` hooks."""

from __future__ import annotations

import _thread
import os
import sys
from collections.abc import Callable
from typing import Generic, TypeVar

from .._core import get_fork_count as get_fork_count
from .._core import set_fork_callback

T = TypeVar("T")

# The fork count of the process in which each callback was added or last ran.
_callbacks: dict[Callable[[], object], int] = {}
# The threads that are inside `os.fork`. Until its hooks have run, `threading` must not be used in the child.
_forking_threads: set[int] = set()
_get_thread_id = _thread.get_ident


class ProcessLocal(Generic[T]):
    """A value that is created on first use, and again after a fork or after gevent has replaced threads and locks."""

    def __init__(self, create_value: Callable[[], T]) -> None:
        self._create_value = create_value
        self._values: dict[object, T] = {}

    def get(self) -> T:
        key = get_fork_count(), _thread.allocate_lock
        if key in self._values:
            return self._values[key]
        # `setdefault` is atomic. An inherited value is kept, so that its finalizer cannot close the parent's resources.
        return self._values.setdefault(key, self._create_value())


def is_uwsgi_master() -> bool:
    """uWSGI's master forks without repairing the GIL, so a thread that runs there can deadlock a new worker."""
    get_master_pid = getattr(sys.modules.get("uwsgi"), "masterpid", None)
    return get_master_pid is not None and get_master_pid() == os.getpid()


def add_callback(callback: Callable[[], object]) -> None:
    """Calls `callback` once in each child: during `os.fork`, or else when the main thread next runs Python code."""
    set_fork_callback(run_callbacks)
    _callbacks[callback] = get_fork_count()


def remove_callback(callback: Callable[[], object]) -> None:
    _callbacks.pop(callback, None)


def run_callbacks() -> None:
    """Runs the callbacks that have not run since the last fork. Call it before using state that they rebuild."""
    fork_count = get_fork_count()
    for callback, last_fork_count in _callbacks.copy().items():
        if last_fork_count == fork_count or _forking_threads:
            continue
        # Only one thread can pop the stale count.
        if (last_fork_count := _callbacks.pop(callback, -1)) == -1:
            continue
        _callbacks[callback] = fork_count
        try:
            if last_fork_count != fork_count:
                callback()
        except Exception:
            import logging

            logging.getLogger("yanagi").exception("could not restart background work after a fork")


def _handle_child_start() -> None:
    _forking_threads.clear()
    run_callbacks()


if hasattr(os, "register_at_fork"):
    # Hooks run in the order of registration, and that of `threading` must come first.
    import threading  # noqa: F401

    os.register_at_fork(
        before=lambda: _forking_threads.add(_get_thread_id()),
        after_in_parent=lambda: _forking_threads.discard(_get_thread_id()),
        after_in_child=_handle_child_start,
    )
