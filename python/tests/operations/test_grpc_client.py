"""The client interceptors, against real grpcio servers. Each way to call a stub passes the same tests."""

import asyncio
import contextlib
import gc
import inspect
import threading

import grpc
import pytest
from grpc import StatusCode
from grpc_servers import ScriptedService, serve_blocking, wait_for_cancellation

import yanagi

FAST_RETRY = {"base": "1ms", "cap": "1ms"}
UNARY_KINDS = ["blocking", "future", "async"]
STREAM_KINDS = ["blocking_stream", "async_stream"]
KINDS = UNARY_KINDS + STREAM_KINDS


class Client:
    def __init__(self, kind, target, policy, idempotent):
        self.kind, self.policy = kind, policy
        if kind.startswith("async"):
            interceptors = yanagi.grpc.create_async_client_interceptors(policy, idempotent=idempotent)
            self.channel = grpc.aio.insecure_channel(target, interceptors=interceptors)
        else:
            interceptor = yanagi.grpc.ClientInterceptor(policy, idempotent=idempotent)
            self.channel = grpc.intercept_channel(grpc.insecure_channel(target), interceptor)

    def start_rpc(self, method="Get", **options):
        if self.kind in STREAM_KINDS:
            return self.channel.unary_stream("/shop.v1.Stock/Watch")(b"request", **options)
        stub = self.channel.unary_unary(f"/shop.v1.Stock/{method}")
        return (stub.future if self.kind == "future" else stub)(b"request", **options)

    async def read_response(self, call):
        if self.kind == "async_stream":
            return b"".join([message async for message in call])
        if self.kind == "blocking_stream":
            return b"".join(call)
        return call.result() if self.kind == "future" else await resolve(call)

    async def send_rpc(self, method="Get", **options):
        return await self.read_response(self.start_rpc(method, **options))

    async def capture_error(self, method="Get", **options):
        with pytest.raises(grpc.RpcError) as raised:
            await self.send_rpc(method, **options)
        return raised.value


async def resolve(value):
    return await value if inspect.isawaitable(value) else value


@pytest.fixture
async def connect():
    async with contextlib.AsyncExitStack() as stack:

        def connect_client(kind, *script, idempotent=True, target=None, **sections):
            service = ScriptedService(*script)
            target = target or stack.enter_context(serve_blocking(service.methods))
            client = Client(kind, target, yanagi.Policy(**{"retry": FAST_RETRY} | sections), idempotent)
            stack.push_async_callback(lambda: resolve(client.channel.close()))
            return client, service

        yield connect_client


@pytest.mark.parametrize("kind", KINDS)
async def test_idempotent_rpc_is_retried_with_its_metadata(connect, kind):
    client, service = connect(kind, StatusCode.UNAVAILABLE, StatusCode.INTERNAL, b"12")
    assert await client.send_rpc(metadata=[("authorization", "token")]) == b"12"
    assert service.requests == [b"request"] * 3
    assert [metadata["authorization"] for metadata in service.metadata] == ["token"] * 3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("status", "idempotent", "request_count", "reason"),
    [
        ((StatusCode.UNAVAILABLE, "", None), True, 4, "attempts"),
        ((StatusCode.UNAVAILABLE, "", "1"), False, 1, "outcome_unknown"),
        ((StatusCode.UNAVAILABLE, "", "-1"), True, 1, "spent"),
        ((StatusCode.UNAVAILABLE, "", "soon"), True, 1, "spent"),
        ((StatusCode.UNAVAILABLE, "failed to connect to all addresses", None), False, 1, "outcome_unknown"),
        ((StatusCode.UNKNOWN, "", None), False, 1, "outcome_unknown"),
        ((StatusCode.DEADLINE_EXCEEDED, "", None), False, 1, "outcome_unknown"),
        ((StatusCode.RESOURCE_EXHAUSTED, "", "0"), False, 4, "attempts"),
        ((StatusCode.RESOURCE_EXHAUSTED, "", None), False, 1, "outcome_unknown"),
        ((StatusCode.DATA_LOSS, "", None), True, 1, "attempts"),
        ((StatusCode.NOT_FOUND, "", None), True, 1, "success"),
        ((StatusCode.ABORTED, "", "1"), True, 1, "success"),
    ],
)
async def test_status_determines_retries(connect, kind, status, idempotent, request_count, reason):
    client, service = connect(kind, status, idempotent=idempotent)
    error = await client.capture_error()
    assert (error.code(), len(service.requests), yanagi.ending(error).reason) == (status[0], request_count, reason)


