"""A payment provider with no idempotency of its own: it takes every charge that it receives."""

import contextlib
import json
import random
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler

from kinds.process import HOST, reserve_port

LOST_REPLY_RATE = 0.02
CHARGE_SECONDS = 0.03


class ChargeHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider, body = self.server, self.rfile.read(int(self.headers["content-length"]))
        if not body:
            return
        charge = json.loads(body)
        order = (charge["user"], charge["order"])
        with provider.lock:
            provider.charges.append(order)
            receipt, is_reply_lost = len(provider.charges), provider.rng.random() < LOST_REPLY_RATE
        time.sleep(CHARGE_SECONDS)
        if is_reply_lost and provider.loses_replies:
            provider.lost_replies.add(order)
            return
        reply = json.dumps({**charge, "receipt": receipt}).encode()
        self.send_response(201)
        self.send_header("content-length", str(len(reply)))
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


class Provider:
    """`charges` and `lost_replies` hold `(user, order)` pairs. A charge's receipt is its position, from 1."""

    def __init__(self):
        self.charges, self.lost_replies, self.loses_replies = [], set(), True
        self.lock, self.rng = threading.Lock(), random.Random(1)
        self._reservation = reserve_port()
        self._port = self._reservation.getsockname()[1]
        self.url = f"http://{HOST}:{self._port}/charges"

    def start(self):
        self._is_stopping = False
        listener = socket.create_server((HOST, self._port))
        self._thread = threading.Thread(target=self._accept_connections, args=(listener,), daemon=True)
        self._thread.start()

    def stop(self):
        """Refuses new connections. Those that are already established are served, so that none is reset."""
        self._is_stopping = True
        self._thread.join()

    def close(self):
        self.stop()
        self._reservation.close()

    def _accept_connections(self, listener):
        with listener:
            while True:
                is_last_poll = self._is_stopping
                listener.settimeout(0 if is_last_poll else 0.05)
                try:
                    threading.Thread(target=self._serve_connection, args=listener.accept(), daemon=True).start()
                except (TimeoutError, BlockingIOError):
                    if is_last_poll:
                        return

    def _serve_connection(self, connection, address):
        with connection, contextlib.suppress(ConnectionError):
            ChargeHandler(connection, address, self)
