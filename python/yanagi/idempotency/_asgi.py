import functools
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any
from urllib.parse import quote

from .._core.idempotency import Admission, method_uses_key
from .._runtime.clocks import read_clock_ms
from ._calls import acall_user_function, aclaim_record, await_result
from ._execution import Execution
from ._middleware import BaseExchange, BaseMiddleware, Response, encode_caller, encode_finding

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

# These extensions send part of a response in messages that cannot be recorded.
_UNSUPPORTED_EXTENSIONS = ("http.response.pathsend", "http.response.zerocopysend", "http.response.trailers")


class ASGIMiddleware(BaseMiddleware):
    """Runs a POST or PATCH once for each caller's `Idempotency-Key`, and replays its response.

    A duplicate gets 409 while the first request is running, and 422 if its method, path, query or body differs.

    Args:
        app: The ASGI application.
        idempotency: Holds the records. With more than one process, it needs a durable store.
        required: Whether a POST or PATCH without a key is rejected with 400, or a function of the ASGI scope that
            returns that.
        caller: A function of the ASGI scope that returns the caller's id, as a str, bytes, int or UUID. Each caller has
            its own keys. Without it, a request that differs from an earlier one only in its credentials gets 422.
        body_limit: The maximum body size in bytes of a request that has a key. A larger one gets 413.
        documentation: The URL of your page on keys, which is sent as the `type` of each problem response.

    Raises:
        TypeError: `idempotency` or `documentation` has another type.
        ValueError: `body_limit` is not a non-negative integer.
    """

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        admission = None
        if scope["type"] == "http" and method_uses_key(scope["method"]):
            admission = self._start_admission(scope, scope["method"], _list_headers(scope), can_read_to_end=True)
        if admission is None:
            await self.app(scope, receive, send)
        elif response := await self._handle_request(admission, scope, receive, send):
            headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in response.headers]
            await send({"type": "http.response.start", "status": response.status, "headers": headers})
            await send({"type": "http.response.body", "body": response.body})

    async def _handle_request(
        self, admission: Admission, scope: Message, receive: Receive, send: Send
    ) -> Response | None:
        """Returns the response to send, or `None` if the application ran or the client disconnected."""
        if (body := await _read_body(receive, admission.max_body_length)) is None:
            return None
        admission.handle_body(len(body))
        if rejection := self._get_rejection(admission):
            return rejection
        if self._caller:
            admission.handle_caller(encode_caller(await await_result(self._caller(scope))))
        execution = self._create_execution(admission, scope["method"], _get_target(scope), body)
        if isinstance(execution, Response):
            return execution
        if (step := await aclaim_record(execution, functools.partial(encode_finding, admission))) != "run_handler":
            return self._create_response(admission, execution, step)
        await _Exchange(admission, execution, body, receive, send).run_application(self.app, scope)
        return None


class _Exchange(BaseExchange):
    def __init__(self, admission: Admission, execution: Execution, body: bytes, receive: Receive, send: Send) -> None:
        import asyncio

        super().__init__(admission, execution)
        self._body: bytes | None = body
        self._receive = receive
        self._send = send
        self._disconnect_message: Message | None = None
        self._disconnect_timeout_expired = asyncio.Event()

    async def run_application(self, app: Callable[..., Any], scope: Message) -> None:
        def handle_return(_: object) -> None:
            # The execution ignores this if the response is complete.
            self._execution.handle_failure(RuntimeError("the application returned without finishing its response"))

        scope = _remove_unsupported_extensions(scope)
        try:
            await acall_user_function(
                self._execution, lambda: app(scope, self._receive_message, self._send_message), handle_return
            )
        finally:
            self._execution.record_retained_ending(self._server_scope)

    async def _receive_message(self) -> Message:
        body, self._body = self._body, None
        if body is not None:
            return {"type": "http.request", "body": body, "more_body": False}
        message = self._disconnect_message or await self._receive()
        if message["type"] == "http.disconnect":
            from .._runtime.awaiting import wait_for_event

            # Django and Starlette cancel the handler on this message, which would leave the record unknown.
            self._disconnect_message = message
            if timeout_seconds := self._handle_disconnect():
                await wait_for_event(self._disconnect_timeout_expired, self._clock, timeout_seconds)
        return message

    async def _send_message(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = list(message.get("headers", ()))
            message = {**message, "headers": headers}
            decoded_headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers]
            self._recorder.handle_head(message["status"], decoded_headers)
            self._execution.record_retained_ending(self._server_scope, message["status"])
        elif message["type"] == "http.response.body":
            chunk, is_last = message.get("body", b""), not message.get("more_body")
            if self._record_chunk(chunk, is_last):
                await self._execution.await_step()
        if self._recorder.poll_timeout(read_clock_ms(self._clock)) == 0:
            self._disconnect_timeout_expired.set()
        try:
            await self._send(message)
        except OSError:
            if not self._handle_disconnect():
                raise


async def _read_body(receive: Receive, max_length: int) -> bytes | None:
    """Reads until the body ends or has `max_length` bytes. Returns `None` if the client disconnected."""
    body, has_more = bytearray(), True
    while has_more and len(body) < max_length:
        message = await receive()
        if message["type"] != "http.request":
            return None
        body += message.get("body", b"")
        has_more = message.get("more_body", False)
    return bytes(body)


def _list_headers(scope: Message) -> list[tuple[bytes, bytes]]:
    """Includes the TLS client's name, under a header name that no client can send."""
    headers = [(bytes(name), bytes(value)) for name, value in scope["headers"]]
    tls = (scope.get("extensions") or {}).get("tls") or {}
    if client_name := tls.get("client_cert_name") or next(iter(tls.get("client_cert_chain") or ()), None):
        headers.append((b"tls:client-cert", client_name.encode(errors="backslashreplace")))
    return headers


def _get_target(scope: Message) -> bytes:
    # Some clients include the query in raw_path.
    path: bytes = (scope.get("raw_path") or quote(scope["path"]).encode()).partition(b"?")[0]
    query: bytes | None = scope.get("query_string")
    return path + b"?" + query if query else path


def _remove_unsupported_extensions(scope: Message) -> Message:
    """Copies `scope` only if necessary, because outer middleware reads the route that a framework stores in it."""
    extensions = scope.get("extensions") or {}
    supported = {name: value for name, value in extensions.items() if name not in _UNSUPPORTED_EXTENSIONS}
    return scope if len(supported) == len(extensions) else {**scope, "extensions": supported}
