"""A real HTTP server on loopback that follows a script of actions and records each request."""

import contextlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def build_responder(status, body=b"body", **headers):
    def write_response(handler):
        handler.write_head(status, len(body), headers)
        handler.wfile.write(body)

    return write_response


def drop_connection(handler):
    handler.close_connection = True


def wait_for_disconnect(handler):
    """Blocks until the client disconnects."""
    handler.rfile.read(1)
    handler.server.client_disconnected.set()
    drop_connection(handler)


def truncate_body(handler):
    handler.write_head(200, 100, {})
    handler.wfile.write(b"half")
    drop_connection(handler)


def build_slow_responder(prefix):
    def write_response(handler):
        handler.wfile.write(prefix)
        while not handler.server.stopped.wait(0.02):
            handler.wfile.write(b"x")

    return write_response


def build_delayed_responder(event):
    def write_response(handler):
        handler.write_head(200, 4, {})
        event.wait(60)
        handler.wfile.write(b"late")

    return write_response


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(OSError):
            super().handle()

    def handle_request(self):
        server = self.server
        request = SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=self.read_body())
        with server.lock:
            server.requests.append(request)
            action = server.script[min(len(server.requests), len(server.script)) - 1]
        (build_responder(action) if isinstance(action, int) else action)(self)

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = do_CONNECT = handle_request

    def read_body(self):
        if self.headers["transfer-encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline() or b"0", 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def write_head(self, status, length, headers):
        self.send_response(status)
        for name, value in {"content_length": length, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Each request gets the next action of `script`, a status or a function. The last action repeats."""

    request_queue_size = 128

    def __init__(self, *script, port=0, tls=None):
        super().__init__(("127.0.0.1", port), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.script, self.requests, self.connections = script, [], set()
        self.lock, self.stopped, self.client_disconnected = threading.Lock(), threading.Event(), threading.Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def server_bind(self):
        # The base class would do a DNS lookup of the host name.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def kill(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def get_header_values(self, header):
        return [request.headers[header] for request in self.requests]
