"""Behaviour that the httpx, requests and aiohttp adapters share, against a real server."""

import asyncio
import contextlib
import io
import json
import socket
import ssl
import threading
from email.utils import formatdate
from pathlib import Path

import pytest
import trustme
from clients import Aiohttp, AsyncHttpx, AsyncHttpx2Transport, Httpx, Httpx2Transport, Requests
from server import (
    build_delayed_responder,
    build_responder,
    build_slow_responder,
    drop_connection,
    truncate_body,
    wait_for_disconnect,
)
from support import SHORT_BACKOFF, await_until, capture_outcome, summarize_ending

import yanagi

BODY_READING_CLIENTS = [Httpx, AsyncHttpx, Httpx2Transport, AsyncHttpx2Transport, Requests]
RESPONSE_SCENARIOS = json.loads((Path(__file__).parents[2] / "tests/conformance/server/responses.json").read_text())


def restrict_clients(*client_classes):
    return pytest.mark.parametrize("client_class", client_classes)


@pytest.fixture(params=[*BODY_READING_CLIENTS, Aiohttp])
def client_class(request):
    return request.param


@pytest.fixture
async def connect(client_class):
    clients = []

    def build_client(document=None, pool_size=50, **sections):
        policy = yanagi.Policy({"retry": SHORT_BACKOFF} | (document or {}), **sections)
        clients.append(client_class(policy, pool_size))
        clients[-1].policy = policy
        return clients[-1]

    yield build_client
    for client in clients:
        await client.close()


@pytest.mark.parametrize("failure", [503, 500, 408, 429, drop_connection])
async def test_get_is_retried(connect, serve, failure):
    response = await connect().get(serve(failure, failure, 200).url)
    assert (response.status, response.body, summarize_ending(response.raw)) == (200, b"body", ("success", 3))


@pytest.mark.parametrize("status", [200, 404, 501])
async def test_non_retryable_status_is_not_retried(connect, serve, status):
    response = await connect().get(serve(status).url)
    assert (response.status, summarize_ending(response.raw)) == (status, ("success", 1))


@pytest.mark.parametrize("stream", [False, True])
async def test_the_last_response_is_returned_readable(connect, serve, stream):
    response = await connect().open_response("GET", serve(503, 503, 503, build_responder(502, b"last")).url, stream)
    assert (response.status, await response.read(), summarize_ending(response.raw)) == (502, b"last", ("attempts", 4))


async def test_dropped_connection_makes_four_attempts(connect, serve):
    client, server = connect(), serve(drop_connection)
    for request_count in (4, 8):
        error = await capture_outcome(client.get(server.url))
        assert isinstance(error, client.transport_error)
        assert (len(server.requests), summarize_ending(error)) == (request_count, ("attempts", 4))


@pytest.mark.parametrize("method", ["POST", "PATCH"])
@pytest.mark.parametrize("failure", [503, drop_connection])
async def test_a_post_that_may_have_taken_effect_is_sent_once(connect, serve, method, failure):
    client, server = connect(), serve(failure)

    @yanagi.Policy(retry=SHORT_BACKOFF | {"nested": True}).protect(on=Exception)
    async def run_outer_call():
        (await client.send(method, server.url, body=b"order")).raw.raise_for_status()

    assert summarize_ending(await capture_outcome(run_outer_call())) == ("outcome_unknown", 1)
    assert len(server.requests) == 1


async def test_a_post_is_retried_if_nothing_was_sent(connect, refusing_url):
    client = connect()
    error = await capture_outcome(client.send("POST", refusing_url, body=client.generate_body(b"order")))
    assert isinstance(error, client.connect_error)
    assert summarize_ending(error) == ("attempts", 4)


async def test_a_post_is_retried_after_429(connect, serve):
    server = serve(429, 200)
    assert (await connect().send("POST", server.url, body=b"order")).status == 200
    assert [request.body for request in server.requests] == [b"order"] * 2


async def test_post_retries_reuse_idempotency_key(connect, serve):
    server = serve(drop_connection, 503, 200)
    await connect().send("POST", server.url, headers={"Idempotency-Key": "k1"}, body=b"order")
    assert server.get_header_values("idempotency-key") == ["k1"] * 3


async def test_generated_key_is_scoped_to_one_call(connect, serve):
    client, server = connect(http={"generate_key": True}), serve(503, 200)
    for method in ("POST", "POST", "GET"):
        await client.send(method, server.url)
    first_key, retry_key, second_key, get_key = server.get_header_values("idempotency-key")
    assert (first_key == retry_key != second_key, len(first_key), get_key) == (True, 36, None)


