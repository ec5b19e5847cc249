"""Runs the same tests on the ASGI and the WSGI middleware, each behind a real server."""

import asyncio
import contextlib
import hashlib
import http.client
import socket
import threading

import httpx
import pytest
import uvicorn
from werkzeug.serving import make_server

from yanagi import Idempotency, MemoryStore, Policy, SQLiteStore
from yanagi.httpx import Transport
from yanagi.idempotency import ASGIMiddleware, Happened, Response, WSGIMiddleware, current_run

HEADERS = [("set-cookie", "a=1"), ("set-cookie", "b=2"), ("x-note", "caf\xe9")]


class OrderService:
    """`handler` is blocking, and returns a status and the chunks of a body."""

    def __init__(self, kind, url):
        self.kind, self.url, self.bodies = kind, url, []

    def reset_app(self, once=None, **options):
        self.bodies.clear()
        self.handler = lambda: (201, [b"order ", b"%d" % len(self.bodies)])
        self.once = once or Idempotency("orders", store=MemoryStore(100))
        middleware, app = (
            (ASGIMiddleware, self.handle_asgi) if self.kind == "asgi" else (WSGIMiddleware, self.handle_wsgi)
        )
        self.app = middleware(app, self.once, **options)

    def send_request(self, key="k", body=b"{}", method="POST", path="/orders", **headers):
        headers |= {} if key is None else {"idempotency-key": key}
        return self.client.request(method, self.url + path, content=body, headers=headers)

    async def handle_asgi(self, scope, receive, send):
        self.bodies.append((await receive())["body"])
        status, chunks = await asyncio.to_thread(self.handler)
        headers = [(name.encode(), value.encode("latin-1")) for name, value in HEADERS]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})

    def handle_wsgi(self, environ, start_response):
        self.bodies.append(environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0)))
        status, chunks = self.handler()
        start_response(f"{status} Reason", HEADERS)
        yield from chunks


@pytest.fixture(scope="module", params=["asgi", "wsgi"])
def running_service(request):
    listener = socket.create_server(("127.0.0.1", 0))
    service = OrderService(request.param, f"http://127.0.0.1:{listener.getsockname()[1]}")

    async def asgi_app(scope, receive, send):
        await service.app(scope, receive, send)

    if request.param == "asgi":
        server = uvicorn.Server(uvicorn.Config(asgi_app, interface="asgi3", lifespan="off", log_config=None))
        serve, stop = lambda: server.run([listener]), lambda: setattr(server, "should_exit", True)
    else:
        server = make_server(
            "127.0.0.1", 0, lambda *arguments: service.app(*arguments), threaded=True, fd=listener.fileno()
        )
        serve, stop = server.serve_forever, server.shutdown
    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    with (
        listener,
        httpx.Client(trust_env=False, timeout=60, headers={"cookie": "", "connection": "close"}) as service.client,
    ):
        yield service
        stop()
        thread.join()


@pytest.fixture
def service(running_service):
    running_service.reset_app()
    return running_service


def parse_problem(response):
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code
    return response.status_code, response.headers.get("retry-after"), response.headers.get("x-should-retry")


def raise_error():
    raise RuntimeError("the handler failed")


@pytest.mark.parametrize("store", ["memory", "sqlite"])
def test_status_headers_and_body_are_replayed(service, store, tmp_path):
    service.reset_app(Idempotency("orders", store=SQLiteStore(tmp_path / "db")) if store == "sqlite" else None)
    first, second = service.send_request('"k"', iter([b"{", b"}"])), service.send_request("k")
    for response in (first, second):
        assert (response.status_code, response.content) == (201, b"order 1")
        assert response.headers.get_list("set-cookie") == ["a=1", "b=2"]
        assert (b"x-note", b"caf\xe9") in response.headers.raw
    assert [response.headers.get("idempotent-replayed") for response in (first, second)] == [None, "true"]
    assert service.bodies == [b"{}"]


def test_key_reuse_with_different_request_returns_422(service):
    service.send_request()
    for other in ({"body": b"[]"}, {"path": "/refunds"}, {"path": "/orders?all"}, {"method": "PATCH"}):
        assert parse_problem(service.send_request(**other)) == (422, None, "false")


