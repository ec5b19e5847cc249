"""A handler that catches the unknown outcome of a nested call must not release its key."""

import asyncio
import contextlib

import flask
import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

import yanagi
from yanagi import Idempotency, MemoryStore, SQLiteStore
from yanagi.idempotency import ASGIMiddleware, OutcomeUnknown, WSGIMiddleware, batch_handler


class Provider:
    """Applies each charge, and then fails with `outcome`."""

    def __init__(self, outcome="ambiguous"):
        self.charge_count = 0
        policy = yanagi.Policy(retry={"max_attempts": 1}, breaker=False)
        self._charge = policy.protect(classify=lambda error: outcome)(self._charge_and_fail)

    def _charge_and_fail(self):
        self.charge_count += 1
        raise ConnectionError

    def charge_and_catch(self):
        with contextlib.suppress(ConnectionError):
            self._charge()

    def charge_and_raise(self, *_):
        self.charge_and_catch()
        # Outside the `except` block, so that this error has no `__context__`.
        raise ValueError


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return MemoryStore(10) if request.param == "memory" else SQLiteStore(tmp_path / "db")


@pytest.mark.parametrize("options", [{"release_on": ValueError}, {"marks_effect": True}])
@pytest.mark.parametrize("mode", ["blocking", "asyncio", "thread"])
async def test_caught_unknown_outcome_keeps_key_unknown(store, options, mode):
    once, provider = Idempotency("charge", store=store, **options), Provider()
    handler = (lambda: asyncio.to_thread(provider.charge_and_raise)) if mode == "thread" else provider.charge_and_raise
    for expected_error in (ValueError, OutcomeUnknown):
        with pytest.raises(expected_error):
            once.run("k", handler) if mode == "blocking" else await once.arun("k", handler)
    assert provider.charge_count == 1


def test_caught_definite_failure_does_not_prevent_release(store):
    once, provider = Idempotency("charge", store=store, release_on=ValueError), Provider("permanent")
    with pytest.raises(ValueError):
        once.run("k", provider.charge_and_raise)
    assert once.run("k", lambda: "rerun") == "rerun"


def test_unknown_outcome_before_handler_does_not_prevent_release(store):
    once = Idempotency("charge", store=store, release_on=ZeroDivisionError)
    with yanagi.deadline("1h"):
        Provider().charge_and_catch()
        with pytest.raises(ZeroDivisionError):
            once.run("k", lambda: 1 / 0)
    assert once.run("k", lambda: "rerun") == "rerun"


def test_caught_unknown_outcome_does_not_rerun_queue_message(tmp_path):
    once, provider = Idempotency("charge", store=SQLiteStore(tmp_path / "db"), release_on=ValueError), Provider()
    handle_batch = batch_handler(once, provider.charge_and_raise, report_batch_item_failures=True)
    for _ in range(2):
        assert handle_batch({"Records": [{"messageId": "a", "body": ""}]})["batchItemFailures"]
    assert provider.charge_count == 1


async def test_starlette_error_status_after_caught_unknown_outcome_is_replayed(store):
    provider = Provider()

    def create_order(request):
        provider.charge_and_catch()
        return Response(status_code=502)

    app = Starlette(routes=[Route("/", create_order, methods=["POST"])])
    transport = httpx.ASGITransport(ASGIMiddleware(app, Idempotency("orders", store=store, marks_effect=True)))
    async with httpx.AsyncClient(transport=transport) as client:
        responses = [await client.post("http://shop/", headers={"idempotency-key": "k"}) for _ in range(2)]
    assert ([response.status_code for response in responses], provider.charge_count) == ([502, 502], 1)


@pytest.mark.parametrize("charge_index", [0, 1])
def test_flask_stream_with_caught_unknown_outcome_in_any_chunk_is_replayed(store, charge_index):
    app, provider = flask.Flask("shop"), Provider()

    def generate_chunks():
        for index in range(3):
            if index == charge_index:
                provider.charge_and_catch()
            yield "x"

    app.add_url_rule("/", "create_order", lambda: (generate_chunks(), 502), methods=["POST"])
    app.wsgi_app = WSGIMiddleware(app.wsgi_app, Idempotency("orders", store=store, marks_effect=True))
    bodies = [app.test_client().post("/", headers={"idempotency-key": "k"}).text for _ in range(2)]
    assert (bodies, provider.charge_count) == (["xxx", "xxx"], 1)


def test_deadline_inside_wsgi_generator_applies_to_later_chunks(store):
    def generate_chunks():
        with yanagi.deadline("1h"):
            yield "first,"
            yield f"{yanagi.remaining() is not None},"
        yield str(yanagi.remaining())

    app = flask.Flask("shop")
    app.add_url_rule("/", "create_order", generate_chunks, methods=["POST"])
    app.wsgi_app = WSGIMiddleware(app.wsgi_app, Idempotency("orders", store=store))
    assert app.test_client().post("/", headers={"idempotency-key": "k"}).text == "first,True,None"
