"""Timers that share one thread, so that a handler that ends before its first renewal needs no thread of its own."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable

from .._runtime import threads
from .._runtime.forks import ProcessLocal

Callback = Callable[[], object]

_RETRY_DELAY_SECONDS = 0.1


class _TimerQueue:
    def __init__(self) -> None:
        self._condition = threading.Condition()
        # The deadline and the id of each timer. A cancelled one stays here, but is removed from `_callbacks`.
        self._heap: list[tuple[float, int]] = []
        self._callbacks: dict[int, Callback] = {}
        self._timer_ids = itertools.count()
        self._has_thread = False

    def start_timer(self, delay_seconds: float, callback: Callback) -> Callable[[], object]:
        """`callback` must not block. Returns a function that cancels the timer."""
        deadline, timer_id = time.monotonic() + delay_seconds, next(self._timer_ids)
        with self._condition:
            if not self._has_thread:
                threads.start_thread("leases", self._run_timers)
                self._has_thread = True
            if not self._heap or deadline < self._heap[0][0]:
                self._condition.notify()
            if len(self._heap) > 2 * len(self._callbacks) + 1000:
                self._heap = sorted(entry for entry in self._heap if entry[1] in self._callbacks)
            heapq.heappush(self._heap, (deadline, timer_id))
            self._callbacks[timer_id] = callback
        return lambda: self._callbacks.pop(timer_id, None)

    def _run_timers(self) -> None:
        while callback := self._wait_for_callback():
            try:
                with threads.delay_exit():
                    callback()
            except RuntimeError:  # The process cannot start another thread at present.
                self.start_timer(_RETRY_DELAY_SECONDS, callback)

    def _wait_for_callback(self) -> Callback | None:
        """Returns `None` when no timer is left, and the thread must end."""
        with self._condition:
            while self._heap:
                if (delay_seconds := self._heap[0][0] - time.monotonic()) > 0:
                    self._condition.wait(min(delay_seconds, threading.TIMEOUT_MAX))
                elif callback := self._callbacks.pop(heapq.heappop(self._heap)[1], None):
                    return callback
            self._has_thread = False
            return None


timers = ProcessLocal(_TimerQueue)
