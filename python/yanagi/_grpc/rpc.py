"""One client RPC across all its attempts: what the blocking and asyncio interceptors share."""

from collections.abc import Callable, Collection
from typing import Any

import grpc

from .._core import Report, Scope
from .._core.grpc import compute_route
from .._runtime.active_call import ActiveCall, CallConfig, start_call
from .._runtime.clocks import read_clock_ms
from .._runtime.endings import copy_ending
from .._runtime.policy import Policy
from .._runtime.scopes import get_remaining_ms, open_scope
from .status import classify_rpc_error

Idempotent = bool | Collection[str] | Callable[[str], bool]

# The longest duration that the core accepts.
_MAX_TIMEOUT_MS = 45 * 24 * 3600 * 1000


class ChannelConfig:
    """The validated options of a client interceptor."""

    def __init__(self, policy: Policy | None, idempotent: Idempotent) -> None:
        if not isinstance(policy, Policy | None):
            raise TypeError(f"policy: expected a yanagi.Policy, not {policy!r}")
        self.policy = policy or Policy()
        if self.policy.endpoints:
            raise ValueError(f"policy: {self.policy.name!r} has endpoints, but a gRPC channel selects its own address")
        self.is_idempotent = _to_predicate(idempotent)


def _to_predicate(idempotent: Idempotent) -> Callable[[str], bool]:
    if isinstance(idempotent, bool):
        return lambda _method: idempotent
    if callable(idempotent):
        return idempotent
    is_collection = isinstance(idempotent, Collection) and not isinstance(idempotent, str)
    if not is_collection or not all(isinstance(name, str) for name in idempotent):
        raise TypeError(f"idempotent: expected a bool, a list of method names or a predicate, not {idempotent!r}")
    names = {name.removeprefix("/") for name in idempotent}
    return lambda method: not names.isdisjoint((method[1:], method[1:].rpartition("/")[0]))


class Rpc:
    """`details` are the caller's `ClientCallDetails`. A stream's attempt ends with its first message."""

    def __init__(self, config: ChannelConfig, details: Any, is_stream: bool = False) -> None:
        self._config, self._details, self._is_stream = config, details, is_stream
        self._timeout_ms = (
            None if details.timeout is None else int(min(max(details.timeout * 1000, 0), _MAX_TIMEOUT_MS))
        )
        self.is_committed = False
        """Whether the caller has asked for an attempt's headers, after which no other attempt may replace it."""

    def open_scope(self) -> Scope:
        """As in gRPC, the caller's `timeout` is a deadline for all attempts together."""
        self._scope = open_scope(self._timeout_ms)
        return self._scope

    def start_call(self, is_async: bool = False) -> ActiveCall:
        method = self._details.method
        method = method.decode() if isinstance(method, bytes) else method
        # A stream such as a watch may be silent for hours, so only a timeout that the user wrote applies to it.
        default_timeout_ms = _MAX_TIMEOUT_MS if self._is_stream else 0
        config = CallConfig(
            self._config.policy,
            classify=self._classify_attempt,
            idempotent=bool(self._config.is_idempotent(method)),
            keeps_permit=self._is_stream,
            route=compute_route(method),
            client_timeout_ms=self._timeout_ms or default_timeout_ms,
        )
        return start_call(config, is_async, can_hedge=not self._is_stream)

    def compute_attempt_timeout(self) -> float | None:
        """Returns the gRPC timeout of the current attempt. A stream outlives its attempt and the enclosing scopes."""
        if not self._is_stream:
            remaining_ms = get_remaining_ms()
            return None if remaining_ms is None else remaining_ms / 1000
        if (deadline_ms := self._scope.deadline_ms) is None:
            return None
        return max(deadline_ms - read_clock_ms(self._scope.clock), 0) / 1000

    def _classify_attempt(self, value: object) -> Report | None:
        if isinstance(value, ConnectionRefusedError):  # The default fault of `inject_faults`.
            return Report("transient")
        if isinstance(value, TimeoutError):
            value = create_timeout_error(value)
        return classify_rpc_error(value, self.is_committed) if isinstance(value, grpc.RpcError) else None


def _create_rpc_error(code: grpc.StatusCode, details: str) -> grpc.aio.AioRpcError:
    """This is grpcio's only public error class that has a status. Its methods are not async."""
    return grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), details)


def create_timeout_error(cause: TimeoutError) -> grpc.aio.AioRpcError:
    """The attempt's timer and gRPC's deadline expire together, and the caller must get one error type from both."""
    error = _create_rpc_error(grpc.StatusCode.DEADLINE_EXCEEDED, str(cause))
    copy_ending(cause, error)
    return error


def create_cancellation_error() -> grpc.aio.AioRpcError:
    return _create_rpc_error(grpc.StatusCode.CANCELLED, "the caller cancelled the RPC")


def to_rpc_error(error: BaseException) -> Any:
    """Returns the status of an RPC that ended with `error`, such as a rejection, for `code()` and `details()`."""
    return error if isinstance(error, grpc.RpcError) else _create_rpc_error(grpc.StatusCode.UNAVAILABLE, str(error))
