"""`yanagi.classify_error`, on the errors that real clients raise against a loopback server."""

import asyncio
import errno
import socket
import ssl
import urllib.request

import aiohttp
import grpc
import httpx
import httpx2
import pytest
import requests
import trustme
import urllib3
from grpc_servers import ScriptedService, serve_blocking
from server import build_responder, drop_connection, truncate_body, wait_for_disconnect
from support import SHORT_BACKOFF, capture_outcome, run_python, summarize_ending

import yanagi
from yanagi import Report

EMPTY_TRUST_STORE = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


async def post_with_urllib(url, timeout):
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=EMPTY_TRUST_STORE)
    with urllib.request.build_opener(*handlers).open(url, b"order", timeout) as response:
        response.read()


async def post_with_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, b"order", timeout=timeout).raise_for_status()


async def post_with_httpx(url, timeout):
    options = {"verify": EMPTY_TRUST_STORE, "trust_env": False, "follow_redirects": True}
    httpx.post(url, content=b"order", timeout=timeout, **options).raise_for_status()


async def post_with_async_httpx2(url, timeout):
    async with httpx2.AsyncClient(verify=EMPTY_TRUST_STORE, trust_env=False, follow_redirects=True) as client:
        (await client.post(url, content=b"order", timeout=timeout)).raise_for_status()


async def post_with_aiohttp(url, timeout):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout), raise_for_status=True) as session:
        await (await session.post(url, data=b"order")).read()


@pytest.fixture(
    params=[post_with_urllib, post_with_requests, post_with_httpx, post_with_async_httpx2, post_with_aiohttp]
)
def post(request):
    return lambda url, timeout=60: request.param(url, timeout)


async def classify_failure(awaitable):
    error = await capture_outcome(awaitable)
    assert isinstance(error, Exception)
    return yanagi.classify_error(error)


def write_garbage(handler):
    handler.wfile.write(b"garbage\r\n\r\n")
    drop_connection(handler)


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (drop_connection, Report("ambiguous")),
        (truncate_body, Report("ambiguous")),
        (write_garbage, Report("ambiguous")),
        (503, Report("ambiguous")),
        (build_responder(503, X_Should_Retry="false"), Report("ambiguous", spent=True)),
        (build_responder(429, Retry_After="2"), Report("throttled", 2)),
        (404, Report("success")),
    ],
    ids=["dropped", "truncated", "garbage", "503", "spent", "429", "404"],
)
async def test_failure_after_sending(post, serve, action, expected):
    assert await classify_failure(post(serve(action).url)) == expected


async def test_timeout_is_ambiguous(post, serve):
    assert await classify_failure(post(serve(wait_for_disconnect).url, 0.1)) == Report("ambiguous")


async def test_refused_connection_is_transient(post, refusing_url):
    assert await classify_failure(post(refusing_url)) == Report("transient")


async def test_cut_tls_handshake_is_transient(post, serve):
    server = serve(200)
    server.finish_request = lambda connection, _: connection.recv(65536)
    assert await classify_failure(post(server.url.replace("http", "https"))) == Report("transient")


async def test_untrusted_certificate_is_permanent(post, serve):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    assert await classify_failure(post(serve(200, tls=tls).url)) == Report("permanent")


@pytest.mark.parametrize("is_refused", [True, False], ids=["refused", "throttled"])
@pytest.mark.parametrize("status", [302, 303])
async def test_post_is_not_repeated_after_a_redirect(post, serve, refusing_url, is_refused, status):
    server = serve(build_responder(status, location=refusing_url if is_refused else serve(429).url))

    @yanagi.Policy(retry=SHORT_BACKOFF).protect(classify=yanagi.requests.classify)
    async def place_order():
        await post(server.url)

    assert (summarize_ending(await capture_outcome(place_order())), len(server.requests)) == (("outcome_unknown", 1), 1)


async def test_redirect_that_did_not_process_the_post_is_safe_to_repeat(serve, refusing_url):
    url = serve(build_responder(307, location=refusing_url)).url
    for post in (post_with_requests, post_with_httpx, post_with_aiohttp):
        assert await classify_failure(post(url, 60)) == Report("transient")


def test_grpc_errors(refusing_url):
    def classify_call(address):
        with grpc.insecure_channel(address) as channel, pytest.raises(grpc.RpcError) as raised:
            channel.unary_unary("/shop.v1.Stock/Put")(b"")
        return yanagi.classify_error(raised.value).outcome

    with serve_blocking(ScriptedService(grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.NOT_FOUND).methods) as address:
        assert [classify_call(address), classify_call(address)] == ["ambiguous", "success"]
    assert classify_call(refusing_url.removeprefix("http://")) == "ambiguous"


def test_returned_response_is_classified(serve):
    server = serve(build_responder(303, location="/next"), 429)
    with httpx.Client(verify=False, trust_env=False, follow_redirects=True) as client:
        assert [yanagi.classify_error(client.post(server.url)).outcome for _ in range(2)] == ["ambiguous", "throttled"]


def test_retry_by_urllib3_is_spent_and_may_have_taken_effect(serve):
    retries = urllib3.Retry(total=1, allowed_methods=None, status_forcelist=[503], raise_on_status=False)
    with requests.Session() as session:
        session.trust_env = False
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        assert yanagi.classify_error(session.post(serve(503, 429).url)) == Report("ambiguous", spent=True)
        with pytest.raises(requests.ConnectionError) as raised:
            session.post(serve(lambda handler: handler.server.kill()).url)
    assert yanagi.classify_error(raised.value) == Report("ambiguous", spent=True)


async def test_earlier_error_that_is_being_handled_is_not_a_cause(serve, refusing_url):
    async def post_to_second_host():
        try:
            await post_with_requests(refusing_url, 60)
        except requests.ConnectionError:
            raise_without_cause()

    def raise_without_cause():
        raise requests.ConnectionError

    assert await classify_failure(post_to_second_host()) == Report("ambiguous")


def test_unknown_error_is_classified_only_by_an_explicit_cause():
    for is_explicit, expected in [(True, Report("transient")), (False, None)]:
        with pytest.raises(LookupError) as raised:
            try:
                raise ConnectionRefusedError
            except OSError as error:
                if is_explicit:
                    raise LookupError from error
                {}["missing"]
        assert yanagi.classify_error(raised.value) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (socket.gaierror(), Report("transient")),
        (BrokenPipeError(), Report("ambiguous")),
        (asyncio.TimeoutError(), Report("ambiguous")),
        (OSError(errno.EHOSTUNREACH, "no route"), Report("ambiguous")),
        (OSError(errno.ENOSPC, "disk full"), None),
        (FileNotFoundError(), None),
        (ValueError(), None),
        (requests.HTTPError(), None),
        (httpx.UnsupportedProtocol(""), None),
        (None, None),
        ({"status": 503}, None),
    ],
)
def test_other_values(value, expected):
    assert yanagi.classify_error(value) == expected


def test_classification_imports_no_library():
    code = "import sys, yanagi; yanagi.classify_error(TimeoutError()); print(*sys.modules)"
    assert not {"asyncio", "ssl", "httpx", "requests", "botocore", "grpc"} & set(run_python(code).split())
