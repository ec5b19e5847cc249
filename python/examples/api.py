"""An API that proxies a backend. It propagates the caller's deadline, and marks responses that must not be retried.

BACKEND_URL=http://127.0.0.1:9000 uvicorn api:app
"""

import os

import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import yanagi

url = os.environ["BACKEND_URL"]
backend = yanagi.Policy(name="backend", http={"propagate_to": [url]})
backend.listen(yanagi.logging.Listener())
client = httpx.AsyncClient(base_url=url, transport=yanagi.httpx.AsyncTransport(backend), timeout=None)


async def get_stock(request: Request) -> Response:
    response = await client.get("/stock", params=request.url.query)
    return Response(response.content, response.status_code)


app = yanagi.asgi.Middleware(Starlette(routes=[Route("/stock", get_stock)]))
