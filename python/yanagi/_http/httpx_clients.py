"""The clients and transports of `yanagi.httpx` and `yanagi.httpx2`, which add their library's base classes."""

import sys
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar

from .._runtime.policy import Policy
from .client import ClientConfig, RequestCost, RequestLimitKey
from .httpx_auth import RestartableAuth
from .httpx_library import Library
from .httpx_sender import Sender

Self = TypeVar("Self", bound="_TransportMixin")

# Whether the innermost `send` will read the body, and its auth. httpx passes neither to a transport.
_send_options: ContextVar[tuple[bool, RestartableAuth | None]] = ContextVar("yanagi.httpx", default=(False, None))

# At least two frames of this module and three of httpx are skipped, because inspecting a frame allocates.
_FRAMES_BELOW_SEND = 5


class _ClientMixin:
    _library: Library

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        cost: RequestCost = None,
        limit_key: RequestLimitKey = None,
        **options: Any,
    ) -> None:
        self._client_config = ClientConfig(policy, self._library.normalize_url, "status_code", cost, limit_key)
        self.policy = self._client_config.policy
        for name, value in options.items():
            for item in value.values() if name == "mounts" and value else (value,):
                self._library.reject_other_library(item, name)
        super().__init__(**options)

    def _transport_for_url(self, url: Any) -> Any:
        """httpx has no public hook that covers every mounted transport and proxy."""
        transport = super()._transport_for_url(url)  # type: ignore[misc]
        return Sender(self._library, self._client_config, transport, *_send_options.get())

    def _wrap_auth(self, options: dict[str, Any]) -> RestartableAuth | None:
        """Replaces the `auth` in `options`, and returns it, unless its credentials are the same on every attempt."""
        library = self._library
        auth = options.get("auth", library.module.USE_CLIENT_DEFAULT)
        if auth is library.module.USE_CLIENT_DEFAULT:
            auth = self.auth  # type: ignore[attr-defined]
        if auth is None or type(auth) in library.constant_auth_classes:
            return None
        if not isinstance(auth, library.module.Auth):
            if not callable(auth):
                return None
            auth = library.function_auth_class(auth)
        wrapper: RestartableAuth = library.restartable_auth_class(auth, self)
        options["auth"] = wrapper
        return wrapper


class ClientMixin(_ClientMixin):
    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        """Takes the arguments of httpx's `send`, and returns the last attempt's response."""
        token = _send_options.set((not stream, self._wrap_auth(options)))
        try:
            return super().send(request, stream=stream, **options)  # type: ignore[misc]
        finally:
            _send_options.reset(token)


class AsyncClientMixin(_ClientMixin):
    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        """Takes the arguments of httpx's `send`, and returns the last attempt's response."""
        token = _send_options.set((not stream, self._wrap_auth(options)))
        try:
            return await super().send(request, stream=stream, **options)  # type: ignore[misc]
        finally:
            try:  # noqa: SIM105
                _send_options.reset(token)
            except ValueError:  # The garbage collector closes an abandoned coroutine in another context.
                pass


class _TransportMixin:
    _library: Library
    _client_class_name: str

    def __init__(
        self,
        policy: Policy | None = None,
        transport: Any = None,
        *,
        cost: RequestCost = None,
        limit_key: RequestLimitKey = None,
    ) -> None:
        self._client_config = ClientConfig(policy, self._library.normalize_url, "status_code", cost, limit_key)
        self.policy = self._client_config.policy
        self._library.reject_other_library(transport, "transport")
        # Only a client reads the proxy variables, so the default is a client that serves as a table of transports.
        self._has_default_transport = transport is None
        self._inner = transport or getattr(self._library.module, self._client_class_name)()

    def _create_sender(self, request: Any) -> Sender:
        if not isinstance(request, self._library.module.Request):
            self._library.reject_other_library(request, "request")
        try:
            frame: FrameType | None = sys._getframe(_FRAMES_BELOW_SEND)
        except ValueError:
            frame = None
        module_name = self._library.client_module_name
        while frame and (frame.f_code.co_name != "send" or frame.f_globals.get("__name__") != module_name):
            frame = frame.f_back
        arguments, transport = frame.f_locals if frame else {}, self._inner
        if self._has_default_transport:
            trusts_environment = getattr(arguments.get("self"), "trust_env", True)
            transport = transport._transport_for_url(request.url) if trusts_environment else transport._transport
        return Sender(self._library, self._client_config, transport, not arguments.get("stream", True), None)


class TransportMixin(_TransportMixin):
    _client_class_name = "Client"

    def handle_request(self, request: Any) -> Any:
        """Sends `request` under the policy, and returns the last attempt's response. The client calls it."""
        return self._create_sender(request).handle_request(request)

    def close(self) -> None:
        """Closes the inner transport."""
        self._inner.close()

    def __enter__(self: Self) -> Self:
        if not self._has_default_transport:
            self._inner.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._inner.__exit__(*error)


class AsyncTransportMixin(_TransportMixin):
    _client_class_name = "AsyncClient"

    async def handle_async_request(self, request: Any) -> Any:
        """Sends `request` under the policy, and returns the last attempt's response. The client calls it."""
        return await self._create_sender(request).handle_async_request(request)

    async def aclose(self) -> None:
        """Closes the inner transport."""
        await self._inner.aclose()

    async def __aenter__(self: Self) -> Self:
        if not self._has_default_transport:
            await self._inner.__aenter__()
        return self

    async def __aexit__(self, *error: Any) -> None:
        await self._inner.__aexit__(*error)
