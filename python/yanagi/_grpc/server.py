"""Runs a gRPC handler in its request's scope, and reports its failures with a status and a pushback."""

import contextlib
import contextvars
import functools
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import grpc

from .._core.grpc import PUSHBACK, convert_reply, is_retryable_code
from .._core.http import Reply
from .._http.server import ServerRequest

Behavior = Callable[..., Any]

_MAX_TIMEOUT_MS = 2**32 - 1
# The server's state machine adds a hint or the spent mark to this status, and leaves the status itself unchanged.
_HANDLER_FAILURE_STATUS = 503


def wrap_handler(handler: Any, details: grpc.HandlerCallDetails) -> Any:
    if handler is None:
        return None
    kind = "_".join("stream" if flag else "unary" for flag in (handler.request_streaming, handler.response_streaming))
    behavior = getattr(handler, kind)
    if getattr(behavior, "experimental_non_blocking", False):  # It responds through a callback, after it returns.
        return handler
    # grpc.aio inspects a behavior in the same way, to decide how to call it.
    wrapper: Behavior
    if inspect.isasyncgenfunction(behavior):
        wrapper = _iterate_async
    elif inspect.iscoroutinefunction(behavior):
        wrapper = _call_async
    else:
        wrapper = _iterate_blocking if handler.response_streaming else _call_blocking
    request_id = next((value for key, value in details.invocation_metadata or () if key == "x-request-id"), None)
    wrapped = functools.update_wrapper(functools.partial(wrapper, behavior, request_id), behavior)
    create_handler = getattr(grpc, f"{kind}_rpc_method_handler")
    return create_handler(wrapped, handler.request_deserializer, handler.response_serializer)


class _Context:
    """Wraps a servicer context, to add the pushback to the status that the handler or the interceptor sets."""

    def __init__(self, context: Any, request_id: object) -> None:
        self._context = context
        self._trailers: tuple[Any, ...] = ()
        self._pushback_ms: int | None = None
        self._has_status = False
        seconds, is_active = context.time_remaining(), getattr(context, "is_active", None)
        self._request = ServerRequest(
            "POST",
            lambda _name: None,
            None if seconds is None else int(min(seconds * 1000, _MAX_TIMEOUT_MS)),
            request_id,
            # grpc.aio has no `is_active`, and cancels the handler's task instead.
            None if is_active is None else lambda: not is_active(),
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def set_trailing_metadata(self, trailing_metadata: Any) -> None:
        self._trailers = trailers = tuple(trailing_metadata or ())
        if self._pushback_ms is not None and all(key != PUSHBACK for key, _ in trailers):
            trailers += ((PUSHBACK, str(self._pushback_ms)),)
        self._context.set_trailing_metadata(trailers)

    def set_code(self, code: grpc.StatusCode) -> None:
        self._handle_code(code)
        self._context.set_code(code)

    def abort(self, code: grpc.StatusCode, details: str = "", trailing_metadata: Any = ()) -> Any:
        if trailing_metadata:
            self.set_trailing_metadata(trailing_metadata)
        self._handle_code(code)
        return self._context.abort(code, details)

    def abort_with_status(self, status: grpc.Status) -> Any:
        return self.abort(status.code, status.details, status.trailing_metadata)

    def _handle_code(self, code: grpc.StatusCode) -> None:
        self._has_status = True
        reply = None
        if is_retryable_code(getattr(code, "name", "")):
            reply = self._request.handle_response(_HANDLER_FAILURE_STATUS, [], sys.exc_info()[1])
        self._set_pushback(None if reply is None else convert_reply(reply.status, reply.headers)[1])

    def _set_pushback(self, pushback_ms: int | None) -> None:
        if pushback_ms == self._pushback_ms:
            return
        if self._pushback_ms is None and hasattr(self._context, "trailing_metadata"):
            self._trailers = self._context.trailing_metadata()  # An outer interceptor may have set some.
        self._pushback_ms = pushback_ms
        self.set_trailing_metadata(self._trailers)

    def _apply_reply(self, reply: Reply) -> grpc.StatusCode:
        code_name, pushback_ms = convert_reply(reply.status, reply.headers)
        self._set_pushback(pushback_ms)
        self._context.set_code(code := grpc.StatusCode[code_name])
        return code

    def _abort_with_reply(self, reply: Reply) -> Any:
        return self._context.abort(self._apply_reply(reply), reply.body)

    def _handle_error(self, error: Exception) -> Reply | None:
        """Returns the reply to abort with, or None if the error must be raised again for gRPC to log it."""
        if self._has_status:
            return None
        reply, must_log = self._request.handle_error(error)
        if reply is not None and must_log:
            self._apply_reply(reply)
            return None
        return reply


def _call_blocking(behavior: Behavior, request_id: object, request: Any, servicer_context: Any) -> Any:
    context = _Context(servicer_context, request_id)
    with context._request.scope:
        try:
            if (reply := context._request.rejection) is None:
                return behavior(request, context)
        except Exception as error:
            if (reply := context._handle_error(error)) is None:
                raise
    return context._abort_with_reply(reply)


def _iterate_blocking(behavior: Behavior, request_id: object, request: Any, servicer_context: Any) -> Iterator[Any]:
    """grpc.aio resumes a blocking generator on any thread of its pool, so the scope needs a context of its own."""
    variables = contextvars.copy_context()
    context = variables.run(_Context, servicer_context, request_id)
    with context._request.scope:
        try:
            if (reply := context._request.rejection) is None:
                responses = iter(variables.run(behavior, request, context))
                yield from iter(lambda: variables.run(next, responses, None), None)
                return
        except Exception as error:
            if (reply := context._handle_error(error)) is None:
                raise
    # In grpc.aio, `abort` from a blocking generator races with the sending of its earlier messages.
    context._apply_reply(reply)
    servicer_context.set_details(reply.body)


async def _call_async(behavior: Behavior, request_id: object, request: Any, servicer_context: Any) -> Any:
    context = _Context(servicer_context, request_id)
    with context._request.scope:
        try:
            if (reply := context._request.rejection) is None:
                return await behavior(request, context)
        except Exception as error:
            if (reply := context._handle_error(error)) is None:
                raise
    await context._abort_with_reply(reply)


async def _iterate_async(
    behavior: Behavior, request_id: object, request: Any, servicer_context: Any
) -> AsyncIterator[Any]:
    context = _Context(servicer_context, request_id)
    with context._request.scope:
        try:
            if (reply := context._request.rejection) is None:
                async with contextlib.aclosing(behavior(request, context)) as responses:
                    async for response in responses:
                        yield response
                return
        except Exception as error:
            if (reply := context._handle_error(error)) is None:
                raise
    await context._abort_with_reply(reply)
