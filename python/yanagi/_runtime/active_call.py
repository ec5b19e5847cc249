"""One protected call, from its start to its result. The sync, async and block loops all drive this class."""

from __future__ import annotations

from .._core import Call, CallOptions, format_duration, generate_request_id
from ..errors import Rejected
from .callables import (
    CO_ASYNC_GENERATOR,
    CO_COROUTINE,
    call_plain_function,
    format_function,
    get_code_flags,
    should_pass_arguments,
)
from .clocks import resolve_clock
from .endings import attach_ending, find_ending_since
from .limits import Charge
from .scopes import get_scope, get_scope_remaining_ms, is_retry_abandoned

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from typing import Any, Literal

    from .._core import CallLimits, Report, Scope, Step, _Outcome, _ResultKind
    from .limits import LimitOptions
    from .state import HasPolicyState

    On = type[BaseException] | Collection[type[BaseException]] | Callable[[Any], object]
    Classifier = Callable[[Any], _Outcome | Report | None]
    # Why an attempt's task was cancelled: by the attempt's own timer, or by other code.
    Interruption = Literal["timeout", "cancellation"]

# Each is called with the policy's name before every attempt. An error that it raises fails the attempt.
FAULT_INJECTORS: list[Callable[[str], object]] = []


class AbortCall(BaseException):
    """Raised within an attempt to end its call with the error in `args[0]`, which is neither classified nor retried."""


class CallConfig:
    """A policy and the validated options of `protect`, `attempts` or one HTTP request.

    `on` is a predicate or a tuple of exception classes.
    `single_use` means that sending the request consumes its body. `connect_timeout_ms` is set for an HTTP request,
    whose response gets an ending even if its first attempt succeeds. `bind_arguments` evaluates
    `limit_options` to `limits`. The other keywords are core call options.
    """

    def __init__(
        self,
        policy: HasPolicyState,
        *,
        on: On | None = None,
        classify: Classifier | None = None,
        idempotent: bool = False,
        read_only: bool = False,
        fallback: Callable[..., Any] | None = None,
        timeout_ms: int | None = None,
        request_id: str | None = None,
        single_use: bool = False,
        connect_timeout_ms: int | None = None,
        keeps_permit: bool = False,
        route: int = 0,
        client_timeout_ms: int = 0,
        limit_options: LimitOptions | None = None,
        limits: CallLimits | None = None,
    ) -> None:
        self.state = policy._state
        self.on = on
        self.classify = classify
        self.options = CallOptions(idempotent, read_only, fallback is not None, keeps_permit, route, client_timeout_ms)
        if timeout_ms is not None:
            self.options = self.options.with_timeout(timeout_ms)
        self.fallback = fallback
        self.fallback_takes_arguments = False
        self.request_id = request_id
        self.single_use = single_use
        self.connect_timeout_ms = connect_timeout_ms
        self.limit_options, self.limits = limit_options, limits

    def replace(self, **attributes: object) -> CallConfig:
        """Returns a copy with these attributes replaced."""
        config = object.__new__(CallConfig)
        config.__dict__.update(self.__dict__, **attributes)
        return config

    def bind_function(self, function: Callable[..., object] | None, is_async: bool) -> CallConfig:
        """Returns the config for calls of `function`, or for a call without arguments if it is None."""
        if (fallback := self.fallback) is None:
            return self
        if not is_async and get_code_flags(fallback) & (CO_COROUTINE | CO_ASYNC_GENERATOR):
            raise TypeError(f"fallback: {format_function(fallback)} is async, but the protected function is not")
        return self.replace(fallback_takes_arguments=True) if should_pass_arguments(fallback, function) else self

    def bind_arguments(self, /, *args: object, **kwargs: object) -> CallConfig:
        """Returns the config of one call with these arguments."""
        config = self
        if self.limit_options is not None:
            config = self.replace(limits=self.limit_options.evaluate(*args, **kwargs))
        if (fallback := self.fallback) is None or not self.fallback_takes_arguments:
            return config
        return config.replace(fallback=lambda cause: fallback(cause, *args, **kwargs))


def start_call(
    config: CallConfig, is_async: bool = False, started_call: Call | None = None, *, can_hedge: bool = True
) -> ActiveCall:
    """Starts a call in the current scope, or continues `started_call`, which the fast path could not admit at once."""
    native_call = started_call
    if native_call is None:
        state = config.state
        native_call = Call(state.engine, True)
        if config.limits is not None:
            native_call.set_limits(config.limits)
        # Read the time first, so that the inherited deadline is never extended.
        now_ms = state.read_clock_ms()
        overlap = is_async and can_hedge and not config.single_use and state.settings.is_hedged
        parent = get_scope()
        native_call.start(config.options, parent, is_async, get_scope_remaining_ms(parent), overlap, now_ms)
    call = ActiveCall(config, native_call)
    call.publish_step(call.step)
    return call


