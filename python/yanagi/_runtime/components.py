"""The components of a policy, for standalone use.

Each takes the keys of its section of the policy document as keywords, after an optional document or policy.
"""

from __future__ import annotations

from .. import _core
from .clocks import read_clock_ms, resolve_clock, validate_clock
from .policy import amend_settings
from .rejections import create_rejection_factory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ..events import Clock, Outcome, State
    from ..settings import BreakerSettings, BudgetSettings, RetrySettings
    from .policy import Document


class _TimedComponent:
    def __init__(self, clock: Clock | None) -> None:
        self._clock = validate_clock(clock)

    def _read_clock_ms(self) -> int:
        return read_clock_ms(resolve_clock(self._clock))


class Backoff:
    """An infinite iterator of retry delays, in seconds.

    Args:
        document: A mapping, JSON text or a policy, whose `retry` section is used.
        seed: Makes the jitter reproducible. The default is random.
        **retry: The keys of `yanagi.settings.RetrySettings`, such as `base` and `cap`. They override `document`.

    Raises:
        ConfigError: A key is unknown, a value is out of range, or two values conflict.
    """

    def __init__(
        self, document: Document | None = None, /, *, seed: int | None = None, **retry: Unpack[RetrySettings]
    ) -> None:
        self._backoff = _core.Backoff(amend_settings(_core.Settings(), document, retry, "retry"), seed)

    def __iter__(self) -> Backoff:
        return self

    def __next__(self) -> float:
        return self._backoff.draw_next_delay_ms() / 1000

    def delay(self, retry: int) -> float:
        """Moves the sequence to one retry, and draws its delay.

        Args:
            retry: The retry's number, starting at 1.

        Returns:
            The delay in seconds.

        Raises:
            ValueError: `retry` is less than 1.
        """
        if retry < 1:
            raise ValueError(f"retry: expected 1 or more, not {retry}")
        return self._backoff.draw_delay_ms(retry) / 1000

    def reset(self) -> None:
        """Restarts the sequence at the first retry."""
        self._backoff.reset()


class Breaker(_TimedComponent):
    """A circuit breaker. Call `admit` before each attempt, and `record` after it.

    Args:
        document: A mapping, JSON text or a policy, whose `breaker` section is used.
        seed: Makes the jitter reproducible. The default is random.
        clock: Replaces the system clock, as in a test.
        **breaker: The keys of `yanagi.settings.BreakerSettings`, such as `failure_ratio`. They override `document`.

    Raises:
        ConfigError: A key is unknown, a value is out of range, or two values conflict.
    """

    def __init__(
        self,
        document: Document | None = None,
        /,
        *,
        seed: int | None = None,
        clock: Clock | None = None,
        **breaker: Unpack[BreakerSettings],
    ) -> None:
        super().__init__(clock)
        self._breaker = _core.Breaker(amend_settings(_core.Settings(), document, breaker, "breaker"), seed)
        self._rejections = create_rejection_factory("breaker")

    def admit(self) -> _core.Ticket:
        """Requests permission for one attempt.

        Returns:
            The ticket to pass to `record`.

        Raises:
            CircuitOpen: The breaker is open, or is half open with all its probes in progress.
        """
        admission = self._breaker.admit(self._read_clock_ms())
        if isinstance(admission, _core.Ending):
            raise self._rejections.create_error(admission)
        return admission

    def record(self, ticket: _core.Ticket, outcome: Outcome) -> None:
        """Records the outcome of an attempt. A ticket from before the breaker's last state change is ignored.

        Args:
            ticket: The ticket that `admit` returned for the attempt.
            outcome: The attempt's outcome, such as "success" or "transient".

        Raises:
            ValueError: `outcome` is not the name of an outcome.
        """
        self._breaker.record(ticket, outcome, self._read_clock_ms())

    @property
    def state(self) -> State:
        """The current state: "closed", "open" or "half_open"."""
        return self._breaker.get_state(self._read_clock_ms())

    def open(self) -> None:
        """Opens the breaker and holds it open until `reset()`."""
        self._breaker.open()

    def reset(self) -> None:
        """Closes the breaker and clears its statistics."""
        self._breaker.reset()


class Budget(_TimedComponent):
    """The token bucket that limits retries. It starts full.

    Args:
        document: A mapping, JSON text or a policy, whose `budget` section is used.
        clock: Replaces the system clock, as in a test.
        **budget: The keys of `yanagi.settings.BudgetSettings`, such as `ratio` and `burst`. They override `document`.

    Raises:
        ConfigError: A key is unknown, a value is out of range, or two values conflict.
    """

    def __init__(
        self, document: Document | None = None, /, *, clock: Clock | None = None, **budget: Unpack[BudgetSettings]
    ) -> None:
        super().__init__(clock)
        self._budget = _core.Budget(amend_settings(_core.Settings(), document, budget, "budget"))

    def withdraw(self) -> bool:
        """Takes a token for a retry.

        Returns:
            Whether there was a token. If not, do not retry.
        """
        return self._budget.withdraw(self._read_clock_ms())

    def deposit(self) -> None:
        """Adds `ratio` tokens for a successful call."""
        self._budget.deposit()

    def refund(self) -> None:
        """Puts back the token of a retry that succeeded or never ran."""
        self._budget.refund()

    @property
    def tokens(self) -> float:
        """The number of tokens in the bucket, which may have a fraction."""
        return self._budget.get_tokens(self._read_clock_ms())


class Reconnect(_TimedComponent):
    """Backoff for a long-lived connection. It resets only after a connection has lasted `reset_after`.

    Args:
        document: A mapping, JSON text or a policy, whose `retry` section is used.
        seed: Makes the jitter reproducible. The default is random.
        clock: Replaces the system clock, as in a test.
        **retry: The keys of `yanagi.settings.RetrySettings`, such as `base` and `cap`. They override `document`.

    Raises:
        ConfigError: A key is unknown, a value is out of range, or two values conflict.
    """

    def __init__(
        self,
        document: Document | None = None,
        /,
        *,
        seed: int | None = None,
        clock: Clock | None = None,
        **retry: Unpack[RetrySettings],
    ) -> None:
        super().__init__(clock)
        self._reconnect = _core.Reconnect(amend_settings(_core.Settings(), document, retry, "retry"), seed)

    def connected(self) -> None:
        """Records that a connection was established."""
        self._reconnect.handle_connect(self._read_clock_ms())

    def disconnected(self) -> float:
        """Records a lost or failed connection.

        Returns:
            The seconds to wait before reconnecting.
        """
        return self._reconnect.handle_disconnect(self._read_clock_ms()) / 1000

    @property
    def failures(self) -> int:
        """The number of lost or failed connections since the backoff was last reset."""
        return self._reconnect.failure_count

    def snapshot(self) -> bytes:
        """Returns the state, as bytes that every language can restore."""
        return self._reconnect.save_snapshot(self._read_clock_ms())

    def restore(self, snapshot: bytes | bytearray) -> None:
        """Restores the state that `snapshot` returned.

        Args:
            snapshot: The bytes of the snapshot.

        Raises:
            ValueError: `snapshot` is invalid.
        """
        self._reconnect.restore_snapshot(snapshot)
