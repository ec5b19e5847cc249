"""The steps that `Call` returns and the events that listeners receive. Durations are in seconds."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

from ._core import Ending

__all__ = ["Cause", "Clock", "Event", "Listener", "Outcome", "State", "Step", "Subscription"]

Outcome = Literal["success", "transient", "ambiguous", "throttled", "permanent", "cancelled"]
State = Literal["closed", "open", "half_open"]
Cause = Literal["backoff", "budget", "breaker", "queue", "rate", "attempts", "store"]


class Step(NamedTuple):
    """The next action for a `Call`.

    Attributes:
        kind: "attempt": run one, then call `report`. "wait": sleep, then call `resume`. "end": stop, and cancel any
            attempts that are still running.
        attempt: The attempt's number, starting at 1.
        timeout: The seconds allowed for the attempt, or None for no limit.
        endpoint: The address of the attempt's endpoint, if the policy has endpoints.
        hedge_after: The seconds after which to call `resume` and start a hedge, if the attempt is still running.
        delay: The seconds to wait, or None for no limit.
        cause: What the call waits for.
        ending: How the call ended.
    """

    kind: Literal["attempt", "wait", "end"]
    attempt: int = 0
    timeout: float | None = None
    endpoint: Any = None
    hedge_after: float | None = None
    delay: float | None = None
    cause: Cause | None = None
    ending: Ending | None = None


class Event(NamedTuple):
    """A step that a call is about to perform, or a state change of the breaker.

    Attributes:
        kind: "attempt" or "wait" before one starts, "end" after a call, or "breaker" after a state change.
        policy: The policy's name.
        origin: The scheme, host and port of an HTTP request.
        request_id: The id of the request that is being served or sent.
        attempt: The number of the latest attempt.
        elapsed: The seconds since the call started.
        timeout: For "attempt", the seconds allowed, or None for no limit.
        endpoint: For "attempt", the address of its endpoint.
        hedge_after: For "attempt", the seconds after which a hedge is due.
        delay: For "wait", the seconds to wait, or None for no limit.
        cause: For "wait", what the call waits for.
        ending: For "end", how the call ended.
        error: The error of the last completed attempt.
        result: The result of the last completed attempt.
        previous: For "breaker", the state before the change.
        state: For "breaker", the state after the change.
    """

    kind: Literal["attempt", "wait", "end", "breaker"]
    policy: str
    origin: str | None = None
    request_id: str | None = None
    attempt: int = 0
    elapsed: float = 0
    timeout: float | None = None
    endpoint: Any = None
    hedge_after: float | None = None
    delay: float | None = None
    cause: Cause | None = None
    ending: Ending | None = None
    error: BaseException | None = None
    result: Any = None
    previous: State | None = None
    state: State | None = None


Listener = Callable[[Event], object]


class Subscription:
    """A listener's registration. Close it, or use it in a `with` block, to remove the listener."""

    def __init__(self, listeners: list[Listener], listener: Listener) -> None:
        self._listeners = listeners
        self._listener: Listener | None = listener
        listeners.append(listener)

    def close(self) -> None:
        """Removes the listener. Further calls have no effect."""
        listener, self._listener = self._listener, None
        if listener is not None:
            self._listeners.remove(listener)

    def __enter__(self) -> "Subscription":
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()


class Clock(Protocol):
    """Monotonic time in seconds. An optional `call_later`, like asyncio's, schedules async attempt timeouts."""

    def now(self) -> float:
        """Returns a non-negative number of seconds that never decreases."""

    def sleep(self, seconds: float, /) -> None:
        """Blocks the current thread.

        Args:
            seconds: The time to wait, on this clock.
        """

    async def asleep(self, seconds: float, /) -> None:
        """Suspends the current task.

        Args:
            seconds: The time to wait, on this clock.
        """
