"""urllib3 connections that enforce the attempt's deadline. urllib3's timeouts restart on every read."""

import functools
import http.client
import io
import socket
from typing import Any

from urllib3 import HTTPConnectionPool
from urllib3.exceptions import ConnectTimeoutError

from .timeouts import limit_connect_timeout, limit_socket_timeout, limit_timeout
from .transfer import get_transfer, split_chunk


def enforce_deadline(pool: Any) -> None:
    if not isinstance(pool, _Pool):
        pool.ConnectionCls = _apply_mixin(_Connection, pool.ConnectionCls)
        pool.__class__ = _apply_mixin(_Pool, pool.__class__)


@functools.cache
def _apply_mixin(mixin: type, base: type) -> type:
    return base if issubclass(base, mixin) else type(base.__name__, (mixin, base), {})


class _Pool(HTTPConnectionPool):
    def urlopen(self, *args: Any, **kwargs: Any) -> Any:
        _start_client_wait()
        # With `pool_block`, requests would wait indefinitely for a free connection.
        return super().urlopen(*args, **{"pool_timeout": limit_socket_timeout(None), **kwargs})


class _Reader(io.RawIOBase):
    def __init__(self, raw: Any, sock: socket.socket) -> None:
        self._raw, self._socket, self.timeout = raw, sock, sock.gettimeout()

    def readinto(self, buffer: Any) -> Any:
        self._socket.settimeout(limit_socket_timeout(self.timeout, TimeoutError))
        byte_count = self._raw.readinto(buffer)
        _record_progress()
        return byte_count

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._raw.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        _end_client_wait()
        super().__init__(sock, *args, **kwargs)
        self._reader = _Reader(self.fp.detach(), sock)
        self.fp = io.BufferedReader(self._reader)

    def begin(self) -> None:
        super().begin()
        if transfer := get_transfer():
            self._reader.timeout = limit_timeout(self._reader.timeout, transfer.idle_timeout_ms)


class _Connection(http.client.HTTPConnection):
    response_class = _Response

    def connect(self) -> None:
        _end_client_wait()
        client_timeout = self.timeout
        self.timeout = limit_connect_timeout(client_timeout)
        try:
            super().connect()
        except TimeoutError as error:
            # urllib3 would report a TLS handshake timeout as a read timeout, although nothing was sent.
            raise ConnectTimeoutError(self, f"Connection to {self.host} timed out") from error
        finally:
            self.timeout = client_timeout

    def send(self, data: Any) -> None:
        _end_client_wait()
        if self.sock is None:
            self.connect()
        for part in split_chunk(data):
            self.sock.settimeout(limit_socket_timeout(self.timeout, TimeoutError))
            super().send(part)
            _record_progress()
        _start_client_wait()  # urllib3 now reads the next chunk from the body's source.


def _start_client_wait() -> None:
    if transfer := get_transfer():
        transfer.start_client_wait()


def _end_client_wait() -> None:
    if transfer := get_transfer():
        transfer.end_client_wait()


def _record_progress() -> None:
    if transfer := get_transfer():
        transfer.record_progress()
