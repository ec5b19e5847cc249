"""Runs the RPCs of a blocking channel. A future or a stream runs its attempts in a thread, as its stub cannot block."""

import concurrent.futures
import contextlib
import contextvars
import copy
import threading
from collections.abc import Callable
from types import SimpleNamespace, TracebackType
from typing import Any

import grpc

from .._runtime.active_call import Permit
from .._runtime.calls import run_loop
from .._runtime.scopes import remaining
from .rpc import ChannelConfig, Rpc, create_cancellation_error, create_timeout_error, to_rpc_error

Continuation = Callable[[Any, Any], Any]

_COPIED_DETAILS = ("method", "metadata", "credentials", "wait_for_ready", "compression")
_NO_MESSAGE = object()


def run_unary_rpc(config: ChannelConfig, continuation: Continuation, details: Any, request: Any) -> Any:
    if _is_future_continuation(continuation):
        return BackgroundCall(_Attempts(config, continuation, details, request, is_stream=False))
    rpc = Rpc(config, details)

    def run_attempt() -> Any:
        outcome = continuation(_build_details(details, rpc), request)
        outcome.result()
        return outcome

    with rpc.open_scope():
        return run_loop(rpc.start_call(), run_attempt)


def start_stream(config: ChannelConfig, continuation: Continuation, details: Any, request: Any) -> "Stream":
    return Stream(_Attempts(config, continuation, details, request, is_stream=True))


def _is_future_continuation(continuation: Continuation) -> bool:
    """grpcio has no public way to tell `stub.Method.future()` from `stub.Method()` before an attempt is sent."""
    return ".future." in getattr(continuation, "__qualname__", "")


def _build_details(details: Any, rpc: Rpc) -> Any:
    fields = {name: getattr(details, name) for name in _COPIED_DETAILS if hasattr(details, name)}
    return SimpleNamespace(**fields, timeout=rpc.compute_attempt_timeout())


class _Cancelled(BaseException):
    """Ends the call loop as a cancellation, which an `Exception` would not."""


class _Attempts:
    """The thread that runs an RPC's attempts. It has no reference to the caller's object, which may be collected."""

    def __init__(
        self, config: ChannelConfig, continuation: Continuation, details: Any, request: Any, is_stream: bool
    ) -> None:
        self._rpc = rpc = Rpc(config, details, is_stream)
        request = copy.deepcopy(request)  # The caller may modify its message once the stub has returned.
        self._send: Callable[[], Any] = lambda: continuation(_build_details(details, rpc), request)
        self._is_stream = is_stream
        self._condition = threading.Condition()
        self._is_cancelled = False
        self.current_call: Any = None
        self.first_message: Any = _NO_MESSAGE
        self.outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()
        """The call of the attempt that succeeded, or the error."""
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(self._run_attempts,), name="yanagi-grpc", daemon=True).start()

    def cancel(self) -> bool:
        with self._condition:
            self._is_cancelled, call = True, self.current_call
        was_pending = self.outcome.cancel()
        self._notify_waiters()
        return bool(call is not None and call.cancel()) or was_pending

    def commit(self) -> Any:
        """Makes the current or next attempt the last. Returns its call, or None if the RPC has failed."""
        with self._condition:
            self._rpc.is_committed = True
            self._condition.wait_for(lambda: self.current_call is not None or self.outcome.done())
            return self.current_call

    def _run_attempts(self) -> None:
        permit = None
        try:
            with self._rpc.open_scope():
                active_call = self._rpc.start_call()
                permit = Permit(active_call)
                run_loop(active_call, self._run_attempt)
        except BaseException as error:
            if permit is not None:
                permit.release()
            self._complete(self.outcome.set_exception, error)
        else:
            self.current_call.add_done_callback(lambda _call: permit.release())
            self._complete(self.outcome.set_result, self.current_call)

    def _run_attempt(self) -> None:
        """Does not return the call, because it is an `RpcError` whose classification would wait for its status."""
        with self._condition:
            if self._is_cancelled:
                raise _Cancelled
            self.current_call = call = self._send()
            self._condition.notify_all()
        try:
            if self._is_stream:
                self.first_message = _read_first_message(call)
            else:
                call.result()
        except Exception:
            with self._condition:
                self.current_call = None
                if self._is_cancelled:
                    raise _Cancelled from None
            raise

    def _complete(self, set_outcome: Callable[[Any], None], value: object) -> None:
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # The caller has cancelled the RPC.
            set_outcome(value)
        self._notify_waiters()

    def _notify_waiters(self) -> None:
        with self._condition:
            self._condition.notify_all()


