"""The errors that yanagi raises itself. A call that ran an attempt raises that attempt's error instead."""

from ._core import ConfigError
from ._runtime.endings import find_ending

__all__ = ["CircuitOpen", "ConfigError", "DeadlineExceeded", "Overloaded", "RateLimited", "Rejected"]


class Rejected(Exception):
    """The policy rejected the call before its first attempt."""

    @property
    def retry_after(self) -> float | None:
        """The seconds after which a new call may be admitted, if that is known."""
        ending = find_ending(self)
        return ending.retry_after if ending else None


class CircuitOpen(Rejected):
    """The breaker is open."""


class Overloaded(Rejected):
    """The concurrency limit is reached and the queue is full."""


class RateLimited(Rejected):
    """The rate limit cannot admit the call before its deadline."""


class DeadlineExceeded(Rejected):
    """The deadline expired before the first attempt could start."""
