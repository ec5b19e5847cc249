"""A key is released after a temporary failure only if its handler provably had no effect."""

import asyncio
import contextvars
import functools
import socket
from wsgiref.util import setup_testing_defaults

import flask
import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

import yanagi
from yanagi import CircuitOpen, Idempotency, MemoryStore, Policy, SQLiteStore
from yanagi.idempotency import ASGIMiddleware, OutcomeUnknown, WSGIMiddleware, batch_handler, current_run


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return MemoryStore(10) if request.param == "memory" else SQLiteStore(tmp_path / "db")


@pytest.fixture
def open_policy():
    policy = Policy()
    policy.open()
    return policy


async def await_if_needed(result):
    return await result if asyncio.iscoroutine(result) else result


@pytest.mark.parametrize("mode", ["def", "async def", "partial"])
async def test_protected_handler_runs_again_after_breaker_closes(store, open_policy, mode):
    def charge_order(order_id):
        return "charged"

    async def acharge_order(order_id):
        return "charged"

    once = Idempotency("charge", store=store)
    protected = open_policy.protect(on=ConnectionError)(acharge_order if mode == "async def" else charge_order)
    charge = once.protect(key=str)(functools.partial(protected) if mode == "partial" else protected)
    with pytest.raises(CircuitOpen):
        await await_if_needed(charge(1))
    open_policy.reset()
    assert await await_if_needed(charge(1)) == "charged"


@pytest.mark.parametrize("wrapper", ["decorator", "fallback"])
def test_code_around_protected_function_keeps_key_unknown(store, open_policy, wrapper):
    def raise_error(error):
        raise error

    protected = open_policy.protect(on=ConnectionError, fallback=raise_error if wrapper == "fallback" else None)(str)
    handler = protected if wrapper == "fallback" else functools.wraps(protected)(lambda: protected())
    once = Idempotency("charge", store=store)
    for expected_error in (CircuitOpen, OutcomeUnknown):
        with pytest.raises(expected_error):
            once.run("k", handler)


def test_refused_connection_does_not_block_fifo_group(tmp_path):
    with socket.socket() as provider:
        provider.bind(("127.0.0.1", 0))

        @Policy(retry={"max_attempts": 1}).protect(on=ConnectionRefusedError)
        def send_order(record):
            socket.create_connection(provider.getsockname()).close()

        once = Idempotency("orders", store=SQLiteStore(tmp_path / "db"))
        handle_batch = batch_handler(once, send_order, report_batch_item_failures=True)
        event = {"Records": [{"messageId": name, "body": "", "attributes": {"MessageGroupId": "g"}} for name in "ab"]}
        assert len(handle_batch(event)["batchItemFailures"]) == 2
        provider.listen()
        assert handle_batch(event) == {"batchItemFailures": []}


@pytest.mark.parametrize("is_read", [False, True])
def test_marks_effect_counts_protected_write_as_effect(store, open_policy, is_read):
    once, calls = Idempotency("charge", store=store, marks_effect=True), []

    def handle_order():
        Policy().protect(on=ConnectionError, idempotent=is_read)(calls.append)("first")
        open_policy.protect(on=ConnectionError)(calls.append)("second")

    for expected_error in (CircuitOpen, CircuitOpen if is_read else OutcomeUnknown):
        with pytest.raises(expected_error):
            once.run("k", handle_order)
    assert calls == ["first"] * (2 if is_read else 1)


def test_unknown_record_says_whether_effect_was_observed(store):
    once = Idempotency("charge", store=store, on_unknown="rerun")
    handlers = {
        "none": lambda: 1 / 0,
        "declared": lambda: current_run().begin_effect() or 1 / 0,
        "write": lambda: Policy().protect(on=ConnectionError)(int)() / 0,
    }
    # The reruns have no effect, which does not erase that of the first run.
    for key, handler in [*handlers.items(), *((key, handlers["none"]) for key in handlers)]:
        with pytest.raises(ZeroDivisionError):
            once.run(key, handler)
    effects = {record.key: record.effect for record in once.unknown()}
    assert effects == {"none": "not_observed", "declared": "observed", "write": "observed"}


