"""Blocking httpx connections that enforce the attempt's deadline. httpx's timeouts restart on every read."""

import sys
from typing import Any

from .timeouts import limit_connect_timeout, limit_socket_timeout
from .transfer import get_transfer


def install_deadline_backend(transport: object) -> bool:
    """Returns False unless `transport` has httpcore's pool. httpx has no public API for the network backend."""
    pool: Any = getattr(transport, "_pool", None)
    if type(backend := getattr(pool, "_network_backend", None)) is _Backend:
        return True
    for name in ("httpcore", "httpcore2"):
        if (httpcore := sys.modules.get(name)) and isinstance(pool, httpcore.ConnectionPool):
            pool._network_backend = _Backend(backend or pool._network_backend, httpcore)
            return True
    return False


class _Backend:
    """Implements httpcore's `NetworkBackend`."""

    def __init__(self, backend: Any, httpcore: Any) -> None:
        self._backend, self._httpcore = backend, httpcore

    def connect_tcp(self, host: str, port: int, timeout: float | None = None, *args: Any, **kwargs: Any) -> "_Stream":
        _end_pool_wait()
        stream = self._backend.connect_tcp(host, port, limit_connect_timeout(timeout), *args, **kwargs)
        return _Stream(stream, self._httpcore)

    def connect_unix_socket(self, path: str, timeout: float | None = None, *args: Any, **kwargs: Any) -> "_Stream":
        _end_pool_wait()
        stream = self._backend.connect_unix_socket(path, limit_connect_timeout(timeout), *args, **kwargs)
        return _Stream(stream, self._httpcore)

    def sleep(self, seconds: float) -> None:
        self._backend.sleep(limit_socket_timeout(seconds, self._httpcore.ConnectTimeout) or 0)


class _Stream:
    """Implements httpcore's `NetworkStream`."""

    def __init__(self, stream: Any, httpcore: Any) -> None:
        self._stream, self._httpcore = stream, httpcore
        self.get_extra_info, self.close = stream.get_extra_info, stream.close

    def read(self, max_bytes: int, timeout: float | None = None) -> Any:
        return self._stream.read(max_bytes, limit_socket_timeout(timeout, self._httpcore.ReadTimeout))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if buffer:
            _end_pool_wait()
            self._stream.write(buffer, limit_socket_timeout(timeout, self._httpcore.WriteTimeout))

    def start_tls(
        self, ssl_context: Any, server_hostname: str | None = None, timeout: float | None = None
    ) -> "_Stream":
        stream = self._stream.start_tls(ssl_context, server_hostname, limit_connect_timeout(timeout))
        return _Stream(stream, self._httpcore)


def _end_pool_wait() -> None:
    """A request connects or writes as soon as the pool has assigned it a connection."""
    if transfer := get_transfer():
        transfer.end_pool_wait()
