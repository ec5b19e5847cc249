"""The options of a client, which still apply under a policy."""

import asyncio
import itertools
import pickle
import ssl

import httpx
import httpx2
import pytest
import requests
import trustme
from server import build_responder, wait_for_disconnect
from support import SHORT_BACKOFF, summarize_ending

import yanagi


def create_policy(**sections):
    return yanagi.Policy(retry=SHORT_BACKOFF, **sections)


@pytest.fixture(params=[httpx, httpx2], ids=lambda library: library.__name__)
def library(request):
    return request.param


@pytest.fixture(params=["Client", "AsyncClient"])
def send(request, library):
    """Sends one request from a new client, which takes `options`."""

    async def send_request(url, method="GET", policy=None, request_options=None, **options):
        client_class = getattr(getattr(yanagi, library.__name__), request.param)
        client = client_class(policy or create_policy(), **{"verify": False, **options})
        if request.param == "Client":
            with client:
                return client.request(method, url, **request_options or {})
        async with client:
            return await client.request(method, url, **request_options or {})

    send_request.is_async = request.param == "AsyncClient"
    return send_request


@pytest.fixture
def proxy(serve, monkeypatch):
    """A proxy that the environment names."""
    server = serve(503, 200)
    for name in ("no_proxy", "NO_PROXY", "all_proxy", "ALL_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTP_PROXY", server.url)
    return server


def create_signer():
    """Returns an auth function that gives each request a new signature and a new idempotency key."""
    counter = itertools.count(1)

    def sign(request):
        assert "authorization" not in request.headers
        request.headers["authorization"] = request.headers["idempotency-key"] = str(next(counter))
        return request

    return sign


async def test_proxy_option_is_used_under_the_policy(send, serve, refusing_url):
    proxy = serve(503, 200)
    assert summarize_ending(await send(refusing_url, proxy=proxy.url)) == ("success", 2)
    assert [request.path for request in proxy.requests] == [refusing_url + "/"] * 2


async def test_proxy_variable_is_used_under_the_policy(send, proxy, refusing_url):
    assert summarize_ending(await send(refusing_url)) == ("success", 2)


async def test_default_transport_uses_proxy_variable_unless_client_distrusts_it(proxy, serve):
    origin = serve(200)
    with httpx.Client(transport=yanagi.httpx.Transport(create_policy())) as client:
        assert summarize_ending(client.get(origin.url)) == ("success", 2)
    async with httpx.AsyncClient(transport=yanagi.httpx.AsyncTransport()) as client:
        await client.get(origin.url)
    assert (len(proxy.requests), len(origin.requests)) == (3, 0)
    with httpx.Client(transport=yanagi.httpx.Transport(), trust_env=False) as client:
        client.get(origin.url)
    assert (len(proxy.requests), len(origin.requests)) == (3, 1)


async def test_verify_option_is_used_under_the_policy(send, serve):
    authority, tls, context = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(context)
    assert summarize_ending(await send(serve(503, 200, tls=tls).url, verify=context)) == ("success", 2)


async def test_mounted_transport_is_used_under_the_policy(send, library):
    statuses = iter([503, 200])
    mounts = {"http://stock.test": library.MockTransport(lambda _: library.Response(next(statuses)))}
    assert summarize_ending(await send("/a1", base_url="http://stock.test", mounts=mounts)) == ("success", 2)


@pytest.mark.parametrize("level", ["client", "request"])
async def test_each_attempt_is_signed_again_with_the_same_key(send, serve, level):
    server, options = serve(503, 503, 200), {"auth": create_signer()}
    response = await send(server.url, "POST", **(options if level == "client" else {"request_options": options}))
    assert summarize_ending(response) == ("success", 3)
    assert server.get_header_values("authorization") == ["1", "2", "3"]
    assert server.get_header_values("idempotency-key") == ["1"] * 3


def test_requests_signs_each_attempt_again_with_the_same_key(serve):
    server = serve(503, 503, 200)
    with yanagi.requests.Session(create_policy()) as session:
        session.auth, session.trust_env = create_signer(), False
        response = session.post(server.url, data=b"order")
    assert server.get_header_values("authorization") == ["1", "2", "3"]
    assert server.get_header_values("idempotency-key") == ["1"] * 3
    assert [request.body for request in server.requests] == [b"order"] * 3
    assert pickle.loads(pickle.dumps(response)).status_code == 200