async def test_statuses_and_methods_are_configurable(connect, serve):
    client = connect(http={"statuses": [404], "methods": ["POST"]})
    assert summarize_ending((await client.send("POST", serve(404, 503).url)).raw) == ("permanent", 2)
    assert summarize_ending((await client.get(serve(404).url)).raw) == ("outcome_unknown", 1)


@pytest.mark.parametrize("status", [503, 429])
async def test_a_streamed_body_is_not_sent_again(connect, serve, status):
    client, server = connect(), serve(status, 200)
    assert (await client.send("PUT", server.url, body=client.generate_body(b"one", b"two"))).status == status
    assert [request.body for request in server.requests] == [b"onetwo"]


@restrict_clients(Httpx, Requests, Aiohttp)
async def test_file_body_is_rewound_or_sent_once(connect, serve, client_class):
    server, file = serve(503, 200), io.BytesIO(b"contents")
    await connect().send("PUT", server.url, body=file)
    assert [request.body for request in server.requests] == [b"contents"] * (2 if client_class is Requests else 1)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_discarded_response_frees_its_connection(connect, serve, stream):
    client, server = connect(pool_size=1), serve(build_responder(429, b"x" * 500_000), 200)
    for _ in range(2):
        assert await (await client.open_response("GET", server.url, stream)).read() == b"body"


@pytest.mark.parametrize(
    ("headers", "min_seconds", "max_seconds"),
    [
        ({"retry_after": "2"}, 2, 2.5),
        ({"retry_after_ms": "1500", "retry_after": "9"}, 1.5, 1.875),
        *[({"retry_after": hint}, 0, 0.001) for hint in ["inf", "-5", "0.", "\xff", "", formatdate(0, usegmt=True)]],
    ],
)
async def test_valid_hint_sets_minimum_delay(connect, serve, yanagi_clock, headers, min_seconds, max_seconds):
    assert (await connect().get(serve(build_responder(503, **headers), 200).url)).status == 200
    assert min_seconds <= yanagi_clock.now() <= max_seconds


@pytest.mark.parametrize("hint", ["9999999999", "9" * 4000], ids=["long", "huge"])
async def test_a_hint_that_is_too_long_ends_the_call(connect, serve, hint):
    response = await connect().get(serve(build_responder(429, retry_after=hint)).url)
    assert summarize_ending(response.raw) == ("deadline", 1)
    assert yanagi.ending(response.raw).retry_after > 1e6


def build_scenario_action(response):
    def write_response(handler):
        handler.send_response_only(response["status"])  # `send_response` would add its own Date header.
        for name, value in {"content-length": 0, **response.get("headers", {})}.items():
            handler.send_header(name, value)
        handler.end_headers()

    return write_response if response else drop_connection


@restrict_clients(Httpx, AsyncHttpx2Transport, Requests, Aiohttp)
@pytest.mark.parametrize("scenario", RESPONSE_SCENARIOS, ids=lambda scenario: scenario["name"])
async def test_response_scenario(connect, serve, client_class, scenario):
    request, expected, delays = scenario.get("request", {}), scenario["expected"], []
    client = connect(timeout=False, clock=yanagi.testing.VirtualClock())
    server = serve(*map(build_scenario_action, scenario["responses"]))
    with client.policy.listen(lambda event: delays.append(event.delay or 0)):
        response = await client.send(request.get("method", "GET"), server.url, headers=request.get("headers"))
    assert (response.status, *summarize_ending(response.raw), len(server.requests)) == (
        expected["status"],
        expected["reason"],
        expected["attempts"],
        expected["attempts"],
    )
    assert yanagi.ending(response.raw).unknown == expected.get("unknown", False)
    assert expected.get("hint_ms", 0) <= round(sum(delays) * 1000) <= expected.get("hint_ms", 0) * 1.25 + 3
    if client_class is not Aiohttp:  # Its headers are immutable.
        assert response.raw.headers.get("x-should-retry") == expected.get("should_retry")


@pytest.mark.parametrize("is_refused", [True, False], ids=["refused", "throttled"])
async def test_only_the_get_is_retried_after_a_redirected_post(connect, serve, refusing_url, is_refused):
    client, server = connect(), serve(build_responder(303, location=refusing_url if is_refused else "/next"), 429)

    @yanagi.Policy(retry=SHORT_BACKOFF | {"nested": True}).protect(classify=client.module.classify)
    async def place_order():
        (await client.send("POST", server.url, body=b"order")).raw.raise_for_status()

    assert summarize_ending(await capture_outcome(place_order())) == ("outcome_unknown", 1)
    assert [request.method for request in server.requests] == ["POST"] + ["GET"] * (0 if is_refused else 4)


