"""The FastAPI example, against a real gRPC server and a real HTTP server."""

import contextlib
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from grpc import StatusCode
from grpc_servers import ScriptedService, serve_blocking
from server import build_responder, drop_connection

EXAMPLE = Path(__file__).parents[2] / "examples/checkout_service.py"
IN_STOCK = b'{"count": 3}'


def respond_with_json(**fields):
    return build_responder(200, json.dumps(fields).encode())


@pytest.fixture
def start_service(serve, monkeypatch, yanagi_no_wait):
    @contextlib.asynccontextmanager
    async def run_service(stock_script, shipping_script):
        stock, shipping = ScriptedService(*stock_script), serve(*shipping_script)
        with serve_blocking(stock.methods, service="shop.Stock") as target:
            monkeypatch.setenv("STOCK_TARGET", target)
            monkeypatch.setenv("SHIPPING_URL", shipping.url)
            app = runpy.run_path(str(EXAMPLE))["app"]
            transport = httpx.ASGITransport(app, raise_app_exceptions=False)
            async with app.router.lifespan_context(app), httpx.AsyncClient(transport=transport) as client:
                client.base_url = "http://checkout.test"
                yield SimpleNamespace(client=client, stock=stock, shipping=shipping)

    return run_service


async def test_order_succeeds_despite_failures_of_both_dependencies(start_service):
    shipping_script = [
        drop_connection,
        respond_with_json(id="l1"),
        respond_with_json(status="pending"),
        503,
        respond_with_json(status="ready", tracking_number="t1"),
    ]
    async with start_service([StatusCode.UNAVAILABLE, IN_STOCK], shipping_script) as service:
        response = await service.client.put("/orders/o1?sku=a1")
        assert response.json() == {"tracking_number": "t1"}
        assert service.stock.requests == [b'{"sku": "a1"}'] * 2
        sent = [(request.path, request.headers["idempotency-key"]) for request in service.shipping.requests]
        assert sent == [("/labels", "o1")] * 2 + [("/labels/l1", None)] * 3
        metrics = (await service.client.get("/metrics")).text
        assert 'yanagi_retries_total{policy="stock"} 1.0' in metrics
        assert 'yanagi_retries_total{policy="shipping"} 2.0' in metrics


async def test_failing_provider_is_polled_four_times_and_reported_as_spent(start_service):
    async with start_service([IN_STOCK], [respond_with_json(id="l1"), 503]) as service:
        response = await service.client.put("/orders/o1?sku=a1")
    assert (response.status_code, response.headers["x-should-retry"]) == (500, "false")
    assert len(service.shipping.requests) == 1 + 4


async def test_label_that_stays_pending_times_out(start_service):
    async with start_service([IN_STOCK], [respond_with_json(id="l1", status="pending")]) as service:
        assert (await service.client.put("/orders/o1?sku=a1")).status_code == 504
        assert (await service.client.get("/ready")).status_code == 200


async def test_readiness_fails_in_an_outage_and_recovers_when_idle(start_service, monkeypatch, yanagi_no_wait):
    monkeypatch.setenv("STOCK_POLICY_BREAKER_CONSECUTIVE_FAILURES", "2")
    monkeypatch.setenv("STOCK_POLICY_BREAKER_OPEN", "5min")
    async with start_service([StatusCode.UNAVAILABLE], [200]) as service:
        await service.client.put("/orders/o1?sku=a1")
        assert (await service.client.put("/orders/o1?sku=a1")).status_code == 503
        assert len(service.stock.requests) == 2
        assert (await service.client.get("/ready")).status_code == 503
        yanagi_no_wait.sleep(310)
        assert (await service.client.get("/ready")).status_code == 200
