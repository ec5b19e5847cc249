"""WSGI middleware that applies the caller's deadline, and reports timeouts, rejections and spent failures.

```python
app.wsgi_app = yanagi.wsgi.Middleware(app.wsgi_app)
```
"""

import select
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import Any

from ._core.http import Reply
from ._http.server import ServerRequest, get_marker_headers

__all__ = ["Middleware"]

Headers = list[tuple[str, str]]
App = Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]


class Middleware:
    """WSGI middleware that propagates deadlines inwards, and the endings of failed calls outwards.

    The caller's timeout header becomes the deadline of the handler's protected calls, and its `x-request-id` their
    request id. The handler itself is not cancelled. A `Rejected` error becomes a 503, 504 or 429 response, and a call's
    timeout a 504. After a spent failure, an error response gets `x-should-retry: false`.

    Args:
        app: The WSGI application.
    """

    def __init__(self, app: App) -> None:
        self.app = app

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        request = _WSGIRequest(environ, start_response)
        if request.rejection:
            return request.send_reply(request.rejection)
        try:
            body = self.app(environ, request.start_response)
        except Exception as error:
            return request.send_error_reply(error)
        except BaseException:
            request.scope.close()
            raise
        if not request.response_started:
            return _LazyBody(request, body)
        request.scope.close()
        return body


class _WSGIRequest(ServerRequest):
    def __init__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> None:
        self._error_stream, self._start_response, self.response_started = environ["wsgi.errors"], start_response, False
        super().__init__(
            environ["REQUEST_METHOD"],
            lambda name: environ.get(f"HTTP_{name.upper().replace('-', '_')}"),
            is_disconnected=lambda: _is_disconnected(environ),
        )

    def start_response(self, status_line: str, headers: Headers, exc_info: Any = None) -> Any:
        self.response_started = True
        status = int(status_line[:3])
        header_names = [name for name, _ in headers]
        headers = [*headers, *get_marker_headers(header_names)]
        if reply := self.handle_response(status, header_names, sys.exc_info()[1]):
            headers = headers + reply.headers
            status_line = status_line if reply.status == status else _format_status_line(reply.status)
        return self._start_response(status_line, headers, exc_info)

    def send_reply(self, reply: Reply) -> list[bytes]:
        self.scope.close()
        # Given `exc_info`, the server replaces a buffered response, or raises the error if it has sent the headers.
        exc_info = sys.exc_info() if self.response_started else None
        self._start_response(_format_status_line(reply.status), reply.headers + get_marker_headers(()), exc_info)
        return [reply.body.encode()]

    def send_error_reply(self, error: Exception) -> list[bytes]:
        self.scope.close()
        reply, must_log = self.handle_error(error)
        if not reply:
            raise error
        body = self.send_reply(reply)
        if must_log:
            traceback.print_exception(error, file=self._error_stream)
            self._error_stream.flush()
        return body


class _LazyBody:
    """The body of a generator application, whose handler runs on the first iteration."""

    def __init__(self, request: _WSGIRequest, body: Iterable[bytes]) -> None:
        self._request, self._body = request, body

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._body:
                self._request.scope.close()
                yield chunk
        except Exception as error:
            yield from self._request.send_error_reply(error)

    def close(self) -> None:
        self._request.scope.close()
        if close := getattr(self._body, "close", None):
            close()

    def __del__(self) -> None:
        # If the server never calls `close`, the deadline must not leak into the thread's next request.
        self._request.scope.close()


def _is_disconnected(environ: dict[str, Any]) -> bool:
    """WSGI does not report a disconnect, so this polls the socket of the servers that expose it."""
    connection = environ.get("gunicorn.socket") or environ.get("werkzeug.socket")
    if connection is None or not hasattr(select, "poll"):
        return False
    poller, events = select.poll(), select.POLLHUP | getattr(select, "POLLRDHUP", 0)
    try:
        poller.register(connection, events)
    except ValueError:  # The server has closed the socket.
        return True
    return any(ready_events & events for _, ready_events in poller.poll(0))


def _format_status_line(status: int) -> str:
    return f"{status} {HTTPStatus(status).phrase}"
