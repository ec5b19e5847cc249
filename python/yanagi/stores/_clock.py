"""Measures leases and expiry on the server's clock, which all workers share."""

import abc
import time
from typing import NamedTuple

from .._core.stores import compute_clock_offset, is_clock_reading_stale
from .._runtime.steps import Steps, wrap_steps
from ._store import Store


class _HostTime(NamedTuple):
    wall_ms: int
    monotonic_ms: int


def _read_host_time() -> _HostTime:
    return _HostTime(time.time_ns() // 1_000_000, time.monotonic_ns() // 1_000_000)


class _ClockState:
    """Shared by a store and its copies in transactions."""

    offset_ms = 0
    read_at: _HostTime | None = None


class ServerClockStore(Store):
    _clock_resolution_ms = 1

    def __init__(self) -> None:
        self._clock = _ClockState()

    def now(self) -> int:
        return super().now() + self._clock.offset_ms

    def is_clock_stale(self) -> bool:
        if (read_at := self._clock.read_at) is None:
            return True
        current = _read_host_time()
        return is_clock_reading_stale(current.wall_ms - read_at.wall_ms, current.monotonic_ms - read_at.monotonic_ms)

    @wrap_steps
    def synchronize_clock(self) -> Steps[None]:
        sent_at = _read_host_time()
        server_ms = yield from self._read_server_time()
        received_at = _read_host_time()
        self._clock.offset_ms = compute_clock_offset(
            server_ms, self._clock_resolution_ms, sent_at.wall_ms, received_at.wall_ms
        )
        self._clock.read_at = received_at

    @abc.abstractmethod
    def _read_server_time(self) -> Steps[int]:
        """Returns Unix milliseconds."""
