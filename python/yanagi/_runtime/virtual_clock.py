"""A clock on which waits return immediately."""

import asyncio
import heapq
import itertools
import threading
import time
from collections.abc import Callable

# A task that yields continuously keeps the loop busy, and must not prevent the clock from advancing.
_MAX_LOOP_ITERATIONS = 1000


class _Timer:
    """Fires when the clock passes it. Only an active timer makes the clock advance.

    A timeout becomes active once its delay has elapsed in real time, so an attempt that waits for a real server gets
    its full timeout.
    """

    def __init__(self, clock: "VirtualClock", callback: Callable[[], object]) -> None:
        self.clock, self.loop = clock, asyncio.get_running_loop()
        self.callback: Callable[[], object] | None = callback
        self.real_time_handle: asyncio.TimerHandle | None = None

    def activate(self) -> None:
        self.clock._active_timers.add(self)
        self.clock._advance_when_idle(self.loop)

    def fire(self) -> None:
        callback = self.callback
        self.cancel()
        if callback:
            callback()

    def cancel(self) -> None:
        self.callback = None
        self.clock._active_timers.discard(self)
        if self.real_time_handle:
            self.real_time_handle.cancel()


class VirtualClock:
    """A clock that starts at zero, and whose waits return immediately. Pass it as `clock=`, or use `virtual_clock`.

    With asyncio, it advances to the next timer whenever no task is runnable, so concurrent sleeps overlap.

    Attributes:
        sleeps: The duration of each sleep so far, in seconds.
    """

    def __init__(self) -> None:
        self.sleeps: list[float] = []
        self._ms = 0
        self._lock = threading.RLock()
        self._timers: list[tuple[int, int, _Timer]] = []
        self._sequence = itertools.count()
        self._active_timers: set[_Timer] = set()
        self._polled_loop: asyncio.AbstractEventLoop | None = None

    def now(self) -> float:
        """Returns the clock's time in seconds."""
        return self._read_ms() / 1000

    def advance(self, seconds: float) -> None:
        """Advances the clock, and fires the timers that expire.

        Args:
            seconds: The time to add.

        Raises:
            ValueError: `seconds` is negative.
        """
        if seconds < 0:
            raise ValueError(f"seconds: expected a non-negative number, not {seconds}")
        with self._lock:
            self._ms += round(seconds * 1000)
            while self._timers and self._timers[0][0] <= self._read_ms():
                timer = heapq.heappop(self._timers)[2]
                self._active_timers.discard(timer)
                if timer.callback and not timer.loop.is_closed():
                    timer.loop.call_soon_threadsafe(timer.fire)

    def sleep(self, seconds: float) -> None:
        """Records a sleep in `sleeps`, and advances the clock immediately.

        Args:
            seconds: The duration of the sleep.
        """
        self.sleeps.append(seconds)
        self.advance(seconds)

    async def asleep(self, seconds: float) -> None:
        """Records a sleep in `sleeps`, and waits until the clock has advanced past it. Use it to simulate a slow call.

        Args:
            seconds: The duration of the sleep.
        """
        self.sleeps.append(seconds)
        elapsed = asyncio.Event()
        timer = self._add_timer(seconds, elapsed.set)
        timer.activate()
        try:
            await elapsed.wait()
        finally:
            timer.cancel()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> _Timer:
        """Schedules a timeout on the running event loop. It advances the clock only after its delay in real time.

        Args:
            seconds: The delay.
            callback: Is called with no arguments when the clock passes the delay.

        Returns:
            A timer that has a `cancel()` method.
        """
        timer = self._add_timer(seconds, callback)
        timer.real_time_handle = timer.loop.call_later(seconds, timer.activate)
        return timer

    def _read_ms(self) -> int:
        return self._ms

    def _add_timer(self, seconds: float, callback: Callable[[], object]) -> _Timer:
        timer = _Timer(self, callback)
        with self._lock:
            heapq.heappush(self._timers, (self._read_ms() + round(seconds * 1000), next(self._sequence), timer))
        return timer

    def _advance_when_idle(self, loop: asyncio.AbstractEventLoop) -> None:
        def check_idle(iteration_count: int) -> None:
            # Only asyncio's own loops expose a ready queue. Any other loop runs the maximum number of iterations.
            if getattr(loop, "_ready", True) and iteration_count < _MAX_LOOP_ITERATIONS:
                loop.call_soon(check_idle, iteration_count + 1)
                return
            with self._lock:
                if self._active_timers and self._timers:
                    self.advance(max(0, self._timers[0][0] - self._read_ms()) / 1000)
                    loop.call_soon(check_idle, 0)
                else:
                    self._polled_loop = None

        if self._polled_loop is not loop:
            self._polled_loop = loop
            loop.call_soon(check_idle, 0)


class SkippingClock(VirtualClock):
    """Follows real time, and skips every sleep."""

    def _read_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000 + self._ms
