import contextlib
import select
import socket
import threading
import time
from urllib.parse import urlsplit

from .process import HOST


class Proxy:
    """A TCP proxy that simulates a DNS name: the target is chosen once, when a connection is accepted."""

    def __init__(self, _directory, url):
        self.set_target(url)
        self.listener = socket.create_server((HOST, 0))
        self.url = url.replace(f"{HOST}:{self.port}", f"{HOST}:{self.listener.getsockname()[1]}")
        self.lock = threading.Lock()
        self.counts = {"connections": 0, "open": 0, "round_trips": 0}
        # The text to match, and whether to drop the "request" or the "reply".
        self.pending_drop = None

    def __enter__(self):
        threading.Thread(target=self.accept_connections, daemon=True).start()
        return self

    def __exit__(self, *_):
        pass

    def set_target(self, url, lag_seconds=0):
        time.sleep(float(lag_seconds))
        self.port = urlsplit(url).port

    def drop_request(self, *tokens):
        self.pending_drop = (" ".join(tokens).encode(), "request")

    def drop_reply(self, *tokens):
        self.pending_drop = (" ".join(tokens).encode(), "reply")

    def cancel_drop(self):
        with self.lock:
            pending_drop, self.pending_drop = self.pending_drop, None
        return pending_drop and pending_drop[0].decode()

    def get_stats(self):
        return self.counts

    def accept_connections(self):
        while True:
            client, _ = self.listener.accept()
            threading.Thread(target=self.handle_connection, args=(client, self.port), daemon=True).start()

    def handle_connection(self, client, port):
        self.add_counts(connections=1, open=1)
        with contextlib.suppress(OSError), client, socket.create_connection((HOST, port)) as server:
            for peer in (client, server):
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.relay_data(client, server)
        self.add_counts(open=-1)

    def relay_data(self, client, server):
        awaiting_reply, drop_direction = False, None
        while True:
            for source in select.select([client, server], [], [])[0]:
                data = source.recv(65536)
                if source is client:
                    drop_direction = drop_direction or self.take_matching_drop(data)
                if not data or drop_direction == ("request" if source is client else "reply"):
                    return
                self.add_counts(round_trips=awaiting_reply and source is server)
                awaiting_reply = source is client
                (server if awaiting_reply else client).sendall(data)

    def take_matching_drop(self, data):
        with self.lock:
            if self.pending_drop and self.pending_drop[0] in data:
                (_, direction), self.pending_drop = self.pending_drop, None
                return direction
        return None

    def add_counts(self, **increments):
        with self.lock:
            for name, increment in increments.items():
                self.counts[name] += increment
