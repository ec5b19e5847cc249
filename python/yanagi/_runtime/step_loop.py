"""The public step loop, for programs that run attempts and wait by themselves."""

from collections.abc import Callable
from datetime import timedelta

from .. import _core
from ..events import Outcome, Step
from .callables import validate_plain_function
from .limits import Charge
from .policy import Policy
from .scopes import get_remaining_ms, get_scope, is_retry_abandoned


class Call:
    """One call whose attempts and waits you perform yourself. Call `start`, then perform each step until it ends.

    A call that is garbage collected is not cancelled: its permit is released when its lease expires.

    Args:
        policy: The policy that decides each step.
        on_wake: Is called with no arguments, on any thread, when a call in the concurrency queue may resume.

    Raises:
        TypeError: `policy` is not a `Policy`, or `on_wake` is not a plain function.
    """

    def __init__(self, policy: Policy, *, on_wake: Callable[[], object] | None = None) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(f"policy: expected a yanagi.Policy, not {policy!r}")
        if on_wake is not None:
            validate_plain_function(on_wake, "on_wake", "no arguments")
        self._state = policy._state
        self._native_call = _core.Call(self._state.engine, False)
        self._on_wake = on_wake
        self._limits: _core.CallLimits | None = None
        self._charge: Charge | None = None

    def start(
        self,
        *,
        idempotent: bool = False,
        read_only: bool = False,
        deadline: str | timedelta | None = None,
        overlap: bool = False,
        asynchronous: bool = False,
        has_fallback: bool = False,
        reentrant: bool = False,
        keeps_permit: bool = False,
        route: int = 0,
        client_timeout: str | timedelta | None = None,
        cost: float | None = None,
        limit_key: str | int | None = None,
    ) -> Step:
        """Starts the call.

        Args:
            idempotent: Allows a retry after an attempt that may have taken effect.
            read_only: Allows a read-only endpoint to serve the call.
            deadline: Limits the call, with its retries. It cannot extend the policy's timeouts or an enclosing
                deadline.
            overlap: You can run a hedge concurrently with an attempt.
            asynchronous: Its waits block no thread, so `breaker.max_waiters` applies to it.
            has_fallback: You prefer a fallback to waiting for an open breaker.
            reentrant: An enclosing step loop holds a permit of this policy, so this call takes none.
            keeps_permit: Its permit lasts until `release_permit`, unless it is cancelled or rejected.
            route: A number from 1 to 65535. An open breaker admits a call whose route has not failed.
            client_timeout: The timeout that was set on the client, which may extend the policy's.
            cost: What each attempt is charged against `rate.cost_limit`. The default is 1.
            limit_key: Identifies a tenant that has its own concurrency, rate and cost limits.

        Returns:
            The first step. If the policy rejects the call, that is an "end" step with no attempts.

        Raises:
            ValueError: A duration is invalid, or `cost` exceeds `rate.cost_limit`.
        """
        client_ms = 0 if client_timeout is None else _core.extract_clamped_ms(client_timeout, "client_timeout")
        options = _core.CallOptions(idempotent, read_only, has_fallback, keeps_permit, route, client_ms, reentrant)
        own_ms = None if deadline is None else _core.extract_clamped_ms(deadline, "deadline")
        deadline_ms = min((ms for ms in (own_ms, get_remaining_ms()) if ms is not None), default=None)
        self._limits, self._charge = _core.CallLimits(cost, limit_key), None
        self._native_call.set_limits(self._limits)
        return self._advance(self._native_call.start, options, get_scope(), asynchronous, deadline_ms, overlap)

    def report(self, attempt: int, outcome: Outcome | _core.Report) -> Step:
        """Reports how an attempt ended.

        Args:
            attempt: The `attempt` number of the step that started it.
            outcome: The name of an outcome, or a `Report`.

        Returns:
            The next step.

        Raises:
            ValueError: `outcome` is not the name of an outcome.
        """
        return self._advance(self._native_call.report, attempt, outcome)

    def resume(self) -> Step:
        """Continues after a wait, or when a hedge is due.

        Returns:
            The next step. If it is called early, that is the rest of the wait.
        """
        return self.cancel() if is_retry_abandoned(self._native_call) else self._advance(self._native_call.resume)

    def cancel(self) -> Step:
        """Ends the call on behalf of its caller, and releases its permit.

        Returns:
            The "end" step.
        """
        return self._advance(self._native_call.cancel)

    def correct_cost(self, cost: float) -> None:
        """Replaces the cost that the latest attempt was charged, even after the call has ended.

        Args:
            cost: The real cost, which is rounded up.

        Raises:
            RuntimeError: The call has made no attempt.
            ValueError: `cost` is negative or not finite.
        """
        if self._charge is None:
            raise RuntimeError("correct_cost() was called before the call's first attempt")
        self._charge.correct_cost(cost)

    def release_permit(self) -> None:
        """Releases the permit of an ended call that was started with `keeps_permit`."""
        self._native_call.release_permit()
        self._state.dispatch_events()

    def __del__(self) -> None:
        if hasattr(self, "_native_call"):  # `__init__` may have raised.
            self._state.wake_callbacks.pop(self._native_call.id, None)

    def _advance(self, method: Callable[..., _core.Step], *args: object) -> Step:
        state, call_id = self._state, self._native_call.id
        # Register first: another thread may release a permit as soon as the call is queued.
        if self._on_wake is not None:
            state.wake_callbacks[call_id] = self._on_wake
        step = method(*args, state.read_clock_ms())
        if step.kind == "attempt":
            self._charge = Charge(state, self._limits, self._native_call.step_time_ms)
        if step.cause != "queue":
            state.wake_callbacks.pop(call_id, None)
        state.dispatch_events()
        fields = state.get_step_fields(step)
        if state.has_listeners():
            state.emit_event(fields)
        return Step(**fields)
