"""Performs the I/O that the core's execution state machine requests: store operations, timers and logging."""

import contextlib
import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from .._core import Ending
from .._core.idempotency import ExecutionMachine
from .._runtime.endings import find_ending
from .._runtime.scopes import Scope, open_scope
from .._runtime.steps import Steps, arun_steps, run_steps
from ._background import CancelTimer, Executor, await_future, wait_for_future
from ._errors import (
    FunctionMismatch,
    IdempotencyError,
    InFlight,
    LeaseLost,
    OutcomeUnknown,
    PayloadMismatch,
    StoreFull,
    StoreUnavailable,
)
from ._functions import NO_FUNCTIONS, ProtectedFunctions
from ._options import HandlerOptions, Happened
from ._repository import Record
from ._results import LostResult
from ._run import CURRENT_RUN, Run

logger = logging.getLogger("yanagi.idempotency")

_STEP_ERRORS = {"in_flight": InFlight, "mismatch": PayloadMismatch, "unknown": OutcomeUnknown, "lease_lost": LeaseLost}
_CLAIM_OPERATIONS = ("claim", "take_unknown")
_EVENT_MESSAGES = {
    "renewal_failed": (logging.WARNING, "%s: could not renew the lease of record %s"),
    "final_write_failed": (logging.ERROR, "%s: could not complete the final write of record %s, which will be unknown"),
    "final_write_timed_out": (logging.ERROR, "%s: the final write of record %s timed out, so it may become unknown"),
    "final_write_rejected": (logging.WARNING, "%s: the lease of record %s expired, and another call took it over"),
    "unknown_without_effect": (
        logging.WARNING,
        "%s: record %s is unknown, although a dependency was unavailable and no effect was observed. "
        "If the handler's effects go through policies, pass marks_effect=True, which releases such a key",
    ),
}


