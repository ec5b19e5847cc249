"""The AWS Lambda handler decorator. The classifier for the SDK's errors is in `yanagi.botocore`."""

from __future__ import annotations

import functools
import os
import sys

from ._core import handle_fork
from ._http.lambda_events import amend_result, build_result, get_http_method, get_status, read_headers
from ._http.server import ServerRequest

__all__ = ["lambda_handler"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Event = TypeVar("Event")
    Context = TypeVar("Context")
    Result = TypeVar("Result")

if os.environ.get("AWS_LAMBDA_INITIALIZATION_TYPE") == "snap-start":
    from snapshot_restore_py import register_after_restore

    # Reseed, or instances restored from one snapshot would generate the same jitter and request ids.
    register_after_restore(lambda: handle_fork(int.from_bytes(os.urandom(8), "little")))


def lambda_handler(handler: Callable[[Event, Context], Result]) -> Callable[[Event, Context], Result]:
    """Decorates a Lambda handler, so that its protected calls end 50 ms before the invocation's deadline.

    They also get the invocation's request id. An event from API Gateway, a function URL or a load balancer is handled
    as `yanagi.asgi.Middleware` handles a request. For any other event, every error propagates.

    Args:
        handler: A function of the event and the context.

    Returns:
        The handler to give to Lambda. If its context is None, as in a unit test, it only calls `handler`.
    """

    @functools.wraps(handler)
    def handle_invocation(event: Event, context: Any) -> Any:
        if context is None:  # Unit tests often pass no context.
            return handler(event, context)  # type: ignore[arg-type]
        method = get_http_method(event)
        headers = read_headers(event) if method else {}
        remaining_ms = int(context.get_remaining_time_in_millis())
        request = ServerRequest(method, headers.get, remaining_ms, getattr(context, "aws_request_id", None))
        with request.scope:
            if request.rejection:
                return build_result(event, request.rejection)
            try:
                result = handler(event, context)
            except Exception as error:
                reply, must_log = request.handle_error(error)
                if not reply:
                    raise
                if must_log:
                    sys.excepthook(type(error), error, error.__traceback__)
                return build_result(event, reply)
        if method and (status := get_status(result)):
            reply = request.handle_response(status, [*read_headers(result)])
            return amend_result(event, result, reply)
        return result

    return handle_invocation
