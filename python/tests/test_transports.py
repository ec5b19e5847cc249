"""Behaviour that is specific to one HTTP client."""

import asyncio
import pickle
import socket
import ssl

import aiohttp
import httpx
import pytest
import requests
import trustme
import urllib3
from server import build_responder, build_slow_responder, drop_connection, wait_for_disconnect
from support import SHORT_BACKOFF, capture_outcome, summarize_ending

import yanagi


def build_short_timeout_policy(**sections):
    return yanagi.Policy(timeout={"total": "100ms"}, **sections)


def build_session(policy, **options):
    session = yanagi.requests.Session(policy)
    session.trust_env = False
    session.mount("http://", yanagi.requests.Adapter(policy, **options))
    return session


@pytest.fixture
def stalled_port():
    """A port that accepts connections and never reads from them."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def test_tls_connections_enforce_deadline(serve):
    authority, tls, client_context = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(client_context)
    policy = yanagi.Policy()
    transport = yanagi.httpx.Transport(policy, httpx.HTTPTransport(verify=client_context))
    with (
        authority.cert_pem.tempfile() as pem,
        httpx.Client(transport=transport) as client,
        yanagi.requests.Session(policy) as session,
    ):
        for get in (client.get, lambda url: session.get(url, verify=pem)):
            url = serve(
                503, 200, build_slow_responder(b"HTTP/1.1 200 OK\r\ncontent-length: 99999\r\n\r\n"), tls=tls
            ).url
            policy.reconfigure({"retry": SHORT_BACKOFF})
            assert get(url).content == b"body"
            policy.reconfigure(timeout={"total": "100ms"})
            with pytest.raises((httpx.TimeoutException, requests.Timeout)):
                get(url)


def test_custom_inner_transport_receives_limited_timeouts(serve):
    with httpx.HTTPTransport(verify=False) as inner:
        client = httpx.Client(
            transport=yanagi.httpx.Transport(build_short_timeout_policy(), httpx.MockTransport(inner.handle_request)),
            timeout=None,
        )
        with pytest.raises(httpx.TimeoutException):
            client.get(serve(wait_for_disconnect).url)


async def test_aiohttp_total_timeout_ends_call(serve):
    server, middlewares = serve(wait_for_disconnect), [yanagi.aiohttp.Middleware(yanagi.Policy(retry=SHORT_BACKOFF))]
    async with aiohttp.ClientSession(middlewares=middlewares, timeout=aiohttp.ClientTimeout(total=0.1)) as session:
        with pytest.raises(asyncio.TimeoutError):
            await session.get(server.url)
    assert middlewares[0].policy.stats()["attempts"] == 1


async def test_an_inner_transport_is_entered_and_exited_with_its_client():
    events = []

    class Inner(httpx.BaseTransport, httpx.AsyncBaseTransport):
        def __enter__(self):
            events.append("enter")

        def __exit__(self, *_):
            events.append("exit")

        async def __aenter__(self):
            self.__enter__()

        async def __aexit__(self, *_):
            self.__exit__()

    with httpx.Client(transport=yanagi.httpx.Transport(transport=Inner())):
        async with httpx.AsyncClient(transport=yanagi.httpx.AsyncTransport(transport=Inner())):
            assert events == ["enter", "enter"]
    assert events[2:] == ["exit", "exit"]


def test_httpx_waits_for_a_free_connection_until_the_deadline(serve):
    policy, server = yanagi.Policy(), serve(200)
    inner = httpx.HTTPTransport(verify=False, limits=httpx.Limits(max_connections=1))
    client = httpx.Client(transport=yanagi.httpx.Transport(policy, inner), timeout=None)
    with client, client.stream("GET", server.url):
        policy.reconfigure(timeout={"total": "100ms"})
        with pytest.raises(httpx.PoolTimeout):
            client.get(server.url)


def test_requests_waits_for_a_free_connection_until_the_deadline(serve):
    policy, server = yanagi.Policy(), serve(200)
    with build_session(policy, pool_maxsize=1, pool_block=True) as client, client.get(server.url, stream=True):
        policy.reconfigure(timeout={"total": "100ms"})
        with pytest.raises(requests.ConnectTimeout):
            client.get(server.url)


@pytest.mark.parametrize("action", ["mislabelled", "truncated"])
def test_requests_follows_a_redirect_whose_body_is_unreadable(serve, action):
    def truncate_redirect(handler):
        handler.write_head(303, 100, {"location": "/next"})
        drop_connection(handler)

    mislabel_redirect = build_responder(303, b"not gzip", location="/next", content_encoding="gzip")
    server = serve(mislabel_redirect if action == "mislabelled" else truncate_redirect, 200)
    with build_session(yanagi.Policy()) as client:
        assert client.post(server.url, data=b"order").content == b"body"
    assert [request.method for request in server.requests] == ["POST", "GET"]


def test_requests_session_is_picklable(serve):
    server = serve(503, 200)
    with pickle.loads(
        pickle.dumps(build_session(yanagi.Policy(retry=SHORT_BACKOFF, endpoints=[server.url])))
    ) as client:
        assert summarize_ending(client.get(server.url)) == ("success", 2)


def test_requests_accepts_a_urllib3_timeout(serve):
    with build_session(yanagi.Policy(timeout=False, retry=False)) as client:
        assert client.get(serve(200).url, timeout=urllib3.Timeout(total=60)).status_code == 200
        with pytest.raises(requests.Timeout):
            client.get(serve(wait_for_disconnect).url, timeout=urllib3.Timeout(total=0.05))


def test_requests_timeout_bounds_a_stalled_upload(stalled_port):
    with build_session(yanagi.Policy(timeout={"attempt": "1h"})) as client, pytest.raises(requests.Timeout):
        client.post(f"http://127.0.0.1:{stalled_port}", data=iter(lambda: bytes(65536), None), timeout=0.05)


def test_post_is_retried_after_tls_handshake_timeout(stalled_port):
    policy = yanagi.Policy(retry=SHORT_BACKOFF | {"max_attempts": 2}, http={"connect_timeout": "20ms"})
    with build_session(policy) as client, pytest.raises(requests.ConnectTimeout) as raised:
        client.post(f"https://127.0.0.1:{stalled_port}", data=b"order")
    assert summarize_ending(raised.value) == ("attempts", 2)


async def test_tls_error_after_handshake_is_ambiguous():
    def raise_tls_error(_):
        raise ssl.SSLError("bad record mac")

    transport = yanagi.httpx.AsyncTransport(yanagi.Policy(retry=SHORT_BACKOFF), httpx.MockTransport(raise_tls_error))
    async with httpx.AsyncClient(transport=transport) as client:
        assert summarize_ending(await capture_outcome(client.get("https://stock.test"))) == ("attempts", 4)
        assert summarize_ending(await capture_outcome(client.post("https://stock.test"))) == ("outcome_unknown", 1)


async def test_post_is_retried_after_proxy_tunnel_failure(serve, refusing_url):
    middlewares = [yanagi.aiohttp.Middleware(yanagi.Policy(retry=SHORT_BACKOFF))]
    async with aiohttp.ClientSession(middlewares=middlewares) as client:
        error = await capture_outcome(client.post(refusing_url.replace("http", "https"), proxy=serve(502).url))
    assert (type(error), summarize_ending(error)) == (aiohttp.ClientHttpProxyError, ("attempts", 4))


@pytest.mark.parametrize("address", ["stock:80", "https://user:secret@stock.test", "https://stock.test/?token=secret"])
def test_endpoint_that_is_not_a_base_url_is_rejected(address):
    with pytest.raises(ValueError, match=r"endpoints\[1\] must be") as raised:
        yanagi.httpx.Transport(yanagi.Policy(endpoints=["https://stock.test", address]))
    assert "secret" not in str(raised.value)
