"""Runs one client request under a policy, from its first attempt to the response that the caller receives."""

import uuid
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

from .._core import Report, generate_request_id, parse_origin
from .._core.http import (
    ACCEPTS_TIMEOUT,
    IDEMPOTENCY_KEY,
    SHOULD_RETRY,
    OutgoingRequest,
    forbids_client_retry,
    is_base_url,
    needs_response_headers,
)
from .._known_errors.classify import classify_error, classify_response
from .._runtime.active_call import ActiveCall, CallConfig, Permit, start_call
from .._runtime.calls import run_loop
from .._runtime.endings import ENDING_EXTENSION, attach_ending
from .._runtime.limits import create_limit_options
from .._runtime.policy import Policy, get_origin_policy, get_settings
from .._runtime.scopes import get_attempt_scope, get_remaining_ms, request_id
from .transfer import Transfer

Response = TypeVar("Response")
# Arranges for a streamed response to release its permit when its body is closed.
HoldPermit = Callable[[Any, Permit], None]
# A value, or a function of the client library's request.
RequestCost: TypeAlias = float | Callable[[Any], float | None] | None
RequestLimitKey: TypeAlias = str | int | Callable[[Any], str | int | None] | None

# The longest duration that the core accepts, in seconds.
_MAX_CLIENT_TIMEOUT = 45 * 24 * 3600

# The method, URL and error of the latest request in this context that an SDK must not retry.
_final_sdk_failure: ContextVar[tuple[str, str, Exception] | None] = ContextVar("yanagi.sdk", default=None)


class _EndingMarker:
    """An object to attach an ending to."""


class ClientConfig:
    """A policy, and the conventions of the HTTP client that uses it."""

    def __init__(
        self,
        policy: Policy | None,
        normalize_url: Callable[[str], str],
        status_attribute: str,
        cost: RequestCost = None,
        limit_key: RequestLimitKey = None,
    ) -> None:
        if not isinstance(policy, Policy | None):
            raise TypeError(f"policy must be a yanagi.Policy, not {policy!r}")
        self.policy = policy or Policy()
        self.status_attribute = status_attribute
        self.limit_options = create_limit_options(cost, limit_key)
        self.base_urls: list[str] = []
        for index, endpoint in enumerate(self.policy.endpoints):
            # The message omits the address, which may contain credentials.
            if not isinstance(endpoint.address, str) or not is_base_url(endpoint.address):
                raise ValueError(
                    f"endpoints[{index}] must be an http or https base URL with no credentials, query or fragment"
                )
            self.base_urls.append(normalize_url(endpoint.address).rstrip("/"))