def _read_first_message(call: Any) -> Any:
    """The attempt's timeout cannot be the gRPC deadline, which would also end the rest of the stream."""
    if (seconds := remaining()) is None:
        return next(call, _NO_MESSAGE)
    is_expired = threading.Event()

    def expire_attempt() -> None:
        is_expired.set()
        call.cancel()

    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire_attempt)
    timer.daemon = True
    timer.start()
    try:
        message = next(call, _NO_MESSAGE)
    except grpc.RpcError:
        if not is_expired.is_set():
            raise
    finally:
        timer.cancel()
        timer.join()
    if is_expired.is_set():
        raise create_timeout_error(TimeoutError(f"the stream's first message timed out after {seconds:g} s"))
    return message


class BackgroundCall(grpc.Call, grpc.Future):  # type: ignore[type-arg]
    """The future of an RPC. Its status and metadata are those of the last attempt."""

    def __init__(self, attempts: _Attempts) -> None:
        self._attempts, self._outcome = attempts, attempts.outcome

    def initial_metadata(self) -> Any:
        return (self._attempts.commit() or self._wait_for_status()).initial_metadata()

    def trailing_metadata(self) -> Any:
        return self._wait_for_status().trailing_metadata()

    def code(self) -> Any:
        return self._wait_for_status().code()

    def details(self) -> Any:
        return self._wait_for_status().details()

    def time_remaining(self) -> Any:
        call = self._attempts.current_call
        return None if call is None else call.time_remaining()

    def cancel(self) -> bool:
        return self._attempts.cancel()

    def cancelled(self) -> bool:
        call = self._get_final_call()
        return bool(call.cancelled()) if call is not None else self._outcome.cancelled()

    def done(self) -> bool:
        call = self._get_final_call()
        return bool(call.done()) if call is not None else self._outcome.done()

    def running(self) -> bool:
        return not self.done()

    def is_active(self) -> bool:
        return not self.done()

    def result(self, timeout: float | None = None) -> Any:
        if (error := self._wait_for_error(timeout)) is not None:
            raise error
        return self._outcome.result().result(timeout)

    def exception(self, timeout: float | None = None) -> Any:
        error = self._wait_for_error(timeout)
        return self._outcome.result().exception(timeout) if error is None else error

    def traceback(self, timeout: float | None = None) -> TracebackType | None:
        return getattr(self.exception(timeout), "__traceback__", None)

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        def handle_outcome(_outcome: object) -> None:
            if (call := self._get_final_call()) is None:
                fn(self)
            else:
                call.add_done_callback(lambda _call: fn(self))

        self._outcome.add_done_callback(handle_outcome)

    def add_callback(self, callback: Callable[[], object]) -> bool:
        if self.done():
            return False
        self.add_done_callback(lambda _call: callback())
        return True

    def _get_final_call(self) -> Any:
        outcome = self._outcome
        return outcome.result() if outcome.done() and not outcome.cancelled() and outcome.exception() is None else None

    def _wait_for_error(self, timeout: float | None) -> BaseException | None:
        try:
            return self._outcome.exception(timeout)
        except concurrent.futures.TimeoutError:
            raise grpc.FutureTimeoutError from None
        except concurrent.futures.CancelledError:
            raise grpc.FutureCancelledError from None

    def _wait_for_status(self) -> Any:
        try:
            error = self._wait_for_error(None)
        except grpc.FutureCancelledError:
            return create_cancellation_error()
        return self._outcome.result() if error is None else to_rpc_error(error)


class Stream(BackgroundCall):
    """The messages of a server-streaming RPC."""

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Any:
        try:
            error = self._wait_for_error(None)
        except grpc.FutureCancelledError:
            raise create_cancellation_error() from None
        if error is not None:
            raise error
        message, self._attempts.first_message = self._attempts.first_message, _NO_MESSAGE
        return next(self._outcome.result()) if message is _NO_MESSAGE else message

    next = __next__

    def __del__(self) -> None:
        self.cancel()
