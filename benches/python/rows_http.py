"""httpx on loopback, against a server in another process. The time is the client's CPU alone."""

import asyncio
import contextlib
import functools
import multiprocessing
import socket
import threading
from collections.abc import Iterator
from typing import Any

import httpx
from harness import compare, time_awaits, time_calls

import yanagi

ROUNDS = 41


def serve(listener: socket.socket) -> None:
    def respond(connection: socket.socket) -> None:
        while request := connection.recv(65536):
            size = int(request.split()[1][1:])
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % size + bytes(size))

    while True:
        threading.Thread(target=respond, args=[listener.accept()[0]], daemon=True).start()


def generate_rows() -> Iterator[list[str]]:
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.closing(asyncio.new_event_loop()) as loop:
        server = multiprocessing.get_context("fork").Process(target=serve, args=[listener], daemon=True)
        server.start()

        def compare_clients(name: str, size: int, ours: Any, bare: Any) -> list[list[str]]:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/{size}"
            time_requests = functools.partial(time_awaits, loop) if type(bare) is httpx.AsyncClient else time_calls
            peers = {"the bare client": time_requests(bare.get, url)}
            return compare(f"`{name}`, GET of {size:,} B", time_requests(ours.get, url), peers, rounds=ROUNDS)

        for size in (100, 1_000_000):
            yield from compare_clients("yanagi.httpx.Client", size, yanagi.httpx.Client(), httpx.Client())
            yield from compare_clients(
                "yanagi.httpx.AsyncClient", size, yanagi.httpx.AsyncClient(), httpx.AsyncClient()
            )
        with_transport = httpx.Client(transport=yanagi.httpx.Transport())
        yield from compare_clients("yanagi.httpx.Transport", 100, with_transport, httpx.Client())
        server.terminate()
