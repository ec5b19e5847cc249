"""A client middleware that sends each aiohttp request under a policy.

```python
session = aiohttp.ClientSession(middlewares=[yanagi.aiohttp.Middleware(policy)])
```
"""

import asyncio
import copy
import functools
from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohttp import ClientHandlerType, ClientResponse
from yarl import URL

from ._core import Report
from ._http.aiohttp_internals import (
    apply_idle_timeout,
    create_pool_trace,
    pool_listener,
    read_request_state,
    write_observed_body,
)
from ._http.client import ClientConfig, ClientRequest, RequestCost, RequestLimitKey
from ._http.timeouts import limit_connect_timeout
from ._http.transfer import CHUNK_SIZE, Transfer
from ._known_errors import classify_error
from ._runtime.active_call import Permit
from ._runtime.endings import copy_ending
from ._runtime.policy import Policy
from ._runtime.timers import AttemptTimer

__all__ = ["AttemptTimeout", "Middleware", "classify"]

# aiohttp runs its middlewares once more after these errors, which would double the attempts.
_RERUN_AFTER = (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError)
# The task's latest such error, with the timer object that identifies its request on the second run.
_final_error: ContextVar[tuple[object, Exception] | None] = ContextVar("yanagi.aiohttp", default=None)

classify = classify_error


class Middleware:
    """A client middleware that sends each request under a policy. List a signing middleware after it.

    A request returns its last response or raises its last error, or raises `yanagi.Rejected` if nothing was sent. POST
    and PATCH are retried only if they cannot have taken effect, or if they have an `Idempotency-Key`. aiohttp always
    streams the body, so the policy's deadline ends at the response's headers.

    Args:
        policy: The policy, which tracks each origin's health separately. The default is a new `Policy()`.
        cost: What each attempt is charged against `rate.cost_limit`, or a function of the request that returns it.
        limit_key: Identifies a tenant that has its own limits, or is a function of the request that returns that.

    Raises:
        ValueError: An endpoint of `policy` is not a base URL.
    """

    def __init__(
        self, policy: Policy | None = None, *, cost: RequestCost = None, limit_key: RequestLimitKey = None
    ) -> None:
        self._client = ClientConfig(policy, lambda url: str(URL(url)), "status", cost, limit_key)
        self.policy = self._client.policy

    async def __call__(self, request: aiohttp.ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        if final_error := _final_error.get():
            _final_error.set(None)
            if final_error[0] is request._timer:
                raise final_error[1]
        client_timeout, traces = read_request_state(request)
        sender = _RequestSender(self._client, request, handler, client_timeout)
        traces.append(pool_trace := create_pool_trace(request))
        try:
            response = await sender.outgoing.arun_attempts(sender.send_request, _release_response, _release_on_close)
        except _RERUN_AFTER as error:
            _final_error.set((request._timer, error))
            raise
        except TimeoutError as error:
            if isinstance(error, aiohttp.ClientError) or not isinstance(error.__cause__, asyncio.CancelledError):
                raise
            timeout = AttemptTimeout(str(error))
            copy_ending(error, timeout)
            raise timeout from error
        finally:
            traces.remove(pool_trace)
        if not response.ok:
            _attach_ending_to_status_errors(response)
        return response


class AttemptTimeout(aiohttp.ServerTimeoutError, TimeoutError):
    """An attempt was cancelled because its timeout expired."""


async def _release_response(response: ClientResponse) -> None:
    response.release()


def _release_on_close(response: ClientResponse, permit: Permit) -> None:
    if response.connection is None:  # The whole body has arrived.
        permit.release()
    else:
        response.connection.add_callback(permit.release)


def _attach_ending_to_status_errors(response: ClientResponse) -> None:
    """`ClientResponseError` has no reference to its response, so copy the response's ending to it."""

    def raise_for_status() -> None:
        try:
            type(response).raise_for_status(response)
        except aiohttp.ClientResponseError as error:
            copy_ending(response, error)
            raise

    response.raise_for_status = raise_for_status  # type: ignore[method-assign]


class _ConnectTimer:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._timer: AttemptTimer | None = None

    def start(self) -> None:
        if (seconds := limit_connect_timeout(None)) is not None:
            self._timer = AttemptTimer(self._policy, seconds)

    def stop(self) -> bool:
        """Returns whether the timer is the only reason that the task was cancelled."""
        return self._timer is not None and self._timer.stop()


class _RequestSender:
    def __init__(
        self,
        client: ClientConfig,
        request: aiohttp.ClientRequest,
        handler: ClientHandlerType,
        client_timeout: float | None,
    ) -> None:
        replayable = isinstance(request.body, bytes | aiohttp.BytesPayload)
        headers, classify = [*request.headers.items()], functools.partial(_classify_error, request)
        has_long_body = not replayable or (getattr(request.body, "size", None) or 0) > CHUNK_SIZE
        self.outgoing = ClientRequest(
            client,
            request,
            request.method,
            str(request.url),
            headers,
            replayable,
            client_timeout,
            has_long_body,
            classify,
        )
        self.policy, self.request, self.handler = client.policy, request, handler

    async def send_request(self, transfer: Transfer) -> ClientResponse:
        request = self.build_attempt_request(transfer)
        # A middleware cannot set aiohttp's connect timeout. aiohttp calls `send` as soon as it has connected.
        connect_timer = _ConnectTimer(self.policy)

        def handle_pool_event(is_queued: bool) -> None:
            if is_queued:
                connect_timer.stop()
                transfer.start_pool_wait()
            else:
                transfer.end_client_wait()
                connect_timer.start()

        async def send(connection: Any) -> ClientResponse:
            connect_timer.stop()
            if self.outgoing.has_long_body:
                vars(request)["write_bytes"] = functools.partial(write_observed_body, request, transfer)
            return await type(request).send(request, connection)

        request.send = send  # type: ignore[method-assign, assignment]
        pool_listener.set(handle_pool_event)
        try:
            connect_timer.start()
            response = await self.handler(request)
            apply_idle_timeout(response, transfer.idle_timeout_ms)
            return response
        except asyncio.CancelledError as cancelled:
            if connect_timer.stop():
                raise aiohttp.ConnectionTimeoutError(
                    f"Connection timeout to host {request.url.origin()}"
                ) from cancelled
            raise
        finally:
            connect_timer.stop()
            pool_listener.set(None)
            del request.send
            vars(request).pop("write_bytes", None)

    def build_attempt_request(self, transfer: Transfer) -> aiohttp.ClientRequest:
        """Returns a copy, because hedged attempts run concurrently."""
        original, request = self.request, copy.copy(self.request)
        request.headers = original.headers.copy()
        request.update_expect_continue()
        url, headers = self.outgoing.get_attempt_target(transfer)
        if url:
            request.url = request.original_url = URL(url, encoded=True)
            if original.headers.get("host") == original.url.host_port_subcomponent:
                request.headers["host"] = str(request.url.host_port_subcomponent)
        request.headers.update(headers)
        return request


def _classify_error(request: aiohttp.ClientRequest, error: object) -> Report | None:
    # The session's total timeout has expired, and would fail every further attempt.
    return Report("cancelled") if getattr(request._timer, "_cancelled", False) else classify_error(error)