async def post_twice(framework, once, handler):
    """Serves `handler` behind both of the middleware."""
    headers = {"idempotency-key": "k"}
    if framework == "starlette":
        app = Starlette(routes=[Route("/", lambda request: Response(handler()), methods=["POST"])])
        transport = httpx.ASGITransport(yanagi.asgi.Middleware(ASGIMiddleware(app, once)), raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport) as client:
            return [await client.post("http://shop/", headers=headers) for _ in range(2)]
    app = flask.Flask("shop")
    app.config["PROPAGATE_EXCEPTIONS"] = framework == "flask, propagating"
    app.add_url_rule("/", "create_order", handler, methods=["POST"])
    app.wsgi_app = yanagi.wsgi.Middleware(WSGIMiddleware(app.wsgi_app, once))
    return [app.test_client().post("/", headers=headers) for _ in range(2)]


@pytest.mark.parametrize("framework", ["starlette", "flask", "flask, propagating"])
@pytest.mark.parametrize("marks_effect", [False, True])
async def test_response_invites_retry_only_if_key_was_released(store, open_policy, framework, marks_effect, caplog):
    def handle_order():
        try:
            return open_policy.protect(on=ConnectionError)(str)()
        finally:
            open_policy.reset()

    once = Idempotency("orders", store=store, marks_effect=marks_effect)
    first, second = await post_twice(framework, once, handle_order)
    if marks_effect:
        assert (first.status_code, second.status_code, once.unknown()) == (503, 200, [])
    else:
        assert (first.headers.get("retry-after"), first.headers["x-should-retry"]) == (None, "false")
        assert second.status_code == 500 and "marks_effect" in caplog.text
        assert [record.effect for record in once.unknown()] == ["not_observed"]


async def test_callers_deadline_does_not_cancel_keyed_handler(store):
    charges, timed_out = [], asyncio.Event()

    @Policy().protect(on=ConnectionError)
    async def charge_order():
        charges.append(1)
        await timed_out.wait()
        await asyncio.sleep(0.2)

    async def create_order(request):
        await charge_order()
        return Response(status_code=201)

    async def forward_request(request):
        """Like a network, it lets the server continue after the client has timed out."""
        server_tasks.append(asyncio.create_task(server.handle_async_request(request), context=contextvars.Context()))
        try:
            return await asyncio.shield(server_tasks[-1])
        finally:
            timed_out.set()

    app = ASGIMiddleware(Starlette(routes=[Route("/", create_order, methods=["POST"])]), Idempotency("o", store=store))
    server, server_tasks = httpx.ASGITransport(yanagi.asgi.Middleware(app), raise_app_exceptions=False), []
    policy = Policy(timeout={"attempt": "1s"}, retry={"max_attempts": 10}, http={"propagate_to": ["http://shop"]})
    transport = yanagi.httpx.AsyncTransport(policy, httpx.MockTransport(forward_request))
    async with httpx.AsyncClient(transport=transport, timeout=None) as client:
        response = await client.post("http://shop/", headers={"idempotency-key": "k"})
    assert (response.status_code, response.headers["idempotent-replayed"], len(charges)) == (201, "true", 1)


def test_user_that_wsgi_server_authenticated_is_credential(store):
    def handle_request(environ, start_response):
        start_response("201 Created", [])
        return [environ["REMOTE_USER"].encode()]

    app, statuses = WSGIMiddleware(handle_request, Idempotency("orders", store=store)), []
    for user in ("alice", "bob", "alice"):
        environ = {"REQUEST_METHOD": "POST", "HTTP_IDEMPOTENCY_KEY": "k", "REMOTE_USER": user}
        setup_testing_defaults(environ)
        list(app(environ, lambda status, *_: statuses.append(status[:3])))
    assert statuses == ["201", "422", "201"]
