"""Tools for testing code that uses yanagi. Each applies to every policy, including those created at import time.

With pytest, the fixtures `yanagi_clock` and `yanagi_no_wait` need no import.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from ._runtime.active_call import FAULT_INJECTORS
from ._runtime.clocks import reset_global_state
from ._runtime.policy import Policy
from ._runtime.virtual_clock import SkippingClock, VirtualClock

__all__ = ["Fault", "VirtualClock", "inject_faults", "no_wait", "reset", "virtual_clock"]

# The clock and seed of each active `with` block, innermost last.
_clock_stack: list[tuple[VirtualClock | None, int | None]] = [(None, None)]


def reset() -> None:
    """Resets the health and counters of every policy. Listeners and settings are preserved."""
    reset_global_state(*_clock_stack[-1])


def virtual_clock(seed: int = 0) -> AbstractContextManager[VirtualClock]:
    """Runs every policy on a virtual clock within a `with` block: time advances only in waits, which return at once.

    Policies are reset on entry and on exit. A policy that was created with its own clock or seed keeps it.

    Args:
        seed: Determines the jitter.

    Returns:
        A context manager whose value is the clock.
    """
    return _use_clock(VirtualClock(), seed)


def no_wait(seed: int = 0) -> AbstractContextManager[VirtualClock]:
    """Skips every wait within a `with` block. Real time passes too, so timeouts and deadlines still expire.

    Policies are reset on entry and on exit. A policy that was created with its own clock or seed keeps it.

    Args:
        seed: Determines the jitter.

    Returns:
        A context manager whose value is the clock.
    """
    return _use_clock(SkippingClock(), seed)


@contextmanager
def _use_clock(clock: VirtualClock, seed: int) -> Iterator[VirtualClock]:
    _clock_stack.append((clock, seed))
    try:
        reset()
        yield clock
    finally:
        _clock_stack.remove((clock, seed))
        reset()


@dataclass(eq=False)
class Fault:
    """An active fault injection, as `inject_faults` yields it.

    Attributes:
        error: The exception, or the class or function that creates one.
        rate: The probability of a fault in each attempt.
        times: The maximum number of faults, or None for no limit.
        policy: The name of the affected policy, or None for all.
        rng: The random generator that selects attempts.
        count: The number of attempts in which it has raised.
    """

    error: BaseException | Callable[[], BaseException]
    rate: float
    times: int | None
    policy: str | None
    rng: random.Random
    count: int = 0

    def _raise_if_selected(self, policy: str) -> None:
        if self.policy in (None, policy) and self.count != self.times and self.rng.random() < self.rate:
            self.count += 1
            raise self.error if isinstance(self.error, BaseException) else self.error()


@contextmanager
def inject_faults(
    error: BaseException | Callable[[], BaseException] = ConnectionRefusedError,
    *,
    rate: float = 1,
    times: int | None = None,
    policy: Policy | str | None = None,
    seed: int = 0,
) -> Iterator[Fault]:
    """Makes attempts raise an error instead of running, within a `with` block.

    Args:
        error: An exception, or a class or function that creates one.
        rate: The probability of a fault in each attempt, from 0 to 1.
        times: The maximum number of faults. The default is no limit.
        policy: The only policy to affect, or its name. The default is every policy.
        seed: Determines which attempts `rate` selects.

    Yields:
        The fault, whose `count` is the number of attempts in which it has raised.

    Raises:
        TypeError: `error` is neither an exception nor callable.
        ValueError: `rate` is out of range.
    """
    if not 0 <= rate <= 1:
        raise ValueError(f"rate: {rate} is outside the range 0 to 1")
    if not (isinstance(error, BaseException) or callable(error)):
        raise TypeError(f"error: expected an exception, or a class or function that creates one, not {error!r}")
    name = policy.name if isinstance(policy, Policy) else policy
    fault = Fault(error, rate, times, name, random.Random(seed))
    FAULT_INJECTORS.append(fault._raise_if_selected)
    try:
        yield fault
    finally:
        FAULT_INJECTORS.remove(fault._raise_if_selected)
