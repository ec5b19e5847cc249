"""Real grpcio servers on loopback, whose messages are bytes."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc


def create_handlers(service, methods):
    """A method whose name starts with `Watch` streams its responses."""
    handlers = {
        name: (
            grpc.unary_stream_rpc_method_handler if name.startswith("Watch") else grpc.unary_unary_rpc_method_handler
        )(behavior)
        for name, behavior in methods.items()
    }
    return [grpc.method_handlers_generic_handler(service, handlers)]


@contextlib.contextmanager
def serve_blocking(methods, interceptors=(), service="shop.v1.Stock"):
    server = grpc.server(ThreadPoolExecutor(8), create_handlers(service, methods), interceptors)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()


@contextlib.asynccontextmanager
async def serve_async(methods, interceptors=()):
    executor = ThreadPoolExecutor(4)
    server = grpc.aio.server(executor, create_handlers("shop.v1.Stock", methods), interceptors)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        await asyncio.shield(server.stop(0))
        # A blocking handler sends through the loop. If the loop closed first, its thread would never end.
        await asyncio.to_thread(executor.shutdown)


class ScriptedService:
    """Each RPC performs the next action, and the last one repeats.

    An action is a response, a status code, a (code, details, pushback) tuple or a function of the context.
    A stream's action may be a list of them.
    """

    def __init__(self, *script):
        self.script = list(script)
        self.requests = []
        self.timeouts = []
        self.metadata = []
        self.received = threading.Event()
        self.methods = {"Get": self.handle_unary, "Put": self.handle_unary, "Watch": self.handle_stream}

    def handle_unary(self, request, context):
        return perform_action(self.take_action(request, context), context)

    def handle_stream(self, request, context):
        action = self.take_action(request, context)
        for item in action if isinstance(action, list) else [action]:
            if (response := perform_action(item, context)) is not None:
                yield response

    def take_action(self, request, context):
        self.requests.append(request)
        self.timeouts.append(context.time_remaining())
        self.metadata.append(dict(context.invocation_metadata()))
        self.received.set()
        return self.script.pop(0) if len(self.script) > 1 else self.script[0]


def perform_action(action, context):
    if isinstance(action, bytes):
        return action
    if callable(action):
        return action(context)
    code, details, pushback = action if isinstance(action, tuple) else (action, "failed", None)
    if pushback is not None:
        context.set_trailing_metadata([("grpc-retry-pushback-ms", pushback)])
    return context.abort(code, details)


def wait_for_cancellation(context):
    is_done = threading.Event()
    if context.add_callback(is_done.set):
        is_done.wait(60)
    return b"late"
