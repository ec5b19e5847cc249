from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from .._core.database import Pool, Transaction, compute_connect_timeout_seconds
from .._runtime.policy import Policy
from .._runtime.scopes import get_remaining_ms
from . import drivers

if TYPE_CHECKING:
    from ..events import Outcome

Role = Literal["writer", "reader"]


class PoolState:
    """The failover state and the policy of one connection pool."""

    def __init__(self, name: str, dialect: str, role: Role, policy: Policy | None) -> None:
        if policy is not None and not isinstance(policy, Policy):
            raise TypeError(f"policy: expected a yanagi.Policy, got {policy!r}")
        self.core = Pool(dialect, role)
        self.policy = policy or Policy(name=name, preset="database")

    def classify_connect_error(self, error: object) -> Outcome | None:
        """The classifier of a call that only opens a connection."""
        if not isinstance(error, BaseException):
            return None
        transaction = Transaction(self.core, "function")
        transaction.handle_error(*drivers.parse_connect_error(error))
        return transaction.poll_outcome()


def get_connect_timeout_seconds() -> int:
    return compute_connect_timeout_seconds(get_remaining_ms())