class Execution:
    """One idempotent call. Run user code inside `with`, report it to a `handle_*` method, then wait for a step."""

    result: Any = None
    """The return value of the handler, or the result that `on_unknown` found."""
    store_error: Exception | None = None
    _cancel_timer: CancelTimer | None = None

    def __init__(
        self,
        machine: ExecutionMachine,
        run: Run,
        record: Record,
        executor: Executor | None,
        options: HandlerOptions,
        functions: ProtectedFunctions = NO_FUNCTIONS,
    ) -> None:
        self.run = run
        self.options = options
        self._machine = machine
        self._record = record
        self._executor = executor
        self._functions = functions
        self._scopes: list[Scope] = []
        self._pending_operation = machine.poll_outputs()[0]

    def __enter__(self) -> None:
        # A WSGI application is entered once for each chunk. Only the scopes in which calls were made matter.
        if self._scopes and not (self._scopes[-1].nested_ending or self._scopes[-1].write_state):
            self._scopes.pop()
        self._scopes.append(open_scope())
        self._context_token = CURRENT_RUN.set(self.run)

    def __exit__(self, *_: object) -> None:
        self._scopes[-1].close()
        # The garbage collector closes an unfinished coroutine in another context.
        with contextlib.suppress(ValueError):
            CURRENT_RUN.reset(self._context_token)

    def has_handler_ended(self) -> bool:
        return self._machine.has_handler_ended()

    def wait_for_step(self) -> str:
        """Performs the pending store operations, and returns the name of the caller's next step."""
        return run_steps(self._advance_to_step(wait_for_future))

    async def await_step(self) -> str:
        if self._executor is not None and self._pending_operation in _CLAIM_OPERATIONS:
            from .._runtime.awaiting import require_current_task  # A blocking program should not import asyncio.

            require_current_task()
        return await arun_steps(self._advance_to_step(await_future))

    def handle_finding(self, finding: object) -> None:
        if isinstance(finding, Happened):
            self._set_result(finding.result)
        elif finding not in ("rerun", "refuse"):
            raise TypeError(f'on_unknown must return Happened(result), "rerun" or "refuse", not {finding!r}')
        self._queue_outputs(self._machine.handle_finding("happened" if isinstance(finding, Happened) else str(finding)))

    def handle_success(self, result: object) -> None:
        self._set_result(result)
        self._queue_outputs(self._machine.handle_success())

    def handle_response(self, status: int, stored_response: bytes | LostResult) -> None:
        self._set_result(stored_response)
        self._queue_outputs(self._machine.handle_response(status, self._list_nested_calls()))

    def handle_failure(self, error: BaseException) -> None:
        if self._machine.has_handler_ended():
            return
        try:
            is_listed = self.options.matches_release_on(error)
        except Exception:
            logger.exception("%s: release_on raised an error, which counts as no match", self.run.scope)
            is_listed = False
        self._queue_outputs(self._machine.handle_failure(is_listed, find_ending(error), self._list_nested_calls()))

    def record_retained_ending(self, scope: Scope | None, status: int | None = None) -> None:
        """Tells the server middleware's `scope` if a retry cannot run the handler. Pass `status` before the end."""
        if status is None:
            ending = self._machine.get_retained_ending()
        else:
            ending = self._machine.predict_retained_ending(status, self._list_nested_calls())
        if scope is not None and ending is not None:
            scope.record_ending(ending)

    def stop_lease_renewal(self) -> None:
        """Lets the lease expire, for a handler that will never report its end."""
        self._machine.stop_renewal()

    def create_error(self, step: str) -> IdempotencyError | None:
        """Returns the error for a final `step` that has one."""
        scope, key = self.run.scope, self.run.key
        if step == "full":
            return StoreFull(scope, key, self._record.needed_capacity)
        if step == "other_function":
            stored_name = self._record.stored_function.decode(errors="replace")
            return FunctionMismatch(scope, key, (self._functions.own_name, stored_name))
        if step in ("store_failed", "timed_out"):
            cause = self.store_error or TimeoutError("the store did not answer within store_timeout or the deadline")
            error = StoreUnavailable(scope, key, f"{type(cause).__name__}: {cause}")
            error.__cause__ = cause
            return error
        return _STEP_ERRORS[step](scope, key) if step in _STEP_ERRORS else None

    def read_stored_result(self) -> Any:
        return self._record.read_result()

    def return_or_raise(self, step: str) -> Any:
        """Converts a final `step` to the caller's result or error."""
        if step == "succeeded":
            return self.result
        if error := self.create_error(step):
            raise error
        return self.options.decode_result(self._record.read_result(), self.run.scope, self._record.key)

    def _set_result(self, result: object) -> None:
        self.result = result
        try:
            encoded = self.options.encode_result(result)
        except Exception as error:
            encoded = LostResult(f"codec.encode raised {error!r}")
        if (lost_reason := self._record.set_result(encoded)) is not None:
            logger.warning("%s: a replay of this call will raise ResultLost: %s", self.run.scope, lost_reason)

    def _list_nested_calls(self) -> list[tuple[Ending | None, int]]:
        return [(scope.nested_ending, scope.write_state) for scope in self._scopes]

    def _queue_outputs(self, outputs: tuple[str | None, list[str]]) -> None:
        self._pending_operation = self._log_events(outputs) or self._pending_operation

    def _log_events(self, outputs: tuple[str | None, list[str]], error: Exception | None = None) -> str | None:
        """Logs the events in `outputs`, and returns its operation."""
        operation, events = outputs
        for event in events:
            if event in _EVENT_MESSAGES:
                logger.log(*_EVENT_MESSAGES[event], self.run.scope, self.run.stable_key, exc_info=error)
        return operation

    def _perform_operations(self, operation: str | None) -> Steps[None]:
        """Performs `operation`, and each operation that follows from its answer."""
        while operation:
            try:
                answer = yield from self._record.perform_operation(operation, self._machine.effect)
            except Exception as error:
                self.store_error = self.store_error or error
                operation = self._log_events(self._machine.handle_store_error(operation), error)
            else:
                if operation == "claim":
                    answer = self._functions.check_answer(answer, self._record.stored_function)
                operation = self._log_events(self._machine.handle_answer(operation, answer))

    def _advance_to_step(self, wait: Callable[[Any, float | None], Any]) -> Steps[str]:
        operation, self._pending_operation = self._pending_operation, None
        if self._executor is None:
            yield from self._perform_operations(operation)
        elif operation:
            self._cancel_background_timer()
            yield from self._wait_for_operations(self._executor, operation, wait)
        return self._machine.poll_step()

    def _wait_for_operations(
        self, executor: Executor, operation: str, wait: Callable[[Any, float | None], Any]
    ) -> Steps[None]:
        """While the caller waits, it fires the machine's timer itself, so that a busy pool cannot delay a timeout."""
        machine = self._machine
        timeout_seconds, is_waiting = machine.poll_timeout(), True
        future = first_future = self._start_operations(executor, operation)
        try:
            while is_waiting:
                if (yield wait(future, timeout_seconds)):
                    future.result()
                    if not machine.is_waiting():
                        return
                    future = Future()  # It never finishes: only the backoff timer is pending.
                operation_to_retry = self._log_events(machine.handle_timeout())
                timeout_seconds, is_waiting = machine.poll_timeout(), machine.is_waiting()
                future = self._start_operations(executor, operation_to_retry) or future
            self._restart_background_timer(executor)
        except BaseException:
            self._start_operations(executor, self._log_events(machine.handle_cancel()))
            self._restart_background_timer(executor)
            raise
        finally:
            if operation in _CLAIM_OPERATIONS:
                executor.cancel_if_queued(first_future)

    def _start_operations(self, executor: Executor, operation: str | None) -> Any:
        if operation is None:
            return None
        return executor.start_steps(
            self._perform_in_background(executor, operation), operation not in _CLAIM_OPERATIONS
        )

    def _perform_in_background(self, executor: Executor, operation: str | None) -> Steps[None]:
        yield from self._perform_operations(operation)
        self._restart_background_timer(executor)

    def _cancel_background_timer(self) -> None:
        cancel_timer, self._cancel_timer = self._cancel_timer, None
        if cancel_timer:
            cancel_timer()

    def _restart_background_timer(self, executor: Executor) -> None:
        """Schedules a lease renewal, or the retry of a write that the caller is no longer waiting for."""
        if not self._machine.is_waiting() and (delay_seconds := self._machine.poll_timeout()) is not None:
            self._cancel_background_timer()
            self._cancel_timer = executor.schedule_steps(delay_seconds, self._fire_background_timer(executor))

    def _fire_background_timer(self, executor: Executor) -> Steps[None]:
        if not self._machine.is_waiting():
            operation = self._log_events(self._machine.handle_timeout())
            self._restart_background_timer(executor)
            yield from self._perform_in_background(executor, operation)
