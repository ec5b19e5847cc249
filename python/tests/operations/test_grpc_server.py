"""The server interceptors, in real grpcio servers, for each kind of handler."""

import asyncio
import contextlib
import threading

import grpc
import pytest
from grpc import StatusCode
from grpc_servers import ScriptedService, serve_async, serve_blocking, wait_for_cancellation

import yanagi

FAST_RETRY = {"base": "1ms", "cap": "1ms"}


@pytest.fixture(
    params=[
        (server, handler, method)
        for server, handler in [("blocking", "blocking"), ("async", "async"), ("async", "blocking")]
        for method in ("Get", "Watch")
    ],
    ids="-".join,
)
def send_rpc(request):
    """Serves one RPC with `function`, whose result is awaited in an async handler. Returns the finished call."""
    server_kind, handler_kind, method = request.param

    async def serve_rpc(function, **options):
        def handle_unary(_request, context):
            return function(context)

        def handle_stream(_request, context):
            if server_kind == "blocking":  # In grpc.aio, the handler's own `abort` would race with this message.
                yield b"first"
            if (response := function(context)) is not None:
                yield response

        async def handle_async_unary(_request, context):
            result = function(context)
            return result if isinstance(result, bytes) else await result

        async def handle_async_stream(request, context):
            yield b"first"
            yield await handle_async_unary(request, context)

        methods = {"Get": handle_unary, "Watch": handle_stream}
        if handler_kind == "async":
            methods = {"Get": handle_async_unary, "Watch": handle_async_stream}
        async with contextlib.AsyncExitStack() as stack:
            if server_kind == "async":
                target = await stack.enter_async_context(serve_async(methods, [yanagi.grpc.AsyncServerInterceptor()]))
            else:
                target = stack.enter_context(serve_blocking(methods, [yanagi.grpc.ServerInterceptor()]))
            channel = await stack.enter_async_context(grpc.aio.insecure_channel(target))
            call = channel.unary_stream(f"/shop.v1.Stock/{method}")(b"", **options)
            messages = []
            with contextlib.suppress(grpc.RpcError):
                async for message in call:
                    messages.append(message)
            return await call.code(), dict(list(await call.trailing_metadata())), messages[-1:]

    return serve_rpc


def fail_after_retries(_context=None):
    def connect():
        raise ConnectionRefusedError

    yanagi.Policy(retry=FAST_RETRY).protect(on=OSError)(connect)()


async def test_handler_sees_deadline_and_request_id(send_rpc):
    def describe_scope(_context):
        return f"{yanagi.request_id()} {yanagi.remaining()}".encode()

    code, trailers, [message] = await send_rpc(describe_scope, timeout=50, metadata=[("x-request-id", "r1")])
    request_id, remaining = message.split()
    assert (code, trailers, request_id, float(remaining)) == (StatusCode.OK, {}, b"r1", pytest.approx(50, abs=5))
    assert (await send_rpc(describe_scope))[2][0].endswith(b" None")


async def test_spent_failure_forbids_retry_and_is_logged(send_rpc, caplog):
    assert (await send_rpc(fail_after_retries))[:2] == (StatusCode.UNKNOWN, {"grpc-retry-pushback-ms": "-1"})
    assert "ConnectionRefusedError" in caplog.text


async def test_other_error_is_unchanged(send_rpc):
    assert (await send_rpc(lambda _: 1 / 0))[:2] == (StatusCode.UNKNOWN, {})


async def test_rejection_is_unavailable_with_hint_and_is_not_logged(send_rpc, caplog, yanagi_clock):
    function = yanagi.Policy(rate={"limit": 1, "per": "1min"}).protect(on=OSError)(lambda _: b"12")
    function(None)
    code, trailers, _ = await send_rpc(function)
    assert (code, int(trailers["grpc-retry-pushback-ms"])) == (StatusCode.UNAVAILABLE, pytest.approx(60_000, rel=0.2))
    assert not caplog.records


