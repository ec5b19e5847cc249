"""Replays the `disconnects` and `propagation` scenarios on real servers and clients."""

import asyncio
import contextlib
import json
import select
import socket
import threading
from pathlib import Path

import pytest
import uvicorn
import werkzeug.serving
from clients import CLIENTS, open_client
from server import build_responder
from support import capture_outcome, wait_until

import yanagi

SUITE = json.loads((Path(__file__).parents[2] / "tests/conformance/server/scenarios.json").read_text())
MARKED_RESPONSE = build_responder(200, x_accepts_request_timeout=1)


@contextlib.contextmanager
def run_uvicorn(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(yanagi.asgi.Middleware(app), log_config=None, lifespan="off", interface="asgi3")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        yield listener.getsockname(), server.server_state
        server.should_exit = True
        thread.join()


class Handler:
    """Makes one call, whose attempts fail once the server can see that the client has disconnected."""

    def __init__(self):
        # The delay gives the event loop time to read ahead on behalf of a worker thread.
        self.policy = yanagi.Policy(retry={"max_attempts": 2, "base": "200ms", "jitter": "none"})
        self.protect = self.policy.protect(on=ConnectionError, fallback=self.record_ending)
        self.started, self.endings, self.is_disconnected = threading.Event(), [], None

    def record_ending(self, error):
        self.endings.append(yanagi.ending(error))

    def fail(self):
        self.started.set()
        wait_until(self.is_disconnected)
        raise ConnectionError

    async def afail(self):
        await asyncio.to_thread(self.fail)


@contextlib.contextmanager
def serve_asgi(handler, is_blocking=False, reads_body=False):
    async def app(scope, receive, send):
        if reads_body:
            await receive()
        await (asyncio.to_thread(handler.protect(handler.fail)) if is_blocking else handler.protect(handler.afail)())

    with run_uvicorn(app) as (address, state):
        handler.is_disconnected = lambda: not state.connections
        yield address


def serve_asgi_in_thread(handler):
    return serve_asgi(handler, is_blocking=True, reads_body=True)


@contextlib.contextmanager
def serve_wsgi(handler):
    def app(environ, start_response):
        handler.is_disconnected = lambda: select.select([environ["werkzeug.socket"]], [], [], 0)[0]
        handler.protect(handler.fail)()
        start_response("200 OK", [])
        return []

    server = werkzeug.serving.make_server("127.0.0.1", 0, yanagi.wsgi.Middleware(app))
    threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
    yield server.server_address
    server.shutdown()


@pytest.mark.parametrize("scenario", SUITE["disconnects"], ids=lambda scenario: scenario["name"])
@pytest.mark.parametrize("serve_handler", [serve_asgi, serve_asgi_in_thread, serve_wsgi])
def test_disconnect_matches_scenario(serve_handler, scenario):
    handler, request = Handler(), scenario["request"]
    headers = "".join(f"{name}: {value}\r\n" for name, value in request.get("headers", {}).items())
    with serve_handler(handler) as address:
        with socket.create_connection(address) as connection:
            connection.sendall(f"{request.get('method', 'GET')} / HTTP/1.1\r\nhost: a\r\n{headers}\r\n".encode())
            assert handler.started.wait(60)
        wait_until(lambda: handler.endings)
    [ending] = handler.endings
    assert (ending.reason, ending.attempts) == (
        ("cancelled", 1) if scenario["expected"]["stops_retries"] else ("attempts", 2)
    )


@pytest.mark.parametrize("chunk_count", [1, 5])
async def test_handler_that_retried_still_receives_the_whole_body(chunk_count):
    policy, bodies = yanagi.Policy(retry={"base": "20ms", "jitter": "none"}), []

    async def app(scope, receive, send):
        async for attempt in policy.attempts(on=ConnectionError):
            with attempt:
                if attempt.number == 1:
                    raise ConnectionError
        messages = [await receive()]
        while messages[-1].get("more_body"):
            messages.append(await receive())
        bodies.append(b"".join(message["body"] for message in messages))
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    with run_uvicorn(app) as ((host, port), _):
        async with open_client(CLIENTS[1], yanagi.Policy()) as client:
            body = b"x" if chunk_count == 1 else client.generate_slow_body(chunk_count, 0.02)
            assert (await client.send("POST", f"http://{host}:{port}", body=body)).status == 200
    assert bodies == [b"x" * chunk_count]


def get_request_headers(request):
    return {name.lower(): value for name, value in request.headers.items() if name.lower().startswith("x-request-")}


@pytest.mark.parametrize("scenario", SUITE["propagation"], ids=lambda scenario: scenario["name"])
@pytest.mark.parametrize("client_class", CLIENTS)
async def test_propagation_matches_scenario(client_class, scenario, serve, yanagi_clock):
    server = serve(MARKED_RESPONSE if scenario.get("marked") else 200)
    sections = {"http": {"propagate_to": [server.url]}} if scenario.get("listed") else {}
    async with open_client(client_class, yanagi.Policy(scenario.get("policy"), **sections)) as client:
        await client.get(server.url)
        await client.get(server.url, headers=scenario.get("headers"))
    assert get_request_headers(server.requests[1]) == scenario["expected"]


@pytest.mark.parametrize("client_class", CLIENTS)
async def test_marker_applies_only_to_the_origin_that_sent_it(client_class, serve, yanagi_clock):
    other = serve(200)
    marked = serve(MARKED_RESPONSE, build_responder(302, location=other.url), 503)
    endpoints = [yanagi.Endpoint(marked.url), yanagi.Endpoint(other.url, priority=1)]
    async with open_client(client_class, yanagi.Policy(endpoints=endpoints)) as client:
        for _ in range(3):
            await capture_outcome(client.get(marked.url))
    assert marked.get_header_values("x-request-timeout-ms")[:3] == [None, "9950", "9950"]
    assert set(other.get_header_values("x-request-timeout-ms")) == {None}


@pytest.mark.parametrize("client_class", CLIENTS)
async def test_upload_that_may_extend_its_timeout_sends_only_the_callers_deadline(client_class, serve, yanagi_clock):
    server = serve(MARKED_RESPONSE)
    async with open_client(client_class, yanagi.Policy()) as client:
        await client.get(server.url)
        await client.send("POST", server.url, body=b"x" * 100_000)
        with yanagi.deadline("1min"):
            await client.send("POST", server.url, body=b"x" * 100_000)
    assert server.get_header_values("x-request-timeout-ms") == [None, None, "59950"]
    assert server.requests[1].body == b"x" * 100_000
