"""What differs between httpx and httpx2: the identity of their classes."""

import sys
from types import ModuleType
from typing import Any

from .httpx_auth import FunctionAuth, RestartableAuth
from .httpx_streams import PermitStream, RequestStream


class Library:
    """`module` is httpx or httpx2. `timeout_class` is its error for an async attempt that was cancelled."""

    def __init__(self, module: ModuleType, timeout_class: Any) -> None:
        self.module: Any = module
        self.client_module_name = f"{module.__name__}._client"
        self.timeout_class = timeout_class
        self.built_in_transports = (module.HTTPTransport, module.AsyncHTTPTransport)
        # The timeouts of a client on which the user has set none.
        self.default_timeouts = module.Timeout(5.0).as_dict()
        # Each of these sends the same credentials on every attempt.
        self.constant_auth_classes = (module.Auth, module.BasicAuth, module.NetRCAuth)
        streams = (module.SyncByteStream, module.AsyncByteStream)
        self.request_stream_class = _derive_class(RequestStream, *streams)
        self.permit_stream_class = _derive_class(PermitStream, *streams)
        self.function_auth_class = _derive_class(FunctionAuth, module.Auth)
        self.restartable_auth_class = _derive_class(RestartableAuth, module.Auth)
        if not hasattr(module.Client, "_transport_for_url"):
            raise ImportError(f"{module.__name__} {module.__version__} is not supported: it has no _transport_for_url")

    def normalize_url(self, url: str) -> str:
        return str(self.module.URL(url))

    def reject_other_library(self, value: object, parameter: str) -> None:
        """Raises `TypeError` if `value` is an object of the other library, whose classes are incompatible."""
        name = "httpx2" if self.module.__name__ == "httpx" else "httpx"
        if (other := sys.modules.get(name)) in (None, self.module):
            return
        # The SDKs overwrite the `__module__` of the classes that they export.
        for base in type(value).__mro__:
            if vars(other).get(base.__name__) is base:
                raise TypeError(
                    f"{parameter}: yanagi.{self.module.__name__} cannot use {name}.{base.__name__}; "
                    f"use yanagi.{name} instead"
                )


def _derive_class(mixin: type, *bases: type) -> Any:
    return type(mixin.__name__, (mixin, *bases), {})
