"""A thread pool for the calls to a blocking store, so that a caller can wait with a timeout.

Unlike those of a `ThreadPoolExecutor`, its threads cannot prevent the process from exiting.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from . import threads

# The number of threads that a hung store can block. With the timer thread, the total is 64.
MAX_THREADS = 63
_IDLE_TIMEOUT_SECONDS = 10

_Queue = OrderedDict[Future[Any], tuple[str, Callable[[], Any]]]


class WorkerPool:
    """Priority jobs run first and have a quarter of the threads to themselves, so that claims cannot expire a lease."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._queue: _Queue = OrderedDict()
        self._priority_queue: _Queue = OrderedDict()
        self._thread_count = 0
        self._running_count = 0
        self._running_priority_count = 0

    def submit_job(self, name: str, job: Callable[[], Any], has_priority: bool) -> "Future[Any]":
        future: Future[Any] = Future()
        # An exit handler may still use the store, after the worker threads have stopped.
        if threads.is_exiting():
            _run_job(future, job)
            return future
        queue = self._priority_queue if has_priority else self._queue
        future.add_done_callback(self._remove_job)
        with self._condition:
            queue[future] = name, job
            try:
                self._add_thread_if_needed()
            except RuntimeError:
                # At the process's thread limit, the existing threads take the job.
                if not self._thread_count:
                    del queue[future]
                    raise
            self._condition.notify()
        return future

    def _add_thread_if_needed(self) -> None:
        regular_count = min(self._running_count + len(self._queue), _get_regular_thread_limit())
        needed_count = regular_count + self._running_priority_count + len(self._priority_queue)
        if self._thread_count < min(needed_count, MAX_THREADS):
            threads.start_thread("store", self._run_worker)
            self._thread_count += 1

    def _remove_job(self, future: "Future[Any]") -> None:
        """Prevents cancelled jobs from accumulating while the store hangs."""
        if future.cancelled():
            with self._condition:
                self._queue.pop(future, None)

    def _select_queue(self) -> _Queue | None:
        return self._priority_queue or (self._queue if self._running_count < _get_regular_thread_limit() else None)

    def _run_worker(self) -> None:
        while self._run_next_job():
            pass

    def _run_next_job(self) -> bool:
        with self._condition:
            if not (queue := self._condition.wait_for(self._select_queue, _IDLE_TIMEOUT_SECONDS)):
                self._thread_count -= 1
                return False
            future, (name, job) = queue.popitem(last=False)
            self._count_running_job(queue, 1)
        try:
            with threads.delay_exit(name):
                _run_job(future, job)
        finally:
            with self._condition:
                self._count_running_job(queue, -1)
                if self._queue:
                    self._condition.notify()
        return True

    def _count_running_job(self, queue: _Queue, change: int) -> None:
        if queue is self._queue:
            self._running_count += change
        else:
            self._running_priority_count += change


def _get_regular_thread_limit() -> int:
    return MAX_THREADS - MAX_THREADS // 4


def _run_job(future: "Future[Any]", job: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
