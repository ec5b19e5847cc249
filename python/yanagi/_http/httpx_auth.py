"""Runs a client's `auth` again for each retry, because a signature may be valid only once."""

from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from .._core.http import IDEMPOTENCY_KEY
from .httpx_streams import copy_request


class FunctionAuth:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def auth_flow(self, request: Any) -> Generator[Any, Any, None]:
        yield self._function(request)


class RestartableAuth:
    """Delegates to a flow of `auth` for one `client.send`. A retry replaces that flow, which may hold a lock."""

    def __init__(self, auth: Any, client: Any) -> None:
        self._auth, self._client = auth, client
        self._flow: Any = None
        # The caller's request, a copy of it from before it was signed, and the request that the flow last yielded.
        self._original: Any = None
        self._unsigned: Any = None
        self._pending: Any = None
        self._has_restarted = False

    def sync_auth_flow(self, request: Any) -> Generator[Any, Any, None]:
        if self._auth.requires_request_body:
            request.read()
        self._original, self._unsigned = request, _copy_with_headers(request)
        self._flow, response = self._auth.sync_auth_flow(request), None
        try:
            while True:
                self._pending = self._flow.send(response)
                response = yield self._pending
        except StopIteration:
            return
        finally:
            self._flow.close()

    async def async_auth_flow(self, request: Any) -> AsyncGenerator[Any, Any]:
        if self._auth.requires_request_body:
            await request.aread()
        self._original, self._unsigned = request, _copy_with_headers(request)
        self._flow, response = self._auth.async_auth_flow(request), None
        try:
            while True:
                self._pending = await self._flow.asend(response)
                response = yield self._pending
        except StopAsyncIteration:
            return
        finally:
            await self._flow.aclose()

    def can_sign_again(self, request: Any) -> bool:
        """False for a redirect or a token request, and after a restart: repeated challenges would multiply retries."""
        return not self._has_restarted and request is self._pending and self._is_callers_request(request)

    def sign_again(self, signed: Any) -> Any:
        """Returns a newly signed equivalent of the request `signed`, or `signed` if the flow yields none."""
        self._flow.close()
        self._flow = flow = self._auth.sync_auth_flow(self._restart(signed))
        try:
            request = next(flow)
            while not self._is_callers_request(request):
                request = flow.send(self._client.send(request, auth=None))
        except StopIteration:
            return signed
        for hook in self._client.event_hooks["request"]:
            hook(request)
        return _copy_idempotency_key(signed, request)

    async def asign_again(self, signed: Any, is_hedged: bool) -> Any:
        """A hedged attempt runs in a task of its own, so it uses a temporary flow and leaves the caller's in place."""
        flow = self._auth.async_auth_flow(unsigned := self._restart(signed))
        if not is_hedged:
            previous_flow, self._flow = self._flow, flow
            await previous_flow.aclose()
        try:
            request = await anext(flow)
            while request is not unsigned and not self._is_callers_request(request):
                request = await flow.asend(await self._client.send(request, auth=None))
        except StopAsyncIteration:
            return signed
        finally:
            if is_hedged:
                await flow.aclose()
        for hook in self._client.event_hooks["request"]:
            await hook(request)
        return _copy_idempotency_key(signed, request)

    def _restart(self, signed: Any) -> Any:
        self._has_restarted = True
        self._original = _copy_idempotency_key(signed, _copy_with_headers(self._unsigned))
        return self._original

    def _is_callers_request(self, request: Any) -> bool:
        return request is self._original or _get_target(request) == _get_target(self._unsigned)


def _get_target(request: Any) -> tuple[str, bytes, str]:
    """Omits the query, which may hold the signature."""
    return request.method, request.url.netloc, request.url.path


def _copy_with_headers(request: Any) -> Any:
    copy = copy_request(request)
    copy.headers = request.headers.copy()
    return copy


def _copy_idempotency_key(source: Any, target: Any) -> Any:
    """The flow or a hook may generate a key, and a retry with another key would repeat the effect."""
    if key := source.headers.get(IDEMPOTENCY_KEY):
        target.headers[IDEMPOTENCY_KEY] = key
    return target
