"""Features that have no peer, each beside itself at ten times the size. A ratio above 10 is a superlinear cost."""

import asyncio
import contextlib
import functools
import itertools
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import redis
from harness import Trial, compare, time_awaits, time_calls, time_calls_in_all_threads
from run import start_server

import yanagi
from yanagi.stores import RedisStore
from yanagi.testing import VirtualClock

ROUNDS = 11


def time_stream(item_count: int) -> Trial:
    @yanagi.Policy().protect(on=OSError)
    def stream() -> Iterator[int]:
        yield from range(item_count)

    return time_calls(lambda: sum(stream()))


def time_async_stream(loop: asyncio.AbstractEventLoop, item_count: int) -> Trial:
    @yanagi.Policy().protect(on=OSError)
    async def stream() -> AsyncIterator[int]:
        for item in range(item_count):
            yield item

    async def consume_stream() -> None:
        async for _ in stream():
            pass

    return time_awaits(loop, consume_stream)


def time_polling(poll_count: int) -> Trial:
    policy, results = yanagi.Policy(clock=VirtualClock()), itertools.cycle([False] * (poll_count - 1) + [True])
    return time_calls(policy.poll_until, functools.partial(next, results), bool, timeout="1h")


def time_classification(chain_length: int) -> Trial:
    error: Exception = ConnectionRefusedError()
    for _ in range(chain_length - 1):
        cause, error = error, RuntimeError()
        error.__cause__ = cause
    assert yanagi.classify_error(error) is not None
    return time_calls(yanagi.classify_error, error)


def time_keyed_call(key_count: int) -> Trial:
    policy, keys = yanagi.Policy(concurrency=True, rate={"limit": 1_000_000}), itertools.cycle(range(key_count))
    function = policy.protect(on=OSError, limit_key=lambda key: key)(lambda key: None)
    for key in range(key_count):
        function(key)
    return time_calls(lambda: function(next(keys)))


def time_weighted_call(cost: int) -> Trial:
    policy = yanagi.Policy(rate={"limit": 1_000_000, "cost_limit": 100_000_000, "per": "1ms"})
    return time_calls(policy.protect(on=OSError, cost=cost)(lambda: yanagi.correct_cost(cost // 2)))


def time_queued_calls(loop: asyncio.AbstractEventLoop, call_count: int) -> Trial:
    policy = yanagi.Policy(rate={"limit": 1_000_000}, concurrency={"max": 10, "queue": call_count})

    @policy.protect(on=OSError, limit_key="tenant")
    async def suspend_once() -> None:
        await asyncio.sleep(0)

    return time_awaits(loop, lambda: asyncio.gather(*(suspend_once() for _ in range(call_count))))


def time_shared_call(url: str, policy_count: int) -> Trial:
    store = RedisStore(redis.Redis.from_url(url))
    policies = [yanagi.Policy(name=f"shared-{policy_count}-{index}", store=store) for index in range(policy_count)]
    functions = itertools.cycle([policy.protect(on=OSError)(int) for policy in policies])
    for _ in policies:
        next(functions)()
    return time_calls_in_all_threads(lambda: next(functions)())


def create_wsgi_caller(header_count: int) -> Callable[[], object]:
    headers = [(f"x-field-{index}", "value") for index in range(header_count)]
    environ = {f"HTTP_X_FIELD_{index}": "value" for index in range(header_count)}

    def respond(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
        start_response("200 OK", headers)
        return [b"ok"]

    environ |= {"REQUEST_METHOD": "GET", "HTTP_X_REQUEST_TIMEOUT_MS": "5000", "wsgi.errors": sys.stderr}
    return functools.partial(yanagi.wsgi.Middleware(respond), environ, lambda *_: None)


def time_asgi_request(loop: asyncio.AbstractEventLoop, header_count: int) -> Trial:
    headers = [(b"x-field-%d" % index, b"value") for index in range(header_count)]

    async def respond(scope: object, receive: object, send: Any) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b"ok"})

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    async def send(message: object) -> None:
        pass

    scope = {"type": "http", "method": "GET", "headers": [*headers, (b"x-request-timeout-ms", b"5000")]}
    return time_awaits(loop, yanagi.asgi.Middleware(respond), scope, receive, send)


def generate_rows() -> Iterator[list[str]]:
    with contextlib.closing(asyncio.new_event_loop()) as loop, start_server("redis") as url:
        cases: list[tuple[str, int, Callable[[int], Trial]]] = [
            ("a stream of {} items", 100, time_stream),
            ("an asyncio stream of {} items", 100, functools.partial(time_async_stream, loop)),
            ("{} polls, on a virtual clock", 10, time_polling),
            ("`classify_error`, a cause chain of length {}", 1, time_classification),
            ("a keyed call, among {} keys", 1000, time_keyed_call),
            ("a call that costs {}, and corrects that", 1000, time_weighted_call),
            ("{} tasks that queue for one key's 10 permits", 100, functools.partial(time_queued_calls, loop)),
            ("a call among {} policies that are shared on Redis", 10, functools.partial(time_shared_call, url)),
            ("ASGI middleware, {} headers each way", 10, functools.partial(time_asgi_request, loop)),
            ("WSGI middleware, {} headers each way", 10, lambda count: time_calls(create_wsgi_caller(count))),
        ]
        for path, size, create_trial in cases:
            larger = {f"the same, with {size * 10:,}": create_trial(size * 10)}
            yield from compare(path.format(f"{size:,}"), create_trial(size), larger, rounds=ROUNDS)