def test_requests_keeps_changes_made_after_signing(serve):
    server = serve(503, 200)
    with yanagi.requests.Session(create_policy()) as session:
        prepared = session.prepare_request(requests.Request("GET", server.url, auth=create_signer()))
        prepared.headers["x-added"] = "1"
        session.send(prepared, proxies={})
    assert server.get_header_values("x-added") == ["1", "1"]


async def test_signature_in_query_is_renewed_for_another_endpoint(send, serve):
    failing, healthy, counter = serve(503), serve(200), itertools.count(1)

    def sign(request):
        request.url = request.url.copy_add_param("signature", next(counter))
        return request

    policy = create_policy(endpoints=[failing.url + "/v1", yanagi.Endpoint(healthy.url + "/api", priority=1)])
    await send(failing.url + "/v1/stock", policy=policy, auth=sign)
    assert [request.path for request in failing.requests + healthy.requests] == [
        "/v1/stock?signature=1",
        "/api/stock?signature=2",
    ]


async def test_auth_flow_that_holds_a_lock_fetches_a_token_for_each_attempt(send, serve, library):
    tokens, server = serve(build_responder(200, b"t1"), 503, build_responder(200, b"t2")), serve(503, 200)

    class TokenAuth(library.Auth):
        requires_response_body, is_locked, statuses = True, False, ()

        def auth_flow(self, request):
            assert not self.is_locked
            self.is_locked = True
            try:
                request.headers["authorization"] = (yield library.Request("GET", tokens.url)).text
                self.statuses += ((yield request).status_code,)
            finally:
                self.is_locked = False

    auth = TokenAuth()
    assert (await send(server.url, auth=auth)).status_code == 200
    assert (server.get_header_values("authorization"), auth.statuses) == (["t1", "t2"], (200,))


async def test_retry_keeps_its_signature_if_the_flow_gets_no_new_token(send, serve, library):
    tokens, server = serve(200, 400), serve(503, 200)

    class TokenAuth(library.Auth):
        def auth_flow(self, request):
            if (yield library.Request("GET", tokens.url)).is_success:
                request.headers["authorization"] = "t1"
                yield request

    await send(server.url, auth=TokenAuth())
    assert server.get_header_values("authorization") == ["t1", "t1"]


async def test_digest_auth_increments_its_nonce_count_for_a_retry(send, serve, library):
    server = serve(build_responder(401, www_authenticate='Digest realm="stock", nonce="n", qop="auth"'), 503, 200)
    assert (await send(server.url, auth=library.DigestAuth("user", "password"))).status_code == 200
    _, first, second = server.get_header_values("authorization")
    assert ("nc=00000001" in first, "nc=00000002" in second) == (True, True)


async def test_redirect_to_another_origin_is_not_signed_on_retry(send, serve):
    other = serve(503, 200)
    await send(serve(build_responder(307, location=other.url)).url, auth=create_signer(), follow_redirects=True)
    assert other.get_header_values("authorization") == [None, None]


async def test_request_hooks_apply_to_a_request_that_is_signed_again(send, serve):
    def add_header(request):
        request.headers["x-added"] = "1"
        return asyncio.sleep(0) if send.is_async else None

    server = serve(503, 200)
    await send(server.url, auth=create_signer(), event_hooks={"request": [add_header]})
    assert server.get_header_values("x-added") == ["1", "1"]


async def test_hedge_is_signed_again(serve):
    server, policy = serve(wait_for_disconnect, 200), create_policy(hedge={"after": "200ms"})
    async with yanagi.httpx.AsyncClient(policy, auth=create_signer(), verify=False) as client:
        assert (await client.get(server.url)).status_code == 200
    assert sorted(server.get_header_values("authorization"))[:2] == ["1", "2"]


@pytest.mark.parametrize(("own", "other"), [(httpx, httpx2), (httpx2, httpx)], ids=["httpx", "httpx2"])
async def test_mixing_the_two_libraries_is_an_error(own, other):
    module, inner = getattr(yanagi, own.__name__), other.MockTransport(pytest.fail)
    own_inner, expected = own.MockTransport(pytest.fail), f"use yanagi.{other.__name__} instead"
    for create_mixed in (
        lambda: module.Client(transport=inner),
        lambda: module.AsyncClient(mounts={"http://": inner}),
        lambda: module.Client(timeout=other.Timeout(1)),
        lambda: module.Transport(transport=inner),
        lambda: other.Client(transport=module.Transport(transport=own_inner)).get("http://stock.test"),
    ):
        with pytest.raises(TypeError, match=expected):
            create_mixed()
    with pytest.raises(TypeError, match=expected):
        await other.AsyncClient(transport=module.AsyncTransport(transport=own_inner)).get("http://stock.test")
