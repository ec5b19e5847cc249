"""A FastAPI service that calls a gRPC stock service and an HTTP shipping provider.

STOCK_TARGET=127.0.0.1:50051 SHIPPING_URL=http://127.0.0.1:9000 uvicorn checkout_service:app
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import grpc
import prometheus_client
from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import JSONResponse

import yanagi

stock_policy = yanagi.Policy(name="stock", env_prefix="STOCK_POLICY_")
shipping_policy = yanagi.Policy.load(Path(__file__).with_suffix(".toml"), env_prefix="SHIPPING_POLICY_")
# The HTTP client retries each poll, so this policy only schedules them.
label_policy = yanagi.Policy(name="label", retry=False, breaker=False)

registry = prometheus_client.CollectorRegistry()
registry.register(yanagi.prometheus.Collector(stock_policy, shipping_policy))


@asynccontextmanager
async def open_clients(app: FastAPI) -> AsyncIterator[None]:
    interceptors = yanagi.grpc.create_async_client_interceptors(stock_policy, idempotent=["shop.Stock/Get"])
    async with (
        grpc.aio.insecure_channel(os.environ["STOCK_TARGET"], interceptors=interceptors) as channel,
        yanagi.httpx.AsyncClient(shipping_policy, base_url=os.environ["SHIPPING_URL"]) as shipping,
    ):
        # The messages are JSON, so that no generated code is needed. A generated stub takes the same channel.
        app.state.get_stock = channel.unary_unary("/shop.Stock/Get", lambda item: json.dumps(item).encode(), json.loads)
        app.state.shipping = shipping
        yield


app = FastAPI(lifespan=open_clients)
app.add_middleware(yanagi.asgi.Middleware)


@app.put("/orders/{order_id}")
async def place_order(order_id: str, sku: str) -> dict[str, str]:
    stock = await app.state.get_stock({"sku": sku})
    if stock["count"] == 0:
        raise HTTPException(409, "out of stock")

    # The key makes this POST safe to retry.
    response = await app.state.shipping.post("/labels", json={"sku": sku}, headers={"Idempotency-Key": order_id})
    label_id = response.raise_for_status().json()["id"]

    async def fetch_label() -> Any:
        response = await app.state.shipping.get(f"/labels/{label_id}")
        return response.raise_for_status().json()

    label = await label_policy.apoll_until(
        fetch_label, lambda label: label["status"] == "ready", interval="500ms", timeout="20s"
    )
    return {"tracking_number": label["tracking_number"]}


@app.get("/ready")
async def get_readiness() -> JSONResponse:
    health = yanagi.get_health(stock_policy, shipping_policy)
    return JSONResponse(health, 200 if health["healthy"] else 503)


@app.get("/metrics")
async def get_metrics() -> Response:
    return Response(prometheus_client.generate_latest(registry), media_type=prometheus_client.CONTENT_TYPE_LATEST)
