"""The payment API in Python. Usage: worker.py asgi|wsgi PORT STORE_URL PROVIDER_URL LEASE

`/named` identifies users with the `caller` option, and `/default` by their credentials.
"""

import sys

import httpx
import redis.asyncio

import yanagi
from yanagi.idempotency import ASGIMiddleware, WSGIMiddleware
from yanagi.stores import RedisStore

HOST = "127.0.0.1"
KIND, PORT, STORE_URL, PROVIDER_URL, LEASE = sys.argv[1:]
provider_policy = yanagi.Policy(name="provider")


def create_idempotency(client):
    return yanagi.Idempotency("orders", store=RedisStore(client), lease=LEASE, marks_effect=True)


def serve_starlette():
    import uvicorn
    from starlette.applications import Starlette
    from starlette.middleware import Middleware
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    client = httpx.AsyncClient(transport=yanagi.httpx.AsyncTransport(provider_policy), trust_env=False)
    orders = create_idempotency(redis.asyncio.from_url(STORE_URL))

    async def place_order(request):
        charge = {"user": request.headers["x-forwarded-user"], **await request.json()}
        return JSONResponse((await client.post(PROVIDER_URL, json=charge)).json(), 201)

    def create_route(path, **options):
        return Route(path, place_order, methods=["POST"], middleware=[Middleware(ASGIMiddleware, orders, **options)])

    named = create_route("/named", caller=lambda scope: dict(scope["headers"])[b"x-forwarded-user"])
    app = Starlette(routes=[named, create_route("/default")], middleware=[Middleware(yanagi.asgi.Middleware)])
    uvicorn.run(app, host=HOST, port=int(PORT), log_level="warning")


def serve_flask():
    import flask
    from werkzeug.serving import make_server

    client = httpx.Client(transport=yanagi.httpx.Transport(provider_policy), trust_env=False)
    orders, app = create_idempotency(redis.from_url(STORE_URL)), flask.Flask("payments")

    @app.post("/<path>")
    def place_order(path):
        charge = {"user": flask.request.headers["x-forwarded-user"], **flask.request.json}
        return client.post(PROVIDER_URL, json=charge).json(), 201

    routes = {
        "/named": WSGIMiddleware(app, orders, caller=lambda environ: environ["HTTP_X_FORWARDED_USER"]),
        "/default": WSGIMiddleware(app, orders),
    }
    server_app = yanagi.wsgi.Middleware(lambda environ, respond: routes[environ["PATH_INFO"]](environ, respond))
    make_server(HOST, int(PORT), server_app, threaded=True).serve_forever()


{"asgi": serve_starlette, "wsgi": serve_flask}[KIND]()
