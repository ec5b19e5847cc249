"""One async interface over each HTTP client, so that one suite tests them all."""

import asyncio
import contextlib
import ssl
import time
from types import SimpleNamespace

import aiohttp
import httpx
import httpx2
import requests

import yanagi

EMPTY_TRUST_STORE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def wrap_response(raw, status, read):
    return SimpleNamespace(raw=raw, status=status, read=read, body=None)


class Client:
    async def send(self, method, url, **options):
        response = await self.open_response(method, url, stream=False, **options)
        response.body = await response.read()
        return response

    async def get(self, url, **options):
        return await self.send("GET", url, **options)

    def generate_body(self, *chunks):
        yield from chunks

    def generate_slow_body(self, chunk_count, interval):
        for _ in range(chunk_count):
            yield b"x"
            time.sleep(interval)

    async def close_response(self, response):
        response.raw.close()


class AsyncClient(Client):
    async def generate_body(self, *chunks):
        for chunk in chunks:
            yield chunk

    async def generate_slow_body(self, chunk_count, interval):
        for _ in range(chunk_count):
            yield b"x"
            await asyncio.sleep(interval)


class Httpx(Client):
    module, timeout_error, connect_error, transport_error = (
        yanagi.httpx,
        httpx.TimeoutException,
        httpx.ConnectError,
        httpx.TransportError,
    )

    def __init__(self, policy, pool_size):
        limits = httpx.Limits(max_connections=pool_size)
        self.client = yanagi.httpx.Client(policy, verify=EMPTY_TRUST_STORE, limits=limits, timeout=None)

    async def open_response(self, method, url, stream, headers=None, body=None, timeout=None):
        request = self.client.build_request(method, url, headers=headers, content=body, timeout=timeout)
        response = await asyncio.to_thread(self.client.send, request, stream=stream, follow_redirects=True)
        return wrap_response(response, response.status_code, lambda: asyncio.to_thread(response.read))

    async def close(self):
        self.client.close()


class AsyncHttpx(AsyncClient, Httpx):
    def __init__(self, policy, pool_size):
        limits = httpx.Limits(max_connections=pool_size)
        self.client = yanagi.httpx.AsyncClient(policy, verify=EMPTY_TRUST_STORE, limits=limits, timeout=None)

    async def open_response(self, method, url, stream, headers=None, body=None, timeout=None):
        request = self.client.build_request(method, url, headers=headers, content=body, timeout=timeout)
        response = await self.client.send(request, stream=stream, follow_redirects=True)
        return wrap_response(response, response.status_code, response.aread)

    async def close_response(self, response):
        await response.raw.aclose()

    async def close(self):
        await self.client.aclose()


class Httpx2Transport(Httpx):
    module, timeout_error, connect_error = yanagi.httpx2, httpx2.TimeoutException, httpx2.ConnectError
    transport_error = httpx2.TransportError

    def __init__(self, policy, pool_size):
        inner = httpx2.HTTPTransport(verify=EMPTY_TRUST_STORE, limits=httpx2.Limits(max_connections=pool_size))
        self.client = httpx2.Client(transport=yanagi.httpx2.Transport(policy, inner), timeout=None)


class AsyncHttpx2Transport(AsyncHttpx, Httpx2Transport):
    def __init__(self, policy, pool_size):
        inner = httpx2.AsyncHTTPTransport(verify=EMPTY_TRUST_STORE, limits=httpx2.Limits(max_connections=pool_size))
        self.client = httpx2.AsyncClient(transport=yanagi.httpx2.AsyncTransport(policy, inner), timeout=None)


class Requests(Client):
    module, timeout_error, connect_error = yanagi.requests, requests.Timeout, requests.ConnectionError
    transport_error = requests.RequestException

    def __init__(self, policy, pool_size):
        self.session = yanagi.requests.Session(policy)
        self.session.trust_env = False
        self.session.mount("http://", yanagi.requests.Adapter(policy, pool_maxsize=pool_size, pool_block=True))

    async def open_response(self, method, url, stream, headers=None, body=None, timeout=None):
        options = {"headers": headers, "data": body, "stream": stream, "timeout": timeout}
        response = await asyncio.to_thread(self.session.request, method, url, **options)
        return wrap_response(response, response.status_code, lambda: asyncio.to_thread(lambda: response.content))

    async def close(self):
        self.session.close()


class Aiohttp(AsyncClient):
    module, timeout_error, connect_error = yanagi.aiohttp, aiohttp.ServerTimeoutError, aiohttp.ClientConnectorError
    transport_error = aiohttp.ClientError

    def __init__(self, policy, pool_size):
        middlewares = [yanagi.aiohttp.Middleware(policy)]
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=pool_size), middlewares=middlewares)

    async def open_response(self, method, url, stream, headers=None, body=None, timeout=None):
        options = {"timeout": aiohttp.ClientTimeout(total=timeout)} if timeout else {}
        response = await self.session.request(method, url, headers=headers, data=body, **options)
        return wrap_response(response, response.status, response.read)

    async def close(self):
        await self.session.close()


CLIENTS = [Httpx, AsyncHttpx, Requests, Aiohttp]


@contextlib.asynccontextmanager
async def open_client(client_class, policy, pool_size=50):
    client = client_class(policy, pool_size)
    try:
        yield client
    finally:
        await client.close()
