"""The code that the ASGI and WSGI middleware share."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._core.idempotency import (
    DEFAULT_BODY_LIMIT,
    Admission,
    Recorder,
    create_problem_response,
    encode_response,
    join_payload,
)
from .._runtime.clocks import read_clock_ms, resolve_clock
from .._runtime.scopes import get_scope
from ._errors import StoreFull, StoreUnavailable
from ._execution import Execution, logger
from ._idempotency import Idempotency
from ._options import Happened
from ._repository import Request
from ._results import LostResult


class Response(NamedTuple):
    """A complete response. To resolve an unknown request, pass one to `Happened`, or its `stored()` to `resolve`.

    Attributes:
        status: The HTTP status code.
        headers: The headers, as `(name, value)` pairs.
        body: The whole body.
    """

    status: int
    headers: Sequence[tuple[str, str]] = ()
    body: bytes = b""

    def stored(self) -> bytes:
        """Returns the response in the format that records hold."""
        return encode_response(self.status, [(name, value) for name, value in self.headers], bytes(self.body))


class BaseMiddleware:
    def __init__(
        self,
        app: Callable[..., Any],
        idempotency: Idempotency,
        *,
        required: bool | Callable[[Any], bool] = False,
        caller: Callable[[Any], Any] | None = None,
        body_limit: int = DEFAULT_BODY_LIMIT,
        documentation: str | None = None,
    ) -> None:
        if not isinstance(idempotency, Idempotency):
            raise TypeError(f"idempotency must be a yanagi.Idempotency, not {idempotency!r}")
        if type(body_limit) is not int or body_limit < 0:
            raise ValueError(f"body_limit must be a non-negative number of bytes, not {body_limit!r}")
        if not isinstance(documentation, str | None):
            raise TypeError(f"documentation must be a URL, not {documentation!r}")
        self.app = app
        self._runner = idempotency._create_runner({"codec": None})
        self._required = required
        self._caller = caller
        self._body_limit = body_limit
        self._documentation = documentation

    def _start_admission(
        self, request: object, method: str, headers: list[tuple[bytes, bytes]], can_read_to_end: bool
    ) -> Admission | None:
        """Returns `None` if the request passes through. `request` is the ASGI scope or the WSGI environ."""
        admission, required = Admission(method, headers, self._body_limit, can_read_to_end), self._required
        if admission.poll_step() == "check_required":
            admission.handle_required(bool(required(request) if callable(required) else required))
        return None if admission.poll_step() == "pass_through" else admission

    def _get_rejection(self, admission: Admission) -> Response | None:
        rejection = admission.poll_rejection(self._documentation)
        return None if rejection is None else Response(*rejection)

    def _create_execution(self, admission: Admission, method: str, target: bytes, body: bytes) -> Execution | Response:
        """Returns the response instead if it can be replayed from memory."""
        key, payload = admission.record_key.encode(), join_payload(method, target, body)
        if (stored := self._runner.repository.find_encoded_result(key, payload)) is not NotImplemented:
            return self._create_replay(admission, stored)
        return self._runner.create_execution(Request(key, payload, admission.credentials), payload)

    def _create_response(self, admission: Admission, execution: Execution, step: str) -> Response:
        """Returns the response for an execution that ended with `step` without calling the application."""
        if isinstance(error := execution.create_error(step), StoreFull | StoreUnavailable):
            logger.error("rejected a request: %s", error)
        if problem := create_problem_response(step, self._documentation):
            return Response(*problem)
        return self._create_replay(admission, execution.read_stored_result() if step == "replay" else execution.result)

    def _create_replay(self, admission: Admission, stored: object) -> Response:
        encoded = stored if isinstance(stored, bytes) else b""
        return Response(*admission.create_replay_response(encoded, self._documentation))


def encode_caller(caller: object) -> bytes:
    # If None were accepted, a missing return statement would let every caller read the others' responses.
    if isinstance(caller, bool) or not isinstance(caller, str | bytes | int | uuid.UUID):
        raise TypeError(f'caller must return a str, bytes, int or UUID ("" if anonymous), not {type(caller).__name__}')
    return caller if isinstance(caller, bytes) else str(caller).encode()


def encode_finding(admission: Admission, finding: object) -> object:
    """Converts the `Response` that `on_unknown` found to its stored format."""
    if not isinstance(finding, Happened):
        return finding
    if not isinstance(finding.result, Response):
        kind = type(finding.result).__name__
        raise TypeError(
            f"on_unknown must return Happened(yanagi.idempotency.Response(...)) for a request, not a {kind}"
        )
    return Happened(admission.encode_credentials() + finding.result.stored())


class BaseExchange:
    """A request whose key is claimed, and the recording of its response."""

    def __init__(self, admission: Admission, execution: Execution) -> None:
        self._admission = admission
        self._execution = execution
        self._server_scope = get_scope()
        self._recorder = Recorder()
        self._clock = resolve_clock(None)

    def _record_chunk(self, chunk: bytes, is_last: bool) -> bool:
        """Returns whether `chunk` completes the response. If so, wait for the final write before sending it."""
        recorder = self._recorder
        if self._execution.has_handler_ended():
            return False
        recorder.handle_chunk(bytes(chunk))
        if is_last:
            recorder.handle_end()
        if not recorder.is_complete():
            return False
        lost_reason, prefix = recorder.lost_reason, self._admission.encode_credentials()
        stored = prefix + recorder.encode_response() if lost_reason is None else LostResult(lost_reason)
        self._execution.handle_response(recorder.status, stored)
        return True

    def _handle_disconnect(self) -> float:
        """Returns the seconds for which the application may continue."""
        now = read_clock_ms(self._clock)
        self._recorder.handle_disconnect(now)
        return self._recorder.poll_timeout(now) or 0