async def test_expired_call_is_deadline_exceeded(send_rpc):
    def call_after_deadline(_context):
        with yanagi.deadline("0s"):
            yanagi.Policy().protect(on=OSError)(lambda: b"12")()

    assert (await send_rpc(call_after_deadline))[0] == StatusCode.DEADLINE_EXCEEDED


@pytest.mark.parametrize(
    ("code", "own_trailers", "expected_trailers"),
    [
        (StatusCode.UNAVAILABLE, {"a": "b"}, {"a": "b", "grpc-retry-pushback-ms": "-1"}),
        (StatusCode.UNAVAILABLE, {"grpc-retry-pushback-ms": "5"}, {"grpc-retry-pushback-ms": "5"}),
        (StatusCode.NOT_FOUND, {"a": "b"}, {"a": "b"}),
    ],
)
async def test_abort_keeps_status_and_trailers(send_rpc, code, own_trailers, expected_trailers):
    def abort_after_failure(context):
        context.set_trailing_metadata(tuple(own_trailers.items()))
        try:
            fail_after_retries()
        except OSError:
            return context.abort(code, "failed")

    assert (await send_rpc(abort_after_failure))[:2] == (code, expected_trailers)


def test_three_layers_send_four_requests():
    def create_forwarder(target):
        interceptor = yanagi.grpc.ClientInterceptor(yanagi.Policy(retry=FAST_RETRY), idempotent=True)
        channel = stack.enter_context(grpc.intercept_channel(grpc.insecure_channel(target), interceptor))
        return lambda request, _context: channel.unary_unary("/shop.v1.Stock/Get")(request)

    backend = ScriptedService(StatusCode.UNAVAILABLE)
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(serve_blocking(backend.methods))
        for _ in range(2):
            methods = {"Get": create_forwarder(target)}
            target = stack.enter_context(serve_blocking(methods, [yanagi.grpc.ServerInterceptor()]))
        with pytest.raises(grpc.RpcError) as raised:
            create_forwarder(target)(b"", None)
    assert (len(backend.requests), yanagi.ending(raised.value).reason) == (4, "spent")


def test_handler_stops_retrying_after_caller_cancels():
    policy, has_ended, has_started = yanagi.Policy(retry=FAST_RETRY), threading.Event(), threading.Event()
    policy.listen(lambda event: event.kind == "end" and has_ended.set())

    @policy.protect(on=OSError)
    def handle_rpc(_request, context):
        has_started.set()
        wait_for_cancellation(context)
        raise ConnectionRefusedError

    with serve_blocking({"Get": handle_rpc}, [yanagi.grpc.ServerInterceptor()]) as target:
        future = grpc.insecure_channel(target).unary_unary("/shop.v1.Stock/Get").future(b"")
        assert has_started.wait(60)
        future.cancel()
        assert has_ended.wait(60)
    assert policy.stats()["attempts"] == 1


async def test_request_streams_and_unknown_methods_pass_through():
    async def echo_requests(requests, context):
        async for request in requests:
            await context.write(request + yanagi.request_id().encode())

    handler = grpc.method_handlers_generic_handler("s", {"Echo": grpc.stream_stream_rpc_method_handler(echo_requests)})
    server = grpc.aio.server(handlers=[handler], interceptors=[yanagi.grpc.AsyncServerInterceptor()])
    target = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    interceptors = yanagi.grpc.create_async_client_interceptors()
    async with grpc.aio.insecure_channel(target, interceptors=interceptors) as channel:
        call = channel.stream_stream("/s/Echo")(iter([b"a", b"b"]), metadata=[("x-request-id", "1")])
        assert [message async for message in call] == [b"a1", b"b1"]
        assert await channel.unary_unary("/s/Missing")(b"").code() == StatusCode.UNIMPLEMENTED
    await asyncio.shield(server.stop(0))