def test_responses_are_isolated_per_caller(service):
    callers = [{"authorization": "Bearer a"}, {"authorization": "Bearer b"}, {"cookie": "s=c"}, {}]
    callers += [{"x-api-key": "d"}, {"authorization": "Bearer a", "x-api-key": "d"}]
    assert [service.send_request(body=repr(caller), **caller).text for caller in callers * 2] == [
        f"order {number}" for number in range(1, 7)
    ] * 2
    service.reset_app(caller=lambda request: 42)
    assert {service.send_request(**caller).text for caller in callers} == {"order 1"}
    service.reset_app(caller=lambda request: None)
    assert service.send_request().status_code == 500 and not service.bodies


def test_record_key_contains_digest_of_credentials(service):
    service.handler = raise_error
    service.send_request(**{"authorization": "Bearer a", "cookie": "s=c", "x-access-token": "t"})
    digest = hashlib.sha256(b"Bearer a\nt").hexdigest()
    assert [record.key for record in service.once.unknown()] == [f"{digest}\nk"]


def test_problem_type_is_documentation_url(service):
    assert "type" not in service.send_request("").json()
    service.reset_app(documentation="https://example.com/keys")
    service.send_request()
    responses = service.send_request(""), service.send_request(body=b"[]")
    assert {response.json()["type"] for response in responses} == {"https://example.com/keys"}


def test_missing_or_malformed_key_returns_400(service):
    assert [
        service.send_request(None).text,
        service.send_request(method="PUT").text,
        service.send_request(method="PUT").text,
    ][-1] == "order 3"
    service.reset_app(required=True)
    for key in (None, "", "k" * 256, "a, b", '"open'):
        assert parse_problem(service.send_request(key)) == (400, None, "false")
    assert service.send_request("k" * 255).status_code == service.send_request(None, method="GET").status_code == 201


def test_body_over_limit_returns_413(service):
    service.reset_app(body_limit=4)
    assert (
        parse_problem(service.send_request(body=b"12345"))[0]
        == parse_problem(service.send_request(body=iter([b"123", b"45"])))[0]
        == 413
    )
    assert service.send_request(body=b"1234").status_code == 201


def test_retry_after_disconnect_gets_409_then_replay(service):
    started, resume = threading.Event(), threading.Event()
    service.handler = lambda: (started.set(), resume.wait(60)) and (201, [b"x" * 1000] * 100)
    with contextlib.closing(http.client.HTTPConnection(service.url.removeprefix("http://"))) as connection:
        connection.request("POST", "/orders", b"{}", {"idempotency-key": "k"})
        assert started.wait(60)
    assert parse_problem(service.send_request()) == (409, "1", None)
    resume.set()
    while (response := service.send_request()).status_code == 409:
        pass
    assert (response.status_code, len(response.content), len(service.bodies)) == (201, 100_000, 1)


def test_transport_retries_409_until_response_is_replayed(service):
    conflict_received = threading.Event()
    policy = Policy(retry={"max_attempts": "unlimited"}, timeout={"attempt": "300ms"})
    policy.listen(lambda event: event.result and event.result.status_code == 409 and conflict_received.set())
    service.handler = lambda: conflict_received.wait(60) and (201, [b"done"])
    with httpx.Client(transport=Transport(policy), trust_env=False) as client:
        response = client.post(f"{service.url}/orders", content=b"{}", headers={"idempotency-key": "k"})
    assert (conflict_received.is_set(), response.headers["idempotent-replayed"], len(service.bodies)) == (
        True,
        "true",
        1,
    )


def test_streamed_response_is_not_buffered(service):
    chunk_received = threading.Event()
    service.handler = lambda: (200, iter(lambda: None if chunk_received.wait(0.001) else b".", None))
    with service.client.stream("POST", service.url, headers={"idempotency-key": "k"}) as response:
        for _ in response.iter_raw():
            chunk_received.set()
    assert service.send_request(path="/", body=b"").headers["idempotent-replayed"] == "true"