async def test_post_is_retried_after_its_tls_handshake_is_cut(connect, serve):
    server = serve(200)
    server.finish_request = lambda connection, _: connection.recv(65536)
    error = await capture_outcome(connect().send("POST", server.url.replace("http", "https"), body=b"order"))
    assert summarize_ending(error) == ("attempts", 4)


async def test_https_to_a_plain_port_is_permanent(connect, serve):
    server = serve(200)
    server.finish_request = lambda connection, _: (connection.recv(65536), connection.sendall(b"HTTP/1.1 400 \r\n\r\n"))
    error = await capture_outcome(connect().send("POST", server.url.replace("http", "https"), body=b"order"))
    assert summarize_ending(error) == ("permanent", 1)


def stall_body(handler):
    handler.write_head(200, 100, {})
    handler.wfile.write(b"half")
    wait_for_disconnect(handler)


async def test_idle_timeout_ends_a_stalled_stream(connect, serve):
    client = connect(timeout={"idle": "50ms", "total": "1h"})
    response = await client.open_response("GET", serve(stall_body).url, stream=True)
    error = await capture_outcome(response.read())
    assert isinstance(error, client.transport_error)
    assert "time" in repr(error).lower()


@restrict_clients(*BODY_READING_CLIENTS)
async def test_idle_timeout_retries_a_stalled_body(connect, serve):
    client = connect(timeout={"idle": "50ms", "attempt": "1h", "total": "1h"})
    assert (await client.get(serve(stall_body, build_responder(200, b"")).url)).body == b""


async def test_idle_timeout_does_not_limit_the_wait_for_headers(connect, serve):
    def respond_late(handler):
        handler.server.stopped.wait(0.05)
        build_responder(200, b"")(handler)

    client, server = connect(timeout={"idle": "1ms"}), serve(respond_late)
    for _ in range(2):
        assert summarize_ending((await client.get(server.url)).raw) == ("success", 1)


async def test_spent_response_is_not_retried(connect, serve):
    assert summarize_ending((await connect().get(serve(build_responder(503, x_should_retry="false")).url)).raw) == (
        "spent",
        1,
    )


async def test_an_outer_policy_does_not_multiply_attempts(connect, serve):
    client, server = connect(), serve(503)

    @yanagi.Policy(retry=SHORT_BACKOFF).protect(classify=client.module.classify, idempotent=True)
    async def run_outer_call():
        (await client.get(server.url)).raw.raise_for_status()

    assert (summarize_ending(await capture_outcome(run_outer_call())), len(server.requests)) == (("spent", 1), 4)


async def test_breaker_state_is_per_origin(connect, serve):
    client, failing, healthy = connect(breaker={"consecutive_failures": 4, "open": "1h"}), serve(503), serve(200)
    await client.get(failing.url)
    assert type(await capture_outcome(client.get(failing.url + "/other"))) is yanagi.CircuitOpen
    assert (await client.get(healthy.url)).status == 200
    policy = client.policy
    assert (policy.state, policy.for_origin(healthy.url).state, policy.stats()["calls"]) == ("open", "closed", 3)
    policy.reset()
    assert (await client.get(failing.url)).status == 503
    policy.open()
    assert type(await capture_outcome(client.get(serve(200).url))) is yanagi.CircuitOpen


async def test_origin_table_evicts_least_recently_used(connect, serve):
    client, (first, second, third) = connect(http={"max_origins": 2}), [serve(200) for _ in range(3)]
    for server in (first, second, first, third):
        await client.get(server.url)
    calls = [client.policy.for_origin(server.url).stats()["calls"] for server in (first, third, second)]
    assert (calls, client.policy.stats()["calls"]) == ([2, 1, 0], 4)


async def test_propagation_headers_go_only_to_listed_origins(connect, serve):
    unlisted = serve(200)
    listed = serve(503, build_responder(307, location=unlisted.url))
    with yanagi.deadline("8s"):
        await connect(http={"propagate_to": [listed.url]}).get(listed.url)
    assert listed.get_header_values("x-request-attempt") == ["1", "2"]
    assert all(0 < int(ms) <= 7950 for ms in listed.get_header_values("x-request-timeout-ms"))
    assert len(set(listed.get_header_values("x-request-id")) - {None}) == 1
    assert [name for name in unlisted.requests[0].headers if name.lower().startswith("x-")] == []


async def test_request_id_header_is_preserved(connect, serve):
    server = serve(200)
    await connect(http={"propagate_to": [server.url]}).get(server.url, headers={"X-Request-Id": "mine"})
    assert server.requests[0].headers.get_all("x-request-id") == ["mine"]


