"""Sends one httpx request, which is one hop of a redirect, under a policy."""

from collections.abc import Callable
from typing import Any

from .._runtime.active_call import Permit
from .._runtime.endings import copy_ending
from .._runtime.policy import get_settings
from .client import ClientConfig, ClientRequest
from .httpcore_backend import install_deadline_backend
from .httpx_auth import RestartableAuth
from .httpx_library import Library
from .httpx_streams import copy_request, observe_async_pool_wait
from .timeouts import limit_connect_timeout, limit_socket_timeout, limit_timeout
from .transfer import CHUNK_SIZE, Transfer

# Pairs of an httpx timeout name and its limit function, for the phases that the deadline does not otherwise bound.
_Limits = tuple[tuple[str, Callable[[float | None], float | None]], ...]
_POOL: _Limits = (("pool", limit_socket_timeout),)
_CONNECT: _Limits = (("connect", limit_connect_timeout),)
_ALL_PHASES: _Limits = (*_POOL, *_CONNECT, ("write", limit_socket_timeout), ("read", limit_socket_timeout))


class Sender:
    """A transport for one request, which `transport` sends.

    `reads_body` is whether `Client.send` will read the body. If so, the attempt reads it, so that the deadline
    applies to it and a truncated body is retried.
    """

    __slots__ = ("_auth", "_client", "_library", "_outgoing", "_reads_body", "_request", "_transport")

    def __init__(
        self, library: Library, client: ClientConfig, transport: Any, reads_body: bool, auth: RestartableAuth | None
    ) -> None:
        self._library, self._client, self._transport = library, client, transport
        self._reads_body, self._auth = reads_body, auth

    def handle_request(self, request: Any) -> Any:
        hold_permit = None if self._reads_body else self._release_on_close
        return self._prepare(request).run_attempts(self._send, self._library.module.Response.close, hold_permit)

    async def handle_async_request(self, request: Any) -> Any:
        library, hold_permit = self._library, None if self._reads_body else self._release_on_close
        try:
            return await self._prepare(request).arun_attempts(self._asend, library.module.Response.aclose, hold_permit)
        except TimeoutError as error:
            timeout = library.timeout_class(str(error), request=request)
            copy_ending(error, timeout)
            raise timeout from error

    def _prepare(self, request: Any) -> ClientRequest:
        self._request, default_timeouts = request, self._library.default_timeouts
        if self._auth is not None and not self._auth.can_sign_again(request):
            self._auth = None
        replayable = isinstance(request.stream, self._library.module.ByteStream)
        has_long_body = not replayable or sum(map(len, request.stream)) > CHUNK_SIZE
        timeouts = request.extensions.get("timeout", default_timeouts)
        read_timeout = None if timeouts == default_timeouts else timeouts.get("read")
        self._outgoing = ClientRequest(
            self._client,
            request,
            request.method,
            str(request.url),
            request.headers.raw,
            replayable,
            read_timeout,
            has_long_body,
        )
        return self._outgoing

    def _send(self, transfer: Transfer) -> Any:
        request = self._request
        if self._auth is not None and self._outgoing.attempt_count > 1:
            request = self._auth.sign_again(request)
        limits = _POOL if install_deadline_backend(self._transport) else _ALL_PHASES
        request = self._build_attempt_request(request, limits, transfer, False)
        response = self._transport.handle_request(request)
        _apply_idle_timeout(request, transfer)
        if self._reads_body and not response.is_closed:
            stream, chunks = response.stream, []
            try:
                transfer.record_progress()
                for chunk in stream:
                    chunks.append(chunk)
                    transfer.record_progress()
                response.stream = self._library.module.ByteStream(b"".join(chunks))
            finally:
                stream.close()
        return response

    async def _asend(self, transfer: Transfer) -> Any:
        request = self._request
        if self._auth is not None and self._outgoing.attempt_count > 1:
            request = await self._auth.asign_again(request, get_settings(self._client.policy).is_hedged)
        request = self._build_attempt_request(request, _CONNECT, transfer, True)
        response = await self._transport.handle_async_request(request)
        _apply_idle_timeout(request, transfer)
        if self._reads_body and not response.is_closed:
            stream, chunks = response.stream, []
            try:
                transfer.record_progress()
                async for chunk in stream:
                    chunks.append(chunk)
                    transfer.record_progress()
                response.stream = self._library.module.ByteStream(b"".join(chunks))
            finally:
                await stream.aclose()
        return response

    def _build_attempt_request(self, original: Any, limits: _Limits, transfer: Transfer, is_async: bool) -> Any:
        """Modifies a copy, because a redirect built from `original` would leak its headers to another host."""
        library, request = self._library, copy_request(original)
        url, headers = self._outgoing.get_attempt_target(transfer, None if original is self._request else original.url)
        timeout = request.extensions["timeout"] = {**original.extensions.get("timeout", {})}
        for phase, limit_phase_timeout in limits:
            timeout[phase] = limit_phase_timeout(timeout.get(phase))
        if url:
            request.url = library.module.URL(url)
            if original.headers.get("host") == original.url.netloc.decode():
                headers.append(("host", request.url.netloc.decode()))
        if headers:
            request.headers = original.headers.copy()
            request.headers.update(headers)
        # Another transport may depend on the type of the stream, or emit no trace events.
        if type(self._transport) in library.built_in_transports:
            if self._outgoing.has_long_body:
                request.stream = library.request_stream_class(original.stream, transfer)
            if is_async:
                observe_async_pool_wait(request.extensions, transfer)
            transfer.start_pool_wait()
        return request

    def _release_on_close(self, response: Any, permit: Permit) -> None:
        if response.is_closed:
            permit.release()
        else:
            response.stream = self._library.permit_stream_class(response.stream, permit)


def _apply_idle_timeout(request: Any, transfer: Transfer) -> None:
    """httpcore looks up the read timeout again when it starts to read the body."""
    if (idle_timeout_ms := transfer.idle_timeout_ms) is not None:
        timeout = request.extensions["timeout"]
        timeout["read"] = limit_timeout(timeout.get("read"), idle_timeout_ms)
