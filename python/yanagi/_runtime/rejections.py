"""The error class and the message of each reason for which a call can end with no attempt."""

from .._core import RejectionFactory
from ..errors import CircuitOpen, DeadlineExceeded, Overloaded, RateLimited, Rejected
from .endings import ERROR_ATTRIBUTE

_REJECTIONS: list[tuple[str, type[Rejected], str]] = [
    ("circuit_open", CircuitOpen, "the breaker is open"),
    ("overloaded", Overloaded, "concurrency.max is reached and the queue is full"),
    ("rate_limited", RateLimited, "the rate limit cannot admit the call before its deadline"),
    ("deadline", DeadlineExceeded, "the deadline expired before the first attempt"),
]


def create_rejection_factory(policy_name: str) -> RejectionFactory:
    """Returns the factory of the `Rejected` errors whose messages start with `policy_name`."""
    return RejectionFactory(policy_name, _REJECTIONS, ERROR_ATTRIBUTE)