@pytest.mark.parametrize("kind", KINDS)
async def test_pushback_is_the_minimum_delay(connect, kind, yanagi_no_wait):
    client, _ = connect(kind, (StatusCode.RESOURCE_EXHAUSTED, "", "2500"), b"12", retry={"jitter": "none"})
    events = []
    client.policy.listen(events.append)
    assert await client.send_rpc() == b"12"
    assert [event.delay for event in events if event.kind == "wait"] == [2.5]


@pytest.mark.parametrize("kind", KINDS)
async def test_oversized_response_is_not_requested_again(connect, kind):
    client, service = connect(kind, b"x" * 5_000_000, breaker={"consecutive_failures": 1})
    assert (await client.capture_error()).code() == StatusCode.RESOURCE_EXHAUSTED
    assert (len(service.requests), client.policy.state) == (1, "closed")


@pytest.mark.parametrize("kind", KINDS)
async def test_refused_connection_opens_breaker(connect, kind, refusing_url):
    breaker = {"consecutive_failures": 4, "open": "1h"}
    client, _ = connect(kind, target=refusing_url.removeprefix("http://"), breaker=breaker)
    assert yanagi.ending(await client.capture_error()).attempts == 4
    with pytest.raises(yanagi.CircuitOpen):
        await client.send_rpc()


@pytest.mark.parametrize("kind", KINDS)
async def test_attempt_timeout_raises_deadline_exceeded(connect, kind):
    client, _ = connect(
        kind, wait_for_cancellation, retry=FAST_RETRY | {"max_attempts": 2}, timeout={"attempt": "50ms"}
    )
    error = await client.capture_error()
    assert (error.code(), yanagi.ending(error).attempts) == (StatusCode.DEADLINE_EXCEEDED, 2)


@pytest.mark.parametrize("kind", KINDS)
async def test_stub_timeout_covers_all_attempts(connect, kind):
    client, service = connect(kind, wait_for_cancellation)
    error = await client.capture_error(timeout=1)
    assert (error.code(), yanagi.ending(error).reason) == (StatusCode.DEADLINE_EXCEEDED, "deadline")
    assert len(service.requests) <= 1


@pytest.mark.parametrize("kind", UNARY_KINDS)
async def test_server_receives_nearest_deadline(connect, kind):
    client, service = connect(kind, b"12")
    await client.send_rpc()
    await client.send_rpc(timeout=100)
    with yanagi.deadline("50s"):
        await client.send_rpc(timeout=100)
    assert service.timeouts == [pytest.approx(seconds, abs=5) for seconds in (10, 100, 50)]


@pytest.mark.parametrize(
    "idempotent", [["shop.v1.Stock/Get"], {"/shop.v1.Stock/Get"}, lambda path: path[-4:] == "/Get"]
)
@pytest.mark.parametrize("kind", ["blocking", "async"])
async def test_idempotent_selects_methods(connect, kind, idempotent):
    client, _ = connect(kind, StatusCode.UNAVAILABLE, idempotent=idempotent)
    assert [yanagi.ending(await client.capture_error(method)).attempts for method in ("Get", "Put")] == [4, 1]


async def test_idempotent_selects_a_service(connect):
    client, _ = connect("blocking", StatusCode.UNAVAILABLE, idempotent=["shop.v1.Stock"])
    assert yanagi.ending(await client.capture_error("Put")).attempts == 4


def test_invalid_options_are_named():
    with pytest.raises(TypeError, match=r"idempotent: expected .* not 'Get'"):
        yanagi.grpc.ClientInterceptor(idempotent="Get")
    with pytest.raises(TypeError, match="policy: expected"):
        yanagi.grpc.create_async_client_interceptors({})
    with pytest.raises(ValueError, match="has endpoints"):
        yanagi.grpc.ClientInterceptor(yanagi.Policy(endpoints=["a:1"]))


@pytest.mark.parametrize("kind", KINDS)
async def test_injected_fault_is_retried(connect, kind):
    client, service = connect(kind, b"12", idempotent=False)
    with yanagi.testing.inject_faults(times=2):
        assert await client.send_rpc() == b"12"
    assert (len(service.requests), client.policy.stats()["attempts"]) == (1, 3)


async def test_unserializable_request_is_permanent(connect):
    client, _ = connect("blocking", b"12")
    with pytest.raises(grpc.RpcError) as raised:
        client.channel.unary_unary("/shop.v1.Stock/Get", str.encode)(12)
    assert (yanagi.ending(raised.value).reason, client.policy.stats()["attempts"]) == ("permanent", 1)


async def test_outer_policy_does_not_multiply_retries(connect):
    client, service = connect("async", StatusCode.UNAVAILABLE)
    with pytest.raises(grpc.RpcError):
        await yanagi.Policy(retry=FAST_RETRY).protect(on=grpc.RpcError)(client.send_rpc)()
    assert len(service.requests) == 4


