"""Client disconnects and truncated bodies, which ASGI and WSGI report differently."""

import asyncio
import contextlib
import io
import itertools
from wsgiref.util import setup_testing_defaults

import pytest
import uvicorn
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.http import HttpResponse
from django.urls import path
from starlette.responses import StreamingResponse

from yanagi import Idempotency, MemoryStore
from yanagi.idempotency import ASGIMiddleware, WSGIMiddleware

SCOPE = {"type": "http", "method": "POST", "path": "/", "headers": [(b"idempotency-key", b"k")]}
REQUEST = b"POST / HTTP/1.1\r\nhost: shop\r\nidempotency-key: k\r\nconnection: close\r\n\r\n"


@pytest.fixture
def once():
    return Idempotency("orders", store=MemoryStore(9))


class DisconnectingClient:
    """Disconnects once the application has started, and then retries the request."""

    def __init__(self, once):
        self.once, self.started, self.disconnected = once, asyncio.Event(), asyncio.Event()

    async def wait_for_disconnect(self):
        """Yields to the event loop after the disconnect, so that a pending cancellation is delivered."""
        self.started.set()
        await self.disconnected.wait()
        for _ in range(10):
            await asyncio.sleep(0)

    async def stream_forever(self):
        yield b"first"
        self.started.set()
        await asyncio.Event().wait()

    async def disconnect_and_retry(self, application):
        middleware, request_tasks = ASGIMiddleware(application, self.once), []

        async def asgi_app(scope, receive, send):
            async def observe_receive():
                message = await receive()
                if message["type"] == "http.disconnect":
                    self.disconnected.set()
                return message

            request_tasks.append(asyncio.create_task(middleware(scope, observe_receive, send)))
            await request_tasks[-1]

        config = uvicorn.Config(asgi_app, port=0, interface="asgi3", lifespan="off", log_config=None)
        server, listener = uvicorn.Server(config), config.bind_socket()
        listener.listen()
        server_task = asyncio.create_task(server.serve([listener]))
        try:
            _, writer = await asyncio.open_connection(*listener.getsockname())
            writer.write(REQUEST)
            await self.started.wait()
            writer.close()
            await request_tasks[0]
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            with contextlib.closing(writer):
                writer.write(REQUEST)
                return await reader.read()
        finally:
            server.should_exit = True
            await server_task


@pytest.fixture
def client(once):
    return DisconnectingClient(once)


async def test_django_view_completes_after_disconnect_and_is_replayed(client):
    async def handle_request(request):
        await client.wait_for_disconnect()
        return HttpResponse("charged")

    settings.configure(ROOT_URLCONF=(path("", handle_request),), LOGGING_CONFIG=None)
    response = await client.disconnect_and_retry(get_asgi_application())
    assert response.startswith(b"HTTP/1.1 200") and response.endswith(b"charged")


async def test_starlette_stream_completes_after_disconnect_and_is_replayed(client):
    async def generate_chunks():
        yield b"first"
        await client.wait_for_disconnect()
        yield b" and last"

    response = await client.disconnect_and_retry(StreamingResponse(generate_chunks()))
    assert response.startswith(b"HTTP/1.1 200") and response.endswith(b"first and last")


async def test_event_stream_is_cancelled_on_disconnect(client):
    response = await client.disconnect_and_retry(
        StreamingResponse(client.stream_forever(), media_type="text/event-stream")
    )
    assert b"The outcome is unknown" in response


async def test_unbounded_response_is_cancelled_after_disconnect_timeout(client, yanagi_clock):
    retry = asyncio.create_task(client.disconnect_and_retry(StreamingResponse(client.stream_forever())))
    await client.disconnected.wait()
    yanagi_clock.advance(299)
    await client.wait_for_disconnect()
    assert client.once.unknown() == []
    yanagi_clock.advance(1)
    assert b"The outcome is unknown" in await retry


async def test_removing_extension_does_not_mutate_server_scope(once):
    async def asgi_app(scope, receive, send):
        extensions.append(scope["extensions"])

    async def receive():
        return {"type": "http.request"}

    extensions, scope = [], SCOPE | {"extensions": {"http.response.pathsend": {}, "tls": {}}}
    await ASGIMiddleware(asgi_app, once)(scope, receive, None)
    assert (extensions, len(scope["extensions"])) == ([{"tls": {}}], 2)


def send_wsgi_request(app, max_chunks=None, write=None, **environ):
    """Simulates a WSGI server whose client disconnects after `max_chunks` chunks."""
    environ |= {"REQUEST_METHOD": "POST", "HTTP_IDEMPOTENCY_KEY": "k"}
    setup_testing_defaults(environ)
    statuses = []
    body = app(environ, lambda status, *_: statuses.append(int(status[:3])) or write)
    chunks = b"".join(itertools.islice(body, max_chunks))
    getattr(body, "close", list)()
    return statuses[-1], chunks


def create_wsgi_app(once, headers, chunks):
    def wsgi_app(environ, start_response):
        start_response("200 OK", headers)
        return chunks

    return WSGIMiddleware(wsgi_app, once)


def test_wsgi_event_stream_is_not_drained_after_disconnect(once):
    events = iter([b"a", b"b"])
    app = create_wsgi_app(once, [("Content-Type", "text/event-stream")], events)
    assert (send_wsgi_request(app, max_chunks=1), list(events), send_wsgi_request(app)[0]) == ((200, b"a"), [b"b"], 500)


def test_wsgi_write_callable_completes_after_disconnect_and_is_replayed(once):
    def wsgi_app(environ, start_response):
        write = start_response("200 OK", [], exc_info=None)
        write(b"a"), write(b"b")
        return []

    def raise_broken_pipe(chunk):
        raise BrokenPipeError

    send_wsgi_request(WSGIMiddleware(wsgi_app, once), write=raise_broken_pipe)
    assert send_wsgi_request(WSGIMiddleware(wsgi_app, once)) == (200, b"ab")


@pytest.mark.parametrize(("length", "status", "replay"), [("2", 200, b"te"), ("4", 500, b"not stored")])
def test_replay_respects_declared_content_length(once, length, status, replay):
    app = create_wsgi_app(once, [("Content-Length", length)], [b"tea"])
    send_wsgi_request(app)
    retry = send_wsgi_request(app)
    assert retry[0] == status and replay in retry[1] and b"tea" not in retry[1]


def test_incomplete_request_body_is_rejected_before_application_runs(once):
    app = WSGIMiddleware(pytest.fail, once)
    assert send_wsgi_request(app, HTTP_TRANSFER_ENCODING="chunked")[0] == 411
    assert send_wsgi_request(app, CONTENT_LENGTH="9", **{"wsgi.input": io.BytesIO(b"tea")})[0] == 400


def test_wsgi_stream_is_drained_only_until_disconnect_timeout(once, yanagi_clock):
    chunks = (yanagi_clock.sleep(100) or b"x" for _ in itertools.count())
    app = create_wsgi_app(once, [], chunks)
    assert send_wsgi_request(app, max_chunks=1) == (200, b"x")
    assert yanagi_clock.now() == 100 + 300
    assert b"The outcome is unknown" in send_wsgi_request(app)[1]


def test_wsgi_body_is_read_when_content_length_is_also_an_http_variable(once):
    def echo_body(environ, start_response):
        start_response("200 OK", [])
        return [environ["wsgi.input"].read()]

    environ = {"CONTENT_LENGTH": "3", "HTTP_CONTENT_LENGTH": "3", "wsgi.input": io.BytesIO(b"tea")}
    assert send_wsgi_request(WSGIMiddleware(echo_body, once), **environ) == (200, b"tea")
