"""Reads the system clock or a custom one, in monotonic milliseconds."""

from __future__ import annotations

from .._core import read_coarse_system_clock_ms, read_system_clock_ms, reset_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..events import Clock

_default_clock: Clock | None = None


def reset_global_state(clock: Clock | None, seed: int | None) -> None:
    """Sets the default clock and seed, and makes every policy, component and memory store discard its state."""
    global _default_clock
    _default_clock = clock
    reset_all(clock is not None, seed)


def validate_clock(clock: Clock | None) -> Clock | None:
    if clock is not None and not hasattr(clock, "now"):
        raise TypeError(f"clock: {clock!r} has no now() method")
    return clock


def resolve_clock(clock: Clock | None) -> Clock | None:
    """Returns `clock`, or else the clock that `yanagi.testing` has set. None means the system clock."""
    return _default_clock if clock is None else clock


def read_clock_ms(clock: Clock | None) -> int:
    if clock is None:
        return read_system_clock_ms()
    seconds = clock.now()
    try:
        now_ms = round(seconds * 1000)
    except (TypeError, ValueError, OverflowError):
        now_ms = -1
    if not 0 <= now_ms < 1 << 64:
        raise ValueError(f"clock: now() returned {seconds!r}, expected a non-negative number of seconds")
    return now_ms


def read_coarse_clock_ms(clock: Clock | None) -> int:
    """Faster than `read_clock_ms`, and up to one scheduler tick behind it."""
    return read_coarse_system_clock_ms() if clock is None else read_clock_ms(clock)