def test_failure_after_effect_does_not_rerun_application(service):
    service.reset_app(Idempotency("orders", store=MemoryStore(100), marks_effect=True))
    service.handler = lambda: current_run().begin_effect() or (503, [b"the breaker is open"])
    assert [service.send_request("answered").status_code for _ in range(2)] == [503, 503]
    service.handler = lambda: current_run().begin_effect() or raise_error()
    service.send_request("raised")
    assert parse_problem(service.send_request("raised")) == (500, None, "false")
    assert len(service.bodies) == 2


def test_failure_before_effect_releases_key(service):
    service.reset_app(Idempotency("orders", store=MemoryStore(100), marks_effect=True))
    for service.handler, status in (
        (raise_error, 500),
        (lambda: (503, []), 503),
        (lambda: (200, []), 200),
        (raise_error, 200),
    ):
        assert service.send_request().status_code == status


def test_unknown_request_is_completed_by_lookup_or_resolve(service):
    findings = ["refuse", Happened(Response(200, [("X-Found", "yes")], b"found"))]
    service.reset_app(Idempotency("orders", store=MemoryStore(100), on_unknown=lambda run: findings.pop(0)))
    service.handler = raise_error
    service.send_request("a"), service.send_request("b")
    assert parse_problem(service.send_request("a")) == (500, None, "false")
    assert [service.send_request("a").headers["x-found"] for _ in range(2)] == ["yes", "yes"]
    assert service.once.resolve(*service.once.unknown(), Response(204).stored())
    assert service.send_request("b").status_code == 204


def test_oversized_response_is_sent_in_full_but_not_replayed(service):
    service.handler = lambda: (200, [b"x" * 100_000] * 5)
    assert len(service.send_request().content) == 500_000
    assert parse_problem(service.send_request()) == (500, None, "false") and len(service.bodies) == 1


def test_full_or_unavailable_store_returns_503(service, tmp_path):
    service.reset_app(Idempotency("orders", store=MemoryStore(1)))
    service.send_request("first")
    assert parse_problem(service.send_request()) == (503, "1", None)
    service.reset_app(Idempotency("orders", store=SQLiteStore(tmp_path / "db")))
    service.once.store.close()
    (tmp_path / "db").write_text("no longer a database" * 100)
    assert parse_problem(service.send_request()) == (503, "1", None) and not service.bodies


@pytest.fixture(params=["memory", "sqlite", "cached sqlite"])
def once(request, tmp_path):
    if request.param == "memory":
        return Idempotency("orders", store=MemoryStore(100))
    return Idempotency("orders", store=SQLiteStore(tmp_path / "db"), cache=10 if "cached" in request.param else None)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"x-forwarded-user": "alice"}, {"x-forwarded-user": "bob"}),
        (
            {"authorization": "Basic gateway", "cookie": "s=alice"},
            {"authorization": "Basic gateway", "cookie": "s=bob"},
        ),
        ({"authorization": "Bearer old"}, {"authorization": "Bearer refreshed"}),
        ({"cookie": "s=alice; _ga=1"}, {"cookie": "s=alice; _ga=2"}),
    ],
)
def test_same_request_with_other_credentials_is_neither_replayed_nor_run(service, once, first, second):
    service.reset_app(once)
    service.send_request(**first)
    for _ in range(2):
        response = service.send_request(**second)
        assert parse_problem(response) == (422, None, "false")
        assert "caller" in response.text and "set-cookie" not in response.headers
    assert (service.send_request(**first).text, len(service.bodies), once.unknown()) == ("order 1", 1, [])


@pytest.mark.parametrize("status", [401, 403, 408, 425, 429])
@pytest.mark.parametrize("retry_token", ["old", "new"])
def test_unprocessed_request_can_be_retried(service, once, status, retry_token):
    service.reset_app(once)
    statuses = [201, status]
    service.handler = lambda: (statuses.pop(), [])
    responses = [service.send_request(authorization=token) for token in ("old", retry_token, retry_token)]
    assert [response.status_code for response in responses] == [status, 201, 201]


def test_released_unknown_request_can_be_retried_with_new_token(service, once):
    service.reset_app(once)
    succeed, service.handler = service.handler, raise_error
    service.send_request(authorization="old")
    service.handler = succeed
    assert service.send_request(authorization="new").status_code == 422
    assert once.release(*once.unknown())
    assert service.send_request(authorization="new").status_code == 201
