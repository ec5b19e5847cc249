import inspect
import logging
import threading
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from .._core.recovery import Gate
from .._runtime import forks, threads
from .._runtime.clocks import read_clock_ms, resolve_clock, validate_clock

if TYPE_CHECKING:
    import asyncio

logger = logging.getLogger("yanagi.recovery")


class RegionGate:
    """Starts and stops a region's consumers according to its routing control.

    Inside `with gate:`, the functions run on the gate's own threads. Inside `async with gate:` any of them may be
    `async def`, and those run on the event loop.

    Args:
        read: Returns whether this region's control is on. It is called four times in each `lease`.
        on_active: Starts the consumers. If it raises, `on_standby` is called, and it is retried.
        on_standby: Stops the consumers.
        lease: How long a reading stays valid. Every region must use the same one. The default is 30 s.
        clock: Replaces the system clock, as in a test.

    Raises:
        TypeError: `read`, `on_active` or `on_standby` is not callable.
    """

    def __init__(
        self,
        read: Callable[[], bool | Awaitable[bool]],
        *,
        on_active: Callable[[], object] = lambda: None,
        on_standby: Callable[[], object] = lambda: None,
        lease: str | timedelta | None = None,
        clock: Any = None,
    ) -> None:
        self._functions = {"read": read, "on_active": on_active, "on_standby": on_standby}
        for name, function in self._functions.items():
            if not callable(function):
                raise TypeError(f"{name} must be callable, got {function!r}")
        self._gate = Gate(lease)
        # A lease is valid only on the clock that started it, so the clock is resolved once.
        self._clock = resolve_clock(validate_clock(clock))
        self._loop: asyncio.AbstractEventLoop | None = None
        # None if a callback failed, so that some consumers may be running.
        self._consuming: bool | None = False
        self._stopped = threading.Event()
        self._wakeup = threading.Event()
        self._callback_thread: threading.Thread | None = None
        self._is_started = False

    @property
    def role(self) -> Literal["standby", "waiting", "active"]:
        """The current role, even if its callback has not run yet. "waiting" lasts until the other lease expires."""
        forks.run_callbacks()
        return "standby" if self._stopped.is_set() else self._gate.get_role(read_clock_ms(self._clock))[0]

    @property
    def active(self) -> bool:
        """Whether `role` is "active"."""
        return self.role == "active"

    def poll(self) -> float:
        """Reads the control and runs any callback that is due, for a program that does not call `start`.

        Returns:
            The seconds until the next poll.
        """
        self._apply_role()
        seconds = self._read_control()
        self._apply_role()
        return seconds

    def start(self) -> None:
        """Starts the gate's threads, as entering `with gate:` does.

        Raises:
            RuntimeError: The gate has already been started or stopped.
            TypeError: One of its functions is `async def`, which requires `async with`.
        """
        if self._is_started or self._stopped.is_set():
            raise RuntimeError("this RegionGate has already been started or stopped; create a new one")
        if self._loop is None and any(map(inspect.iscoroutinefunction, self._functions.values())):
            raise TypeError("a RegionGate with `async def` functions must be started with `async with`")
        self._is_started = True
        if not forks.is_uwsgi_master():
            self._start_threads()
        forks.add_callback(self._handle_fork)

    def stop(self) -> None:
        """Switches to standby permanently, and waits for `on_standby` to return."""
        forks.run_callbacks()
        forks.remove_callback(self._handle_fork)
        self._stopped.set()
        self._wakeup.set()
        if self._callback_thread is None:
            self._apply_role()
        elif self._callback_thread is not threading.current_thread():
            self._callback_thread.join()
            # During interpreter exit the callback thread may no longer run callbacks.
            if threads.is_exiting():
                self._apply_role()

    def __enter__(self) -> "RegionGate":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> "RegionGate":
        import asyncio

        self._loop = asyncio.get_running_loop()
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        # A cancelled task may never start `stop`, so the callback thread is woken here.
        self._stopped.set()
        self._wakeup.set()
        await asyncio.to_thread(self.stop)

    def _start_threads(self) -> None:
        # Two threads, so that a read that hangs cannot keep the region active.
        threads.start_thread("gate-reader", self._run_read_loop, self._stopped)
        self._callback_thread = threads.start_thread("gate", self._run_callback_loop, self._stopped)

    def _handle_fork(self) -> None:
        """The child inherits the role and the application's state, but neither the threads nor the event loop."""
        if self._stopped.is_set():
            return
        # A thread of the parent may have held the lock of either event.
        self._stopped, self._wakeup, self._loop = threading.Event(), threading.Event(), None
        self._start_threads()

    def _run_read_loop(self, stopped: threading.Event) -> None:
        # A greenlet survives a fork, and must yield to its replacement.
        while stopped is self._stopped and not stopped.is_set():
            seconds = self._read_control()
            self._wakeup.set()
            stopped.wait(seconds)

    def _run_callback_loop(self, stopped: threading.Event) -> None:
        while stopped is self._stopped and not stopped.is_set():
            self._apply_role()
            role, lease_seconds = self._gate.get_role(read_clock_ms(self._clock))
            # A lease that expired during `on_active` is handled immediately.
            self._wakeup.wait((lease_seconds if role == "active" else 0) if self._consuming else None)
            self._wakeup.clear()
        if stopped is self._stopped:
            self._apply_role()

    def _read_control(self) -> float:
        requested_at = read_clock_ms(self._clock)
        try:
            is_on = self._call_function("read")
            # A string such as "Off" would be truthy.
            if not isinstance(is_on, bool):
                raise TypeError(f"read must return True or False, got {is_on!r}")
        except Exception as error:
            logger.warning("the routing control could not be read: %r", error)
            is_on = None
        return self._gate.handle_reading(is_on, requested_at, read_clock_ms(self._clock))

    def _apply_role(self) -> None:
        if self._consuming is False and self.active:
            self._set_consuming(True)
        if self._consuming is None or (self._consuming and not self.active):
            self._set_consuming(False)

    def _set_consuming(self, consuming: bool) -> None:
        name = "on_active" if consuming else "on_standby"
        logger.info("the region is now %s", name.removeprefix("on_"))
        self._consuming = None
        try:
            self._call_function(name)
            self._consuming = consuming
        except Exception:
            logger.exception("%s failed, and will be retried after the next read of the routing control", name)

    def _call_function(self, name: str) -> Any:
        with threads.delay_exit():
            result = self._functions[name]()
        if not inspect.isawaitable(result):
            return result
        if self._loop is None:
            raise TypeError(f"{name} returned an awaitable, but the gate was not started with `async with`")
        import asyncio

        async def await_result() -> Any:
            return await result

        return asyncio.run_coroutine_threadsafe(await_result(), self._loop).result()
