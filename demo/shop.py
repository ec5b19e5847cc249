"""A flaky HTTP service. Paths are /CLIENT/..., so that every client gets the same fault."""

from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal

import yanagi

Fault = Literal["503", "drop"]


class Shop(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.charges: Counter[str] = Counter()
        self.set_faults([])
        once = yanagi.Idempotency("charge", store=yanagi.MemoryStore(capacity=1000))
        self.charge_once = once.protect(key=lambda client, key: f"{client} {key}")(self.charge)

    def set_faults(self, faults: list[Fault]) -> None:
        """Each client's next requests get these faults, in order."""
        self.faults = faults
        self.requests: Counter[str] = Counter()
        self.charges.clear()

    def take_next_fault(self, client: str) -> Fault | None:
        self.requests[client] += 1
        return dict(enumerate(self.faults, 1)).get(self.requests[client])

    def charge(self, client: str, key: str | None) -> None:
        self.charges[client] += 1


class Handler(BaseHTTPRequestHandler):
    server: Shop

    def do_GET(self) -> None:
        self.respond(self.server.take_next_fault(self.path.split("/")[1]))

    def do_POST(self) -> None:
        client, key = self.path.split("/")[1], self.headers["Idempotency-Key"]
        (self.server.charge_once if key else self.server.charge)(client, key)
        self.respond(self.server.take_next_fault(client))

    def respond(self, fault: Fault | None) -> None:
        if fault != "drop":
            self.send_response_only(503 if fault else 200)
            self.send_header("Content-Length", "0")
            self.send_header("Connection", "close")
            self.end_headers()