class ActiveCall:
    """Perform each `step` until its kind is "end", and then call `finish`. Call `close` if the loop exits early."""

    # The charge of the last attempt to start or complete, if the policy has a cost limit.
    _charge: Charge | None = None

    def __init__(self, config: CallConfig, native_call: Call) -> None:
        self.config = config
        self.state = config.state
        self.native_call = native_call
        self.step = native_call.step
        self._start_ms = native_call.step_time_ms
        self.request_id = config.request_id
        # The result or error of the last attempt to complete, and whether it was raised.
        self._last_attempt: tuple[Any, bool] | None = None
        self._is_aborted = self._is_abandoned = False
        # For each async attempt in progress, by number: moves its timer to the deadline of its scope.
        self.timer_updaters: dict[int, Callable[[Scope], None]] = {}

    def start_attempt(self) -> Scope | None:
        """Opens the attempt's scope, which the caller makes current. Returns None if an injected fault failed it."""
        state = self.state
        scope = self.native_call.open_attempt_scope(
            resolve_clock(state.own_clock),
            self.request_id,
            state.get_address(self.step.endpoint_index) if state.addresses else None,
            self.config.connect_timeout_ms,
        )
        if state.engine.has_cost_limit:
            self._charge = Charge(state, self.config.limits, self.native_call.step_time_ms)
            scope.set_charge(self._charge)
        try:
            for inject_fault in FAULT_INJECTORS[::-1]:
                inject_fault(state.name)
        except BaseException as error:
            self.handle_error(scope, error)
            return None
        return scope

    def handle_result(self, scope: Scope, result: object) -> None:
        scope.close()
        if self.native_call.is_running:
            self._report_attempt(scope, result, False, False)

    def handle_success(self, scope: Scope) -> None:
        """Completes an attempt that has no result to classify."""
        scope.close()
        self._last_attempt = None, False
        self.publish_step(self.native_call.report(scope.attempt_number, "success", self.state.read_clock_ms()))

    def handle_error(self, scope: Scope, error: BaseException, interruption: Interruption | None = None) -> None:
        scope.close()
        if not self.native_call.is_running:  # Another hedged attempt has ended the call.
            return
        if interruption == "timeout":
            error = self._convert_cancellation(scope, error)
        if interruption == "cancellation" or not isinstance(error, Exception):
            self.abort(error.args[0] if type(error) is AbortCall else error)
        else:
            self._report_attempt(scope, error, True, interruption == "timeout")

    def resume(self) -> None:
        if not self._cancel_if_abandoned():
            self.publish_step(self.native_call.resume(self.state.read_clock_ms()))

    def extend_attempt(self, scope: Scope, deadline_ms: int) -> None:
        if scope.extend_deadline(deadline_ms) and (update_timer := self.timer_updaters.get(scope.attempt_number)):
            update_timer(scope)

    def cancel(self) -> None:
        if not self.native_call.is_running:
            return
        try:
            now_ms = self.state.read_clock_ms()
        except Exception:  # The permit must be released even if the clock fails.
            now_ms = self.native_call.step_time_ms
        self.publish_step(self.native_call.cancel(now_ms))

    def close(self) -> None:
        """Cancels the call, and breaks the reference cycle through the last error's traceback."""
        try:
            self.cancel()
        finally:
            self._last_attempt = None

    def take_result(self) -> tuple[Any, bool]:
        """Returns the ended call's result or error, with its ending attached, and whether it is an error."""
        ending, last_attempt, self._last_attempt = self.step.ending, self._last_attempt, None
        assert ending is not None
        if last_attempt is None:
            return self.state.rejections.create_error(ending), True
        (value, is_error), is_success = last_attempt, ending.reason == "success"
        if self._charge is not None:
            self._charge.attach_to(value)
        if self.config.connect_timeout_ms is not None or is_error or not is_success or ending.attempts != 1:
            attach_ending(value, ending)
            is_failed_result = not is_success and not is_error and not self.needs_fallback()
            if is_failed_result and (parent := self.native_call.parent) is not None:
                parent.set_failed_result(True)
        return last_attempt

    def needs_fallback(self) -> bool:
        """Whether `finish` will return the result of the fallback."""
        if self.config.fallback is None or self._is_aborted:
            return False
        # The dependency has failed for an abandoned call too, and its fallback may have work to save.
        return self._is_abandoned or ((ending := self.step.ending) is not None and ending.allows_fallback)

    def finish(self) -> Any:
        """Raises the ended call's error, or returns its result or that of its fallback."""
        value, is_error = self.take_result()
        if (fallback := self.config.fallback) is not None and self.needs_fallback():
            return fallback(value)
        if not is_error:
            return value
        context = value.__context__
        try:
            raise value
        finally:
            # `raise` overwrites the context if the caller is handling another error.
            if context is not None:
                object.__setattr__(value, "__context__", context)
            del value, context  # The traceback refers to this frame.

    def publish_step(self, step: Step) -> None:
        """Makes `step` current, wakes queued calls and notifies listeners."""
        previous_step, self.step = self.step, step
        try:
            self.state.dispatch_events()
            if self.state.has_listeners():
                self._emit_step(step, previous_step)
        except BaseException:
            self.cancel()
            raise

    def _emit_step(self, step: Step, previous_step: Step) -> None:
        is_rate_polled = self.state.engine.has_cost_limit or self.state.fleet is not None
        is_polled = step.cause == "queue" or (step.cause == "rate" and is_rate_polled)
        is_still_queued = is_polled and step is not previous_step and step.cause == previous_step.cause
        if step.cause in ("attempts", "store") or is_still_queued:
            return
        if self.request_id is None:
            parent = self.native_call.parent
            self.request_id = (parent and parent.find_request_id()) or generate_request_id()
        fields = self.state.get_step_fields(step)
        fields["request_id"] = self.request_id
        fields["attempt"] = self.native_call.attempt_count
        fields["elapsed"] = max(self.native_call.step_time_ms - self._start_ms, 0) / 1000
        if self._last_attempt is not None:
            value, is_error = self._last_attempt
            fields["error" if is_error else "result"] = value
        self.state.emit_event(fields)

    def _report_attempt(self, scope: Scope, value: Any, is_error: bool, timed_out: bool) -> None:
        now_ms = self.state.read_clock_ms()
        try:
            report = self.classify_attempt(scope, value, is_error, timed_out, now_ms)
        except BaseException as classifier_error:
            self.abort(classifier_error)
            return
        self._last_attempt, self._charge = (value, is_error), self._charge and scope.charge
        step = self.native_call.report(scope.attempt_number, report, now_ms)
        if step.kind == "end" or not self._cancel_if_abandoned():
            self.publish_step(step)

    def _cancel_if_abandoned(self) -> bool:
        self._is_abandoned = is_retry_abandoned(self.native_call)
        if self._is_abandoned:
            self.cancel()
        return self._is_abandoned

    def classify_attempt(
        self, scope: Scope, value: Any, is_error: bool, timed_out: bool, now_ms: int
    ) -> _Outcome | Report:
        """Collects the facts about the attempt, from which the core derives its report."""
        config = self.config
        report = None if config.classify is None else call_plain_function(config.classify, value, "classify")
        if report is None and not is_error:
            return "success"
        on: Any = config.on if is_error else None
        if isinstance(on, tuple):
            is_listed = isinstance(value, on)
        else:
            is_listed = on is not None and bool(call_plain_function(on, value, "on"))
        cause = find_ending_since(value, scope.ending_serial)
        kind: _ResultKind = "error"
        if not is_error:
            kind = "value"
        elif isinstance(value, Rejected):
            kind = "nested_rejection"
        elif isinstance(value, TimeoutError) and cause is not None:
            kind = "nested_timeout"
        is_expired = timed_out or (scope.deadline_ms is not None and now_ms >= scope.deadline_ms)
        is_broad_match = is_listed and (is_expired or kind == "nested_timeout") and not _is_timeout_listed(on, value)
        return scope.classify_attempt(kind, report, (is_listed, is_broad_match), is_expired, config.single_use, cause)

    def abort(self, error: BaseException) -> None:
        """Ends the call with an error that is not a failure of the dependency, so no fallback may replace it."""
        self._last_attempt, self._is_aborted = (error, True), True
        self.cancel()

    def _convert_cancellation(self, scope: Scope, error: BaseException) -> BaseException:
        from asyncio import CancelledError

        if not isinstance(error, CancelledError):
            return error
        timeout = format_duration(scope.attempt_timeout_ms or 0)
        converted = TimeoutError(f"{self.state.name}: attempt {scope.attempt_number} timed out after {timeout}")
        converted.__cause__ = error
        return converted


class Permit:
    """The concurrency permit of a call with `keeps_permit`. Garbage collection also releases it."""

    def __init__(self, call: ActiveCall) -> None:
        self._state = call.state
        self._native_call: Call | None = call.native_call

    def release(self) -> None:
        native_call, self._native_call = self._native_call, None
        if native_call is not None:
            native_call.release_permit()
            self._state.dispatch_events()

    __del__ = release


def _is_timeout_listed(on: On | None, error: BaseException) -> bool:
    """Whether `on` names the timeout that `error` stands for, or the error proves that nothing was sent."""
    for item in on if isinstance(on, tuple) else ():
        # The timeout errors of libraries share no base class.
        if item is TimeoutError or (isinstance(error, item) and "Timeout" in item.__name__):
            return True
    from .._known_errors import classify_error

    return (report := classify_error(error)) is not None and report.outcome == "transient"