async def test_async_rpc_is_hedged(connect):
    client, service = connect("async", wait_for_cancellation, b"12", hedge={"after": "20ms"})
    assert await client.send_rpc() == b"12"
    assert (len(service.requests), client.policy.stats()["hedges"]) == (2, 1)


async def test_with_call_returns_trailers_of_last_attempt(connect):
    client, _ = connect(
        "blocking", StatusCode.UNAVAILABLE, lambda rpc: rpc.set_trailing_metadata([("a", "b")]) or b"12"
    )
    response, call = client.channel.unary_unary("/shop.v1.Stock/Get").with_call(b"")
    assert (response, call.code(), dict(call.trailing_metadata())) == (b"12", StatusCode.OK, {"a": "b"})


async def test_future_does_not_block_and_keeps_its_request(connect):
    may_respond, is_done = threading.Event(), threading.Event()
    client, service = connect("future", StatusCode.UNAVAILABLE, lambda _: may_respond.wait(60) and b"12")
    request = bytearray(b"first")
    future = client.channel.unary_unary("/shop.v1.Stock/Get", bytes).future(request)
    request[:] = b"second"
    future.add_done_callback(lambda _: is_done.set())
    with pytest.raises(grpc.FutureTimeoutError):
        future.result(0.01)
    assert future.running()
    may_respond.set()
    assert is_done.wait(60)
    assert (future.result(), future.exception(), future.code()) == (b"12", None, StatusCode.OK)
    assert service.requests == [b"first"] * 2


@pytest.mark.parametrize("kind", ["future", "async", *STREAM_KINDS])
async def test_cancel_reaches_server_and_stops_retries(connect, kind):
    is_cancelled, has_ended = threading.Event(), threading.Event()
    client, service = connect(kind, lambda context: (wait_for_cancellation(context), is_cancelled.set())[0])
    client.policy.listen(lambda event: event.kind == "end" and has_ended.set())
    call = client.start_rpc()
    assert await asyncio.to_thread(service.received.wait, 60)
    assert call.cancel()
    assert await asyncio.to_thread(lambda: is_cancelled.wait(60) and has_ended.wait(60))
    assert (await resolve(call.code()), call.cancelled()) == (StatusCode.CANCELLED, True)
    assert (len(service.requests), client.policy.stats()["endings"]) == (1, {"cancelled": 1})


@pytest.mark.parametrize("kind", STREAM_KINDS)
async def test_stream_is_not_retried_after_first_message(connect, kind):
    client, service = connect(kind, [b"1", StatusCode.UNAVAILABLE], b"2")
    call = client.start_rpc()
    with pytest.raises(grpc.RpcError):
        await client.read_response(call)
    assert (await resolve(call.code()), len(service.requests)) == (StatusCode.UNAVAILABLE, 1)


@pytest.mark.parametrize("kind", STREAM_KINDS)
async def test_stream_has_only_its_own_deadline(connect, kind):
    client, service = connect(kind, [b"1", b"2", b"3"], [])
    events = []
    client.policy.listen(events.append)
    assert await client.send_rpc() == b"123"
    with yanagi.deadline("50s"):
        assert await client.send_rpc(timeout=100) == b""
    assert min(events[0].timeout, service.timeouts[0]) > 86400
    assert service.timeouts[1] == pytest.approx(100, abs=5)


@pytest.mark.parametrize("kind", STREAM_KINDS)
async def test_reading_headers_commits_a_stream(connect, kind):
    may_fail = threading.Event()
    script = [lambda context: context.send_initial_metadata([("a", "b")]), lambda _: may_fail.wait(60) and None]
    client, service = connect(kind, [*script, StatusCode.UNAVAILABLE], b"12")
    call = client.start_rpc()
    assert list(await resolve(call.initial_metadata())) == [("a", "b")]
    may_fail.set()
    with pytest.raises(grpc.RpcError):
        await client.read_response(call)
    assert len(service.requests) == 1


@pytest.mark.parametrize("kind", STREAM_KINDS)
async def test_stream_holds_permit_until_it_is_dropped_or_cancelled(connect, kind):
    client, _ = connect(kind, [b"1", wait_for_cancellation], b"12", concurrency={"max": 1})
    call = client.start_rpc()
    assert await resolve(call.read() if kind == "async_stream" else next(call)) == b"1"
    assert client.policy.stats()["in_progress"] == 1
    if kind == "async_stream":  # A grpc.aio channel keeps a reference to each active call.
        call.cancel()
    del call
    gc.collect()
    assert await client.send_rpc(timeout=20) == b"12"
