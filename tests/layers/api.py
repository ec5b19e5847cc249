"""The inner layer. Usage: api.py BACKEND_URL POLICY_FILE. GET /log returns the times of its attempts and endings."""

import json
import socket
import sys
import time

import httpx
import uvicorn

import yanagi

backend, policy = sys.argv[1], yanagi.Policy.load(sys.argv[2])
client = httpx.AsyncClient(transport=yanagi.httpx.AsyncTransport(policy), timeout=None)
log = []
policy.listen(lambda event: log.append([event.kind, time.time()]))


async def app(scope, receive, send):
    status = 200 if scope["path"] == "/log" else (await client.get(backend + scope["path"])).status_code
    await send({"type": "http.response.start", "status": status, "headers": []})
    await send({"type": "http.response.body", "body": json.dumps(log).encode()})


listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
uvicorn.Server(uvicorn.Config(yanagi.asgi.Middleware(app), lifespan="off", log_level="critical")).run([listener])
