"""Tracks one HTTP attempt: the progress of its bodies, and the time that it waits on the client's side."""

from collections.abc import Iterator
from contextvars import ContextVar

from .._core import Report, Scope, read_system_clock_ms
from .._core.http import POOL_TIMEOUT, OutgoingRequest, attribute_failure
from .._runtime.active_call import ActiveCall
from .._runtime.scopes import get_scope, get_scope_remaining_ms

# A longer request body is written in chunks of this size, so that its progress can be observed.
CHUNK_SIZE = 64 * 1024

_transfer: ContextVar["Transfer | None"] = ContextVar("yanagi.transfer", default=None)
get_transfer = _transfer.get


class Transfer:
    """The current attempt of `call`. `get_transfer` returns it until it is closed."""

    def __init__(self, call: ActiveCall, request: OutgoingRequest) -> None:
        scope = get_scope()
        assert scope is not None
        self._scope: Scope = scope
        self._call: ActiveCall | None = call
        self._request = request
        self.idle_timeout_ms = request.idle_timeout_ms
        self._read_clock_ms = read_system_clock_ms if scope.clock is None else call.state.read_clock_ms
        self._progress_ms = call.native_call.step_time_ms
        self._wait_start_ms: int | None = None
        self._client_wait_ms = 0
        self._is_waiting_for_connection = False
        self._token = _transfer.set(self)

    def close(self) -> None:
        self._call = None
        if self._wait_start_ms is not None:
            self._add_client_wait(self._read_clock_ms())
        try:
            _transfer.reset(self._token)
        except ValueError:  # The garbage collector closes an abandoned coroutine in another context.
            return

    def start_pool_wait(self) -> None:
        """Call this only if `end_client_wait` is certain to be called before anything is sent."""
        self._is_waiting_for_connection = True
        self._wait_start_ms = self._read_clock_ms()

    def end_pool_wait(self) -> None:
        if self._is_waiting_for_connection:
            self.end_client_wait()

    def start_client_wait(self) -> None:
        self._wait_start_ms = self._read_clock_ms()

    def end_client_wait(self) -> None:
        self._is_waiting_for_connection = False
        self._add_client_wait(now_ms := self._read_clock_ms())
        if now_ms > self._progress_ms:
            self.record_progress()

    def record_progress(self) -> None:
        """Restarts the attempt's timeout, unless the policy writes it."""
        call, scope, now_ms = self._call, self._scope, self._read_clock_ms()
        if call is None or now_ms <= self._progress_ms:
            return
        self._progress_ms = now_ms
        timeout_ms = self._request.compute_timeout_after_progress(scope.attempt_timeout_ms, self.get_caller_ms())
        if timeout_ms is not None:
            call.extend_attempt(scope, now_ms + timeout_ms)

    def get_remaining_ms(self) -> int | None:
        """Returns the time until the attempt's deadline, or None if it has none or is closed."""
        if self._call is None or (deadline_ms := self._scope.deadline_ms) is None:
            return None
        remaining_ms = deadline_ms - self._read_clock_ms()
        return remaining_ms if remaining_ms > 0 else 0

    def get_caller_ms(self) -> int | None:
        """Returns the time until the nearest deadline that encloses the call."""
        return None if self._call is None else get_scope_remaining_ms(self._call.native_call.parent)

    def attribute_failure(self, result_or_error: object, report: Report | None) -> Report | None:
        """Marks a failure of the closed attempt as the client's own, if it is."""
        if report is None or report.outcome == "cancelled":
            return report
        if self._is_waiting_for_connection and isinstance(result_or_error, TimeoutError):
            return POOL_TIMEOUT
        return attribute_failure(report, self._client_wait_ms, self._scope.attempt_timeout_ms)

    def _add_client_wait(self, now_ms: int) -> None:
        start_ms, self._wait_start_ms = self._wait_start_ms, None
        if start_ms is not None and now_ms > start_ms:
            self._client_wait_ms += now_ms - start_ms


def split_chunk(chunk: bytes) -> Iterator[bytes]:
    if not isinstance(chunk, bytes | bytearray) or len(chunk) <= CHUNK_SIZE:
        return iter((chunk,))
    return (chunk[start : start + CHUNK_SIZE] for start in range(0, len(chunk), CHUNK_SIZE))
