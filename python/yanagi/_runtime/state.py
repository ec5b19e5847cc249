"""The state that a policy's calls share: its engine, clock, listeners and queued calls."""

from __future__ import annotations

from types import CoroutineType

from .._core import read_system_clock_ms
from .callables import format_function, reject_awaitable
from .clocks import read_clock_ms, resolve_clock
from .rejections import create_rejection_factory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    from .._core import Engine, Settings, Step
    from .._fleet.host import FleetHost
    from ..events import Clock, Listener

    class HasPolicyState(Protocol):
        """The type of `Policy` for the modules that `Policy` imports."""

        _state: PolicyState


GLOBAL_LISTENERS: list[Listener] = []


class PolicyState:
    def __init__(
        self,
        settings: Settings,
        engine: Engine,
        own_clock: Clock | None,
        addresses: tuple[Any, ...],
        listeners: list[Listener],
        origin: str | None,
    ) -> None:
        self._set_settings(settings)
        self.engine = engine
        self.own_clock = own_clock
        self.addresses = addresses
        self.listeners = listeners
        self.origin = origin
        self.fleet: FleetHost | None = None
        # The origins whose responses have shown that they read the timeout header.
        self.timeout_origins: set[str] = set()
        # The callback that wakes each queued call, by call id. It may run on any thread.
        self.wake_callbacks: dict[int, Callable[[], object]] = {}

    def _set_settings(self, settings: Settings) -> None:
        self.settings = settings
        self.name = settings.name  # Each read of `settings.name` creates a string.
        self.rejections = create_rejection_factory(self.name)

    def read_clock_ms(self) -> int:
        clock = resolve_clock(self.own_clock)
        return read_system_clock_ms() if clock is None else read_clock_ms(clock)

    def get_address(self, endpoint_index: int | None) -> Any:
        return None if endpoint_index is None else self.addresses[endpoint_index]

    def has_listeners(self) -> bool:
        return bool(self.listeners or GLOBAL_LISTENERS)

    def get_step_fields(self, step: Step) -> dict[str, Any]:
        """Returns the fields that the public `Step` and `Event` have in common."""
        kind = step.kind
        if kind == "attempt":
            return {
                "kind": kind,
                "attempt": step.attempt,
                "timeout": step.timeout,
                "endpoint": self.get_address(step.endpoint_index),
                "hedge_after": step.hedge_after,
            }
        if kind == "wait":
            return {"kind": kind, "delay": step.delay, "cause": step.cause}
        return {"kind": kind, "ending": step.ending}

    def send_command(self, is_open: bool) -> None:
        """Holds the breaker open, or resets it."""
        if self.fleet is not None:
            self.fleet.send_command(is_open)
        elif is_open:
            self.engine.open()
        else:
            self.engine.reset()

    def reconfigure(self, settings: Settings) -> None:
        self.engine.reconfigure(settings, self.read_clock_ms())
        self._set_settings(settings)

    def poll_probe(self) -> tuple[int | None, float | None]:
        probe = self.engine.poll_probe(self.read_clock_ms())
        self.dispatch_events()
        return probe

    def record_probe(self, index: int, healthy: bool) -> None:
        self.engine.record_probe(index, healthy, self.read_clock_ms())
        self.dispatch_events()

    def dispatch_events(self) -> None:
        """Wakes queued calls and reports breaker changes. Call it after every engine operation that changes state."""
        try:
            while (event := self.engine.poll_event()) is not None:
                if isinstance(event, int):
                    if wake := self.wake_callbacks.pop(event, None):
                        _run_callback(wake)
                elif self.has_listeners():
                    self.emit_event({"kind": "breaker", "previous": event[0], "state": event[1]})
        except BaseException:
            self.dispatch_events()  # A queued call whose wake event is skipped would never resume.
            raise
        if self.fleet is not None:
            self.fleet.start_exchanges()

    def emit_event(self, fields: dict[str, Any]) -> None:
        from ..events import Event  # It imports `typing`, which a program without listeners does not need.

        event = Event(policy=self.name, origin=self.origin, **fields)
        # Iterate over a copy, because a listener may close its subscription.
        for listener in self.listeners + GLOBAL_LISTENERS:
            _run_callback(listener, event)


def _run_callback(callback: Callable[..., object], *args: object) -> None:
    """Passes an `Exception` to `sys.unraisablehook`, so that it does not fail the current call."""
    try:
        if type(result := callback(*args)) is CoroutineType:
            reject_awaitable(result, f"{format_function(callback)} returned a coroutine, but callbacks are not awaited")
    except Exception as error:
        _UnraisableError(error)


class _UnraisableError:
    """Raises from its finalizer, the only way to call the default `sys.unraisablehook` from Python."""

    def __init__(self, error: Exception) -> None:
        self._errors = [error]

    def __del__(self) -> None:
        raise self._errors.pop()