class ClientRequest:
    """One request, across all its attempts. `headers` holds (name, value) tuples of `str` or `bytes`.

    `library_request` is the argument of the `cost` and `limit_key` functions.
    `client_timeout` is the timeout in seconds that the user set on the client or the request, if any.
    `has_long_body` means that the request's body is streamed, or is longer than one chunk.
    """

    def __init__(
        self,
        client: ClientConfig,
        library_request: object,
        method: str,
        url: str,
        headers: list[Any],
        replayable: bool,
        client_timeout: object,
        has_long_body: bool,
        classify_error: Callable[[object], Report | None] = classify_error,
    ) -> None:
        self._client, self._url, self._replayable, self._classify_error = client, url, replayable, classify_error
        self._request = request = OutgoingRequest(get_settings(client.policy), method, url, headers, client.base_urls)
        # A request under a base URL may go to any endpoint, so it has no single origin.
        self._policy = get_origin_policy(client.policy, url) if request.endpoint_path is None else client.policy
        self._client_timeout_ms = 0 if client_timeout is None else _to_client_timeout_ms(client_timeout)
        self._limits = None if client.limit_options is None else client.limit_options.evaluate(library_request)
        self._method, self.has_long_body = method, has_long_body
        # The attempts that were started, and those of them that are known to have had no effect.
        self.attempt_count = self._no_effect_count = 0
        self._last_transfer: Transfer | None = None
        self._has_failed = False
        self._key_headers = [(IDEMPOTENCY_KEY, str(uuid.uuid4()))] if request.needs_key else []
        self._request_id = request.request_id
        if self._request_id is None and request.may_propagate:
            self._request_id = request_id() or generate_request_id()
        if request.is_sdk_retry is not None:
            self._reject_multiplied_retry(request.is_sdk_retry)

    def get_attempt_target(
        self, transfer: Transfer, signed_url: object = None
    ) -> tuple[str | None, list[tuple[str, str]]]:
        """Returns the current attempt's URL, or None if it is unchanged, and the headers to set.

        `signed_url` is the request's URL if the request was signed again, which may change its query.
        """
        request = self._request
        url = original_url = self._url if signed_url is None else str(signed_url)
        headers: list[tuple[str, str]] = []
        is_plain = not (self._request_id or self._policy._state.timeout_origins) and request.endpoint_path is None
        # The scope is already closed if this attempt is a hedge that was cancelled.
        if is_plain or (attempt := get_attempt_scope()) is None:
            return None, self._key_headers.copy()
        if (path := request.endpoint_path) is not None and attempt.endpoint_index is not None:
            base_url = self._url.removesuffix(path)
            if url.startswith(base_url):
                url = self._client.base_urls[attempt.endpoint_index] + url.removeprefix(base_url)
        if self._request_id:
            remaining_ms = get_remaining_ms()
            headers = request.build_propagation_headers(url, attempt.attempt_number, remaining_ms, self._request_id)
        if not headers and (origins := self._policy._state.timeout_origins) and parse_origin(url) in origins:
            # A steady upload restarts the attempt's timeout, so only the caller's deadline is known in advance.
            may_extend = self.has_long_body and request.compute_timeout_after_progress(attempt.attempt_timeout_ms, None)
            headers = request.build_timeout_header(transfer.get_caller_ms() if may_extend else get_remaining_ms())
        return None if url == original_url else url, self._key_headers + headers

    def run_attempts(
        self, send: Callable[[Transfer], Response], close: Callable[[Response], object], hold_permit: HoldPermit | None
    ) -> Response:
        """Pass `hold_permit` if the caller reads the response's body after the call."""
        # A failed response stays open until the next attempt starts, because the caller may receive it.
        open_responses: list[Response] = []

        def run_attempt() -> Response:
            while open_responses:
                close(open_responses.pop())
            self.attempt_count += 1
            transfer = Transfer(call, self._request)
            try:
                open_responses.append(response := send(transfer))
            finally:
                self._close_transfer(transfer)
            self._record_origin(response)
            return response

        keeps_permit = hold_permit is not None and self._request.limits_concurrency
        call = start_call(self._build_call_config(keeps_permit))
        permit = Permit(call) if keeps_permit else None
        result: Any = None
        try:
            result = run_loop(call, run_attempt)
            return self._mark_response(call, result) if self._has_failed else result  # type: ignore[no-any-return]
        except Exception as error:
            self._record_error(call, error)
            raise
        finally:
            _transfer_permit(permit, result, hold_permit)
            while result is None and open_responses:
                close(open_responses.pop())

    async def arun_attempts(
        self,
        send: Callable[[Transfer], Awaitable[Response]],
        close: Callable[[Response], Awaitable[object]],
        hold_permit: HoldPermit | None,
    ) -> Response:
        """The async form of `run_attempts`. With hedging, several responses can be open at once."""
        from .._runtime.async_calls import run_async_loop  # A blocking program should not import asyncio.

        open_responses: list[Response] = []
        call_ended = False

        async def run_attempt() -> Response:
            while open_responses:
                await close(open_responses.pop())
            self.attempt_count += 1
            transfer = Transfer(call, self._request)
            try:
                response = await send(transfer)
            finally:
                self._close_transfer(transfer)
            self._record_origin(response)
            if call_ended:  # A losing hedge completed despite its cancellation.
                await close(response)
            open_responses.append(response)
            return response

        keeps_permit = hold_permit is not None and self._request.limits_concurrency
        call = start_call(self._build_call_config(keeps_permit), is_async=True)
        permit = Permit(call) if keeps_permit else None
        result: Any = None
        try:
            result = await run_async_loop(call, run_attempt)
            return self._mark_response(call, result) if self._has_failed else result  # type: ignore[no-any-return]
        except Exception as error:
            self._record_error(call, error)
            raise
        finally:
            call_ended = True
            _transfer_permit(permit, result, hold_permit)
            while open_responses:
                if (response := open_responses.pop()) is not result:
                    await close(response)

    def _mark_response(self, call: ActiveCall, response: Any) -> Any:
        """Marks a failed response for an SDK above the client, which may retry it or copy it into an error."""
        if (ending := call.step.ending) is None or ending.reason == "success":
            return response
        if forbids_client_retry(ending) and hasattr(response.headers, "__setitem__"):  # aiohttp's are immutable.
            response.headers[SHOULD_RETRY] = "false"
        if self._request.is_sdk_retry is not None and hasattr(response, "extensions"):
            attach_ending(response.extensions.setdefault(ENDING_EXTENSION, _EndingMarker()), ending)
        return response

    def _record_error(self, call: ActiveCall, error: Exception) -> None:
        if self._request.is_sdk_retry is not None and forbids_client_retry(call.step.ending):
            _final_sdk_failure.set((self._method, self._url, error))

    def _reject_multiplied_retry(self, is_sdk_retry: bool) -> None:
        """An SDK retries every connection error, so its retry gets the same error, and nothing is sent."""
        if failure := _final_sdk_failure.get():
            if is_sdk_retry and failure[:2] == (self._method, self._url):
                raise failure[2]
            _final_sdk_failure.set(None)

    def _build_call_config(self, keeps_permit: bool) -> CallConfig:
        request = self._request
        return CallConfig(
            self._policy,
            classify=self._classify_attempt,
            idempotent=request.idempotent,
            read_only=request.read_only,
            request_id=self._request_id,
            single_use=not self._replayable,
            connect_timeout_ms=request.connect_timeout_ms,
            keeps_permit=keeps_permit,
            route=request.route,
            client_timeout_ms=self._client_timeout_ms,
            limits=self._limits,
        )

    def _close_transfer(self, transfer: Transfer) -> None:
        """The attempt is classified before its task next suspends, so one field serves hedged attempts too."""
        transfer.close()
        self._last_transfer = transfer

    def _record_origin(self, response: Any) -> None:
        if ACCEPTS_TIMEOUT not in response.headers or (attempt := get_attempt_scope()) is None:
            return
        index = None if self._request.endpoint_path is None else attempt.endpoint_index
        if origin := parse_origin(self._url if index is None else self._client.base_urls[index]):
            self._policy._state.timeout_origins.add(origin)

    def _classify_attempt(self, result_or_error: Any) -> Report | None:
        transfer, self._last_transfer = self._last_transfer, None
        if isinstance(result_or_error, BaseException):
            report = self._classify_error(result_or_error)
        elif needs_response_headers(status := getattr(result_or_error, self._client.status_attribute)):
            is_duplicate = self.attempt_count - 1 > self._no_effect_count
            classify = self._request.classify_duplicate if is_duplicate else self._request.classify_response
            report = classify_response(status, result_or_error.headers, classify)
        else:
            return None
        self._has_failed = True
        if transfer is None:  # An injected fault failed the attempt before it started.
            return report
        report = transfer.attribute_failure(result_or_error, report)
        self._no_effect_count += report is not None and report.outcome in ("transient", "throttled")
        return report


def _to_client_timeout_ms(seconds: object) -> int:
    """Returns 0 unless `seconds` is a positive number. Clients take None to mean that they enforce no timeout."""
    return int(min(seconds, _MAX_CLIENT_TIMEOUT) * 1000) if isinstance(seconds, int | float) and seconds > 0 else 0


def _transfer_permit(permit: Permit | None, response: object, hold_permit: HoldPermit | None) -> None:
    if permit is None or hold_permit is None:
        return
    if response is None:
        permit.release()
    else:
        hold_permit(response, permit)
