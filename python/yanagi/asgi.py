"""ASGI middleware that applies the caller's deadline, and reports timeouts, rejections and spent failures.

```python
app = yanagi.asgi.Middleware(app)
```
"""

import sys
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from ._core.http import Reply
from ._http.asgi_disconnect import DisconnectWatcher
from ._http.server import ServerRequest, get_marker_headers

__all__ = ["Middleware"]

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]


class Middleware:
    """ASGI middleware that propagates deadlines inwards, and the endings of failed calls outwards.

    The caller's timeout header becomes the deadline of the handler's protected calls, and its `x-request-id` their
    request id. The handler itself is not cancelled. A `Rejected` error becomes a 503, 504 or 429 response, and a call's
    timeout a 504. After a spent failure, an error response gets `x-should-retry: false`.

    Args:
        app: The ASGI application. Scopes other than HTTP pass through.
    """

    def __init__(self, app: App) -> None:
        self.app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request_headers: dict[bytes, list[bytes]] = {}
        for name, value in scope["headers"]:
            request_headers.setdefault(name.lower(), []).append(value)
        watcher = DisconnectWatcher(receive, expects_continue=b"expect" in request_headers)
        request = ServerRequest(
            scope["method"],
            lambda name: b", ".join(request_headers.get(name.encode(), ())),
            is_disconnected=watcher.is_disconnected,
        )

        async def send_amended(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The deadline does not apply to the body or to background tasks.
                request.scope.close()
                message = {**message, "headers": [*message.get("headers", ())]}
                header_names = [name for name, _ in message["headers"]]
                # Starlette sends its error response inside the `except` block.
                if reply := request.handle_response(message["status"], header_names, sys.exc_info()[1]):
                    message.update(status=reply.status, headers=message["headers"] + _encode_headers(reply.headers))
                message["headers"] += _encode_headers(get_marker_headers(str(name, "latin-1") for name in header_names))
                request.handle_headers_sent(message["status"])
            await send(message)

        with request.scope:
            if request.rejection:
                return await _send_reply(send, request.rejection)
            try:
                await self.app(scope, watcher.receive, send_amended)
            except Exception as error:
                reply, must_log = request.handle_error(error)
                if reply:
                    await _send_reply(send, reply)
                if must_log:
                    raise
            finally:
                watcher.close()


def _encode_headers(headers: list[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers]


async def _send_reply(send: Send, reply: Reply) -> None:
    headers = _encode_headers(reply.headers + get_marker_headers(()))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body.encode()})
