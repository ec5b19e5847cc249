import functools
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from .._core.idempotency import Admission, method_uses_key
from ._calls import claim_record
from ._execution import Execution
from ._middleware import BaseExchange, BaseMiddleware, Response, encode_caller, encode_finding
from ._runner import require_blocking_store

Environ = dict[str, Any]
StartResponse = Callable[..., Callable[[bytes], object]]
# The variables in which a server names the user that it has authenticated.
_IDENTITY_VARIABLES = ("REMOTE_USER", "SSL_CLIENT_S_DN", "SSL_CLIENT_CERT")
_REASON_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class WSGIMiddleware(BaseMiddleware):
    """Runs a POST or PATCH once for each caller's `Idempotency-Key`, and replays its response.

    A duplicate gets 409 while the first request is running, and 422 if its method, path, query or body differs.

    Args:
        app: The WSGI application.
        idempotency: Holds the records. With more than one process, it needs a durable store with a blocking client.
        required: Whether a POST or PATCH without a key is rejected with 400, or a function of the environ that returns
            that.
        caller: A function of the environ that returns the caller's id, as a str, bytes, int or UUID. Each caller has
            its own keys. Without it, a request that differs from an earlier one only in its credentials gets 422.
        body_limit: The maximum body size in bytes of a request that has a key. A larger one gets 413.
        documentation: The URL of your page on keys, which is sent as the `type` of each problem response.

    Raises:
        TypeError: `idempotency` or `documentation` has another type.
        ValueError: `body_limit` is not a non-negative integer.
    """

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        method, admission = environ["REQUEST_METHOD"], None
        if method_uses_key(method):
            can_read_to_end = bool(environ.get("wsgi.input_terminated"))
            admission = self._start_admission(environ, method, _list_headers(environ), can_read_to_end)
        if admission is None:
            return self.app(environ, start_response)  # type: ignore[no-any-return]
        require_blocking_store(self._runner.repository)
        if environ.get("wsgi.multiprocess") and self._runner.repository.durable_scope is None:
            raise TypeError(
                "idempotency has a MemoryStore, but wsgi.multiprocess is true, so each worker process would run the "
                "same key again: use one of yanagi.stores, such as SQLiteStore, or a single worker process"
            )
        response = self._handle_request(admission, environ, start_response)
        if isinstance(response, _Exchange):
            return response
        start_response(f"{response.status} {_REASON_PHRASES.get(response.status, 'Unknown')}", response.headers)
        return [response.body]

    def _handle_request(
        self, admission: Admission, environ: Environ, start_response: StartResponse
    ) -> "Response | _Exchange":
        body = _read_body(environ["wsgi.input"], admission.max_body_length)
        admission.handle_body(len(body))
        if rejection := self._get_rejection(admission):
            return rejection
        environ["wsgi.input"], environ["CONTENT_LENGTH"] = io.BytesIO(body), str(len(body))
        if self._caller:
            admission.handle_caller(encode_caller(self._caller(environ)))
            # The `caller` function may have read the body.
            environ["wsgi.input"].seek(0)
        execution = self._create_execution(admission, environ["REQUEST_METHOD"], _get_target(environ), body)
        if isinstance(execution, Response):
            return execution
        if (step := claim_record(execution, functools.partial(encode_finding, admission))) != "run_handler":
            return self._create_response(admission, execution, step)
        return _Exchange(admission, execution, self.app, environ, start_response)


class _Exchange(BaseExchange):
    """The iterable that the server receives as the response body."""

    def __init__(
        self,
        admission: Admission,
        execution: Execution,
        app: Callable[..., Any],
        environ: Environ,
        start_response: StartResponse,
    ) -> None:
        super().__init__(admission, execution)
        self._start_server_response = start_response
        self._body = self._call_application(app, environ, self._start_response)
        self._chunks = itertools.chain(self._body)

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        chunk: bytes | None = self._call_application(next, self._chunks, None)
        if chunk is None and not self._recorder.status:
            self._fail_execution(RuntimeError("the application returned without calling start_response"))
        self._store_chunk(chunk or b"", is_last=chunk is None)
        if chunk is None:
            raise StopIteration
        return chunk

    def close(self) -> None:
        try:
            while not self._execution.has_handler_ended() and self._handle_disconnect():
                next(self, None)
        finally:
            self._fail_execution(ConnectionError("the client disconnected before the response was complete"))
            if hasattr(self._body, "close"):
                self._body.close()

    def _start_response(
        self, status: str, headers: list[tuple[str, str]], exc_info: Any = None
    ) -> Callable[[bytes], None]:
        self._execution.record_retained_ending(self._server_scope, int(status[:3]))
        write_to_server = self._start_server_response(status, headers[:], exc_info)
        self._recorder.handle_head(int(status[:3]), [(name, value) for name, value in headers])

        def write_chunk(chunk: bytes) -> None:
            self._store_chunk(chunk, is_last=False)
            try:
                write_to_server(chunk)
            except OSError:
                if not self._handle_disconnect():
                    raise

        return write_chunk

    def _store_chunk(self, chunk: bytes, is_last: bool) -> None:
        if self._record_chunk(chunk, is_last):
            self._execution.wait_for_step()

    def _call_application(self, function: Callable[..., Any], *args: object) -> Any:
        try:
            with self._execution:
                return function(*args)
        except BaseException as error:
            self._fail_execution(error)
            raise

    def _fail_execution(self, error: BaseException) -> None:
        """Has no effect once the response is complete."""
        self._execution.handle_failure(error)
        self._execution.record_retained_ending(self._server_scope)
        self._execution.wait_for_step()


def _list_headers(environ: Environ) -> list[tuple[bytes, bytes]]:
    # CONTENT_LENGTH is authoritative, and some servers also set HTTP_CONTENT_LENGTH.
    headers = {name[5:]: value for name, value in environ.items() if name.startswith("HTTP_")}
    headers["CONTENT_LENGTH"] = environ.get("CONTENT_LENGTH", "")
    # No client can send a header name that contains a colon.
    headers |= {f"wsgi:{name}": environ.get(name) for name in _IDENTITY_VARIABLES}
    return [
        (name.replace("_", "-").encode(), str(value).encode("latin-1", "backslashreplace"))
        for name, value in headers.items()
        if value is not None
    ]


def _get_target(environ: Environ) -> bytes:
    path = (environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")).encode("latin-1")
    query = environ.get("QUERY_STRING")
    rebuilt = quote(path, safe="/:@!$&'()*+,;=") + (f"?{query}" if query else "")
    target: str = environ.get("RAW_URI") or environ.get("REQUEST_URI") or rebuilt
    return target.encode("latin-1")


def _read_body(stream: Any, max_length: int) -> bytes:
    """Reads in bounded chunks, because a stream may allocate the requested size."""
    body = bytearray()
    while len(body) < max_length and (chunk := stream.read(min(max_length - len(body), 65536))):
        body += chunk
    return bytes(body)