@pytest.mark.parametrize(
    "action", [wait_for_disconnect, build_slow_responder(b"HTTP/1.1 200 OK\r\nx-slow: ")], ids=["hung", "slow headers"]
)
async def test_deadline_ends_call_without_response(connect, serve, action):
    client = connect(timeout={"total": "150ms"})
    error = await capture_outcome(client.get(serve(action).url))
    assert isinstance(error, client.timeout_error)
    assert summarize_ending(error) == ("deadline", 1)


@restrict_clients(*BODY_READING_CLIENTS)
async def test_deadline_applies_to_slow_body(connect, serve):
    client = connect(timeout={"total": "150ms"})
    error = await capture_outcome(
        client.get(serve(build_slow_responder(b"HTTP/1.1 200 OK\r\ncontent-length: 99999\r\n\r\n")).url)
    )
    assert isinstance(error, client.timeout_error)
    assert summarize_ending(error) == ("deadline", 1)


@restrict_clients(*BODY_READING_CLIENTS)
async def test_truncated_body_is_retried(connect, serve):
    response = await connect().get(serve(truncate_body, 200).url)
    assert (response.body, response.raw.elapsed.total_seconds() > 0) == (b"body", True)


async def test_a_stream_stays_readable_after_the_deadline(connect, serve, yanagi_clock):
    body_released = threading.Event()
    with yanagi.deadline("1 min"):
        response = await connect().open_response("GET", serve(build_delayed_responder(body_released)).url, stream=True)
        yanagi_clock.advance(120)
        asyncio.get_running_loop().call_later(0.02, body_released.set)
        assert await response.read() == b"late"


@pytest.fixture
def full_backlog_url():
    """A port whose backlog is full, so that connecting to it hangs."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        stack.enter_context(socket.create_connection(listener.getsockname()))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


async def test_post_is_retried_after_connect_timeout(connect, full_backlog_url):
    client = connect(http={"connect_timeout": "20ms"})
    error = await capture_outcome(client.send("POST", full_backlog_url, body=b"order"))
    assert isinstance(error, client.timeout_error)
    assert summarize_ending(error) == ("attempts", 4)


async def test_an_untrusted_certificate_is_not_retried(connect, serve):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    assert summarize_ending(await capture_outcome(connect().get(serve(200, tls=tls).url))) == ("permanent", 1)


@restrict_clients(AsyncHttpx, AsyncHttpx2Transport, Aiohttp)
async def test_hedged_response_is_readable_and_other_attempt_is_closed(connect, serve):
    body_released = threading.Event()
    server = serve(wait_for_disconnect, build_delayed_responder(body_released))
    response = await connect(hedge={"after": "100ms"}).open_response("GET", server.url, stream=True)
    await await_until(server.client_disconnected.is_set)
    body_released.set()
    assert (await response.read(), summarize_ending(response.raw)) == (b"late", ("success", 2))


async def test_request_under_base_url_fails_over_to_other_endpoint(connect, serve):
    failing, healthy, unrelated = serve(503), serve(200), serve(200)
    client = connect(endpoints=[failing.url + "/v1/", yanagi.Endpoint(healthy.url + "/api", priority=1)])
    assert (await client.get(failing.url + "/v1/stock/a%2Fb?q=1")).status == 200
    assert (healthy.requests[0].path, healthy.get_header_values("host")) == (
        "/api/stock/a%2Fb?q=1",
        [healthy.url.removeprefix("http://")],
    )
    await client.get(unrelated.url + "/v1/stock")
    await client.get(failing.url + "/v10")
    assert (len(unrelated.requests), len(healthy.requests)) == (1, 1)


async def test_endpoint_outage_under_load_fails_no_request(connect, serve):
    # Use empty bodies: stopping the server could truncate_body a body after aiohttp's call has ended.
    servers = [serve(build_responder(200, b"")) for _ in range(3)]
    short_timers = {"eject_for": "50ms", "eject_cap": "100ms", "slow_start": "100ms"}
    client, statuses = connect({"endpoints": short_timers}, endpoints=[server.url for server in servers]), []

    async def generate_load():
        while not stopped:
            statuses.append((await client.get(servers[0].url)).status)

    stopped, workers = False, asyncio.gather(*(generate_load() for _ in range(6)))
    try:
        await await_until(lambda: len(servers[0].requests) > 20 or workers.done())
        await asyncio.to_thread(servers[0].kill)
        count_at_outage = len(statuses)
        await await_until(lambda: len(statuses) > count_at_outage + 100 or workers.done())
        restarted = serve(200, port=servers[0].server_port)
        await await_until(lambda: len(restarted.requests) > 20 or workers.done())
    finally:
        stopped = True
        await workers
    assert set(statuses) == {200}
    assert client.policy.stats()["retries"] > 0
