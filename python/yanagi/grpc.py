"""Interceptors for grpcio's clients and servers, blocking and asyncio.

```python
channel = grpc.intercept_channel(channel, yanagi.grpc.ClientInterceptor(policy, idempotent=["shop.Stock/Get"]))
server = grpc.server(executor, interceptors=[yanagi.grpc.ServerInterceptor()])
```
"""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from ._grpc.async_client import StreamInterceptor, UnaryInterceptor
from ._grpc.blocking_client import Continuation, run_unary_rpc, start_stream
from ._grpc.rpc import ChannelConfig, Idempotent
from ._grpc.server import wrap_handler
from ._runtime.policy import Policy

__all__ = ["AsyncServerInterceptor", "ClientInterceptor", "ServerInterceptor", "create_async_client_interceptors"]


class ClientInterceptor(grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor):
    """Runs the unary and server-streaming RPCs of a blocking channel under a policy.

    A failed RPC raises its last `grpc.RpcError`, or `yanagi.Rejected` if no attempt started. UNAVAILABLE,
    DEADLINE_EXCEEDED, INTERNAL, UNKNOWN and RESOURCE_EXHAUSTED are retried if the method is idempotent, and
    RESOURCE_EXHAUSTED with a pushback of 0 or more is retried for any method. No other status is retried.

    Args:
        policy: The policy of the channel's service. The default is a new `Policy()`.
        idempotent: The methods that may be retried after an attempt that may have taken effect: True for all, a list
            of names such as "shop.Stock/Get" or "shop.Stock", or a predicate of a path such as "/shop.Stock/Get".

    Raises:
        TypeError: `policy` or `idempotent` has another type.
        ValueError: `policy` has endpoints.
    """

    def __init__(self, policy: Policy | None = None, *, idempotent: Idempotent = False) -> None:
        self._config = ChannelConfig(policy, idempotent)

    def intercept_unary_unary(self, continuation: Continuation, client_call_details: Any, request: Any) -> Any:
        """Runs a unary RPC under the policy. The channel calls it."""
        return run_unary_rpc(self._config, continuation, client_call_details, request)

    def intercept_unary_stream(self, continuation: Continuation, client_call_details: Any, request: Any) -> Any:
        """Runs a server-streaming RPC under the policy, until its first message. The channel calls it."""
        return start_stream(self._config, continuation, client_call_details, request)


def create_async_client_interceptors(
    policy: Policy | None = None, *, idempotent: Idempotent = False
) -> list[grpc.aio.ClientInterceptor]:
    """Creates the interceptors that run the unary and server-streaming RPCs of a `grpc.aio` channel under a policy.

    Args:
        policy: The policy of the channel's service. The default is a new `Policy()`.
        idempotent: The methods that may be hedged, or retried after an attempt that may have taken effect, as for
            `ClientInterceptor`.

    Returns:
        The channel's `interceptors`. grpcio needs a separate object for each kind of RPC.

    Raises:
        TypeError: `policy` or `idempotent` has another type.
        ValueError: `policy` has endpoints.
    """
    config = ChannelConfig(policy, idempotent)
    return [UnaryInterceptor(config), StreamInterceptor(config)]


class ServerInterceptor(grpc.ServerInterceptor):
    """Applies the caller's deadline to a handler's protected calls, and reports their failures to the caller.

    A rejection becomes UNAVAILABLE and a timeout DEADLINE_EXCEEDED. A spent failure gets a pushback of -1.
    """

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Any], handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        """Wraps the handler of an RPC. The server calls it."""
        return wrap_handler(continuation(handler_call_details), handler_call_details)


class AsyncServerInterceptor(grpc.aio.ServerInterceptor):
    """`ServerInterceptor` for a `grpc.aio` server."""

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        """Wraps the handler of an RPC. The server calls it."""
        return wrap_handler(await continuation(handler_call_details), handler_call_details)
