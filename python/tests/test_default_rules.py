"""The default policy's breaker and limits, against real servers. Time is virtual, or scaled by written settings."""

import asyncio
import contextlib
import gc
import heapq
import http.client
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from clients import CLIENTS, Aiohttp, AsyncHttpx, Httpx, Requests, open_client
from server import build_delayed_responder, build_responder, build_slow_responder, wait_for_disconnect
from support import (
    DECORATORS,
    DRIVERS,
    SHORT_BACKOFF,
    await_until,
    capture_outcome,
    run_async_block,
    run_block,
    run_decorator,
    run_suspending_decorator,
)

import yanagi

# The default breaker also needs a second of failures, which would make these tests longer.
OPEN_AFTER_FIVE = {"consecutive_failures": 5}
each_client = pytest.mark.parametrize("client_class", CLIENTS)


@pytest.fixture(autouse=True)
async def _enough_threads():
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))


def send_get(url):
    """Blocks, so that a virtual clock cannot advance while the request is in progress."""
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", "/")
        return connection.getresponse().status


async def run_step_loop(policy, operation, on):
    call = yanagi.Call(policy)
    step = call.start()
    while step.kind != "end":
        if step.kind == "wait":
            policy._clock.sleep(step.delay)
            step = call.resume()
            continue
        try:
            result = operation()
        except on as error:
            result, step = error, call.report(step.attempt, "transient")
        else:
            step = call.report(step.attempt, "success")
    return result


def count_busiest_window(times, seconds):
    return max(sum(start <= time < start + seconds - 1e-9 for time in times) for start in times)


class LockstepClock:
    """Advances only while every task is asleep on it, so a request to a real server takes no virtual time."""

    def __init__(self):
        self.seconds, self.sleepers, self.changed = 0, [], asyncio.Event()

    def now(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds

    async def asleep(self, seconds):
        elapsed = asyncio.Event()
        heapq.heappush(self.sleepers, (self.seconds + seconds, id(elapsed), elapsed))
        self.changed.set()
        await elapsed.wait()

    async def run_tasks(self, coroutines):
        tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
        for task in tasks:
            task.add_done_callback(lambda _: self.changed.set())
        while running_count := sum(not task.done() for task in tasks):
            self.changed.clear()
            if len(self.sleepers) == running_count:
                self.seconds, _, elapsed = heapq.heappop(self.sleepers)
                elapsed.set()
            await self.changed.wait()
        return [task.result() for task in tasks]


@pytest.mark.parametrize("caller", [AsyncHttpx, Aiohttp, run_suspending_decorator, run_async_block])
async def test_async_calls_wait_through_a_restart(caller, serve):
    clock = LockstepClock()
    server = serve(lambda handler: build_responder(503 if 2 <= clock.now() < 6 else 200)(handler))
    policy, is_client = yanagi.Policy(seed=1, clock=clock), isinstance(caller, type)

    def classify_status(status):
        return "ambiguous" if status == 503 else None

    async def get_status(index):
        await clock.asleep(index / 20)
        if is_client:
            response = await client.get(server.url)
            return response.status
        return await caller(policy, lambda: send_get(server.url), classify=classify_status, idempotent=True)

    async with open_client(caller, policy) if is_client else contextlib.nullcontext() as client:
        statuses = await clock.run_tasks(capture_outcome(get_status(index)) for index in range(160))
    assert statuses.count(200) >= 155
    assert len(server.requests) <= 224


@each_client
async def test_sequential_caller_waits_through_a_restart(client_class, serve, yanagi_clock):
    server = serve(lambda handler: build_responder(503 if yanagi_clock.now() < 4 else 200)(handler))
    policy = yanagi.Policy(seed=1)
    async with open_client(client_class, policy) as client:
        statuses = [(await client.get(server.url)).status for _ in range(6)]
    assert statuses[-1] == 200
    assert (policy.stats()["breaker_openings"] > 0, policy.stats()["rejections"]) == (True, 0)


@each_client
async def test_failing_route_does_not_reject_healthy_route(client_class, serve, yanagi_clock):
    server = serve(lambda handler: build_responder(500 if "broken" in handler.path else 200)(handler))
    policy = yanagi.Policy()
    async with open_client(client_class, policy) as client:
        for index in range(10):
            for _ in range(3):
                await capture_outcome(client.get(f"{server.url}/broken/{index}"))
            start = yanagi_clock.now()
            assert (await client.get(f"{server.url}/healthy/{index}")).status == 200
            assert yanagi_clock.now() == start
    assert policy.stats()["breaker_openings"] > 0


@pytest.mark.parametrize("drive", [*DRIVERS, run_step_loop])
async def test_written_schedule_outlasts_default_breaker_and_budget(drive, yanagi_clock):
    policy = yanagi.Policy(retry={"max_attempts": 300, "base": "1s", "cap": "1s", "jitter": "none"})
    with socket.socket() as database:
        database.bind(("127.0.0.1", 0))

        def connect():
            if yanagi_clock.now() >= 14:
                database.listen()
            socket.create_connection(database.getsockname()).close()
            return "connected"

        assert await drive(policy, connect, on=ConnectionError) == "connected"
    assert 14 <= yanagi_clock.now() < 20


@pytest.mark.parametrize(
    ("drive", "max_waiters", "max_blocking_waiters"),
    [(run_suspending_decorator, 1, 0), (run_async_block, 1, 0), (run_decorator, 0, 1), (run_block, 0, 1)],
)
async def test_call_waits_for_breaker_under_the_limit_for_its_kind(drive, max_waiters, max_blocking_waiters, serve):
    """On the system clock, so that the decorators start on the fast path."""
    server = serve(200)
    for limits, is_served in [
        ((max_waiters, max_blocking_waiters), True),
        ((max_blocking_waiters, max_waiters), False),
    ]:
        rules = {"consecutive_failures": 1, "open": "300ms", "max_wait": "1s"}
        policy = yanagi.Policy(breaker=rules | dict(zip(["max_waiters", "max_blocking_waiters"], limits, strict=True)))
        await drive(policy, int, on=())
        call = yanagi.Call(policy)
        call.report(call.start().attempt, "ambiguous")
        result = await capture_outcome(drive(policy, lambda: send_get(server.url), on=OSError))
        assert result == 200 if is_served else isinstance(result, yanagi.CircuitOpen)


@pytest.mark.parametrize("drive", DECORATORS)
async def test_call_with_fallback_does_not_wait_for_breaker(drive, refusing_url, yanagi_clock):
    policy = yanagi.Policy()
    for _ in range(10):
        start, was_open = yanagi_clock.now(), policy.state == "open"
        assert await drive(policy, lambda: send_get(refusing_url), on=OSError, fallback=lambda _: "cache") == "cache"
    assert was_open
    assert yanagi_clock.now() == start


@pytest.mark.parametrize("drive", [run_decorator, run_suspending_decorator])
async def test_batch_jobs_fall_back_within_one_total_timeout(drive, refusing_url, yanagi_clock):
    policy = yanagi.Policy(preset="batch")
    assert policy.settings()["timeout"]["total"] == "1h"
    for _ in range(2000):
        assert await drive(policy, lambda: send_get(refusing_url), on=OSError, fallback=lambda _: "backup") == "backup"
    assert yanagi_clock.now() <= 1.2 * 3600


@each_client
async def test_backup_serves_while_first_endpoint_is_throttled(client_class, serve, yanagi_clock):
    primary, backup = serve(build_responder(429, retry_after=50)), serve(200)
    policy = yanagi.Policy(endpoints=[yanagi.Endpoint(primary.url), yanagi.Endpoint(backup.url, priority=1)])
    async with open_client(client_class, policy) as client:
        assert [(await client.get(primary.url)).status for _ in range(20)] == [200] * 20
    assert len(primary.requests) == 1


@each_client
@pytest.mark.parametrize("stalled_side", ["client", "server"])
async def test_only_a_stalled_server_opens_the_breaker(client_class, stalled_side, serve):
    server, policy = serve(wait_for_disconnect), yanagi.Policy(timeout={"attempt": "400ms"}, breaker=OPEN_AFTER_FIVE)
    interval = 0.5 if stalled_side == "client" else 0
    async with open_client(client_class, policy) as client:
        calls = [client.send("POST", server.url, body=client.generate_slow_body(2, interval)) for _ in range(6)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert all(isinstance(error, client.timeout_error) for error in errors)
    assert policy.stats()["breaker_openings"] == (stalled_side == "server")


@each_client
async def test_wait_for_pooled_connection_sends_nothing_and_spares_the_breaker(client_class, serve):
    finish_body = threading.Event()
    server = serve(build_delayed_responder(finish_body))
    policy = yanagi.Policy(
        timeout={"attempt": "300ms"}, retry={"max_attempts": 2, **SHORT_BACKOFF}, breaker=OPEN_AFTER_FIVE
    )
    async with open_client(client_class, policy, pool_size=1) as client:
        streamed = await client.open_response("GET", server.url, stream=True)
        calls = [client.send("POST", server.url, body=b"order") for _ in range(6)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
        finish_body.set()
        assert await streamed.read() == b"late"
    assert [(yanagi.ending(error).attempts, yanagi.ending(error).unknown) for error in errors] == [(2, False)] * 6
    assert (len(server.requests), policy.stats()["breaker_openings"]) == (1, 0)


@pytest.mark.parametrize("client_class", [Httpx, AsyncHttpx, Requests])
async def test_steady_download_still_ends_at_the_callers_deadline(client_class, serve):
    server = serve(build_slow_responder(b"HTTP/1.1 200 OK\r\ncontent-length: 100000\r\n\r\n"))
    async with open_client(client_class, yanagi.Policy()) as client:
        with yanagi.deadline("200ms"), pytest.raises(client.timeout_error):
            await client.get(server.url)


@each_client
async def test_only_a_written_client_timeout_extends_only_an_unwritten_timeout(client_class, serve):
    server, timeouts = serve(200), []
    for sections, client_timeout in [({}, None), ({}, 60), ({}, 3), ({"timeout": {"attempt": "10s"}}, 60)]:
        policy = yanagi.Policy(**sections)
        policy.listen(lambda event: event.kind == "attempt" and timeouts.append(event.timeout))
        async with open_client(client_class, policy) as client:
            await client.get(server.url, timeout=client_timeout)
    assert timeouts == [10, 60, 10, 10]


@pytest.mark.parametrize("drive", [run_decorator, run_async_block, run_step_loop])
async def test_rate_limit_holds_in_the_first_period(drive, serve, yanagi_clock):
    server, policy, times = serve(200), yanagi.Policy(rate={"limit": 500, "per": "1min"}, timeout=False), []
    for _ in range(520):
        await drive(policy, lambda: times.append(yanagi_clock.now()) or send_get(server.url), on=OSError)
    assert len(server.requests) == 520
    assert count_busiest_window(times, 60) <= 500


@pytest.mark.parametrize("drive", [run_suspending_decorator, run_async_block])
async def test_rate_limit_holds_after_the_event_loop_stalls(drive, serve, yanagi_clock):
    server, policy, times = serve(200), yanagi.Policy(rate={"limit": 50, "per": "1s", "burst": 1}), []

    def send_request():
        times.append(yanagi_clock.now())
        if len(times) == 10:
            yanagi_clock.advance(3)
        return send_get(server.url)

    assert await asyncio.gather(*(drive(policy, send_request, on=OSError) for _ in range(200))) == [200] * 200
    assert count_busiest_window(times, 1) <= 51


@pytest.mark.parametrize("drive", [run_suspending_decorator, run_async_block])
async def test_cancelled_waiters_return_their_rate(drive, serve, yanagi_clock):
    server, policy = serve(200), yanagi.Policy(rate={"limit": 5, "per": "1s"})
    tasks = [asyncio.create_task(drive(policy, lambda: send_get(server.url), on=OSError)) for _ in range(45)]
    await asyncio.sleep(0)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert await drive(policy, lambda: send_get(server.url), on=OSError) == 200
    assert yanagi_clock.now() <= 1.1


@each_client
@pytest.mark.parametrize(("retry_after", "max_attempts"), [(60, 4), (5, 1)])
async def test_shared_hint_pauses_later_calls_after_the_call_ends(
    client_class, retry_after, max_attempts, serve, yanagi_clock
):
    server = serve(build_responder(429, retry_after=retry_after))
    retry = {"share_hint": True, "max_attempts": max_attempts}
    async with open_client(client_class, yanagi.Policy(retry=retry, timeout={"total": "2s"})) as client:
        assert (await client.get(server.url)).status == 429
        errors = [await capture_outcome(client.get(server.url)) for _ in range(19)]
    assert all(isinstance(error, yanagi.RateLimited) for error in errors)
    assert len(server.requests) == 1


@pytest.mark.parametrize("drive", [*DRIVERS, run_step_loop])
async def test_nested_call_under_the_same_policy_takes_no_permit(drive, serve):
    server, policy = serve(200), yanagi.Policy(concurrency={"max": 2}, timeout={"total": "5s"})
    both_started = asyncio.Event()

    @policy.protect(on=OSError)
    async def make_outer_call():
        if policy.stats()["in_progress"] == 2:
            both_started.set()
        await both_started.wait()
        return await drive(policy, lambda: send_get(server.url), on=OSError)

    assert await asyncio.gather(make_outer_call(), make_outer_call()) == [200, 200]
    assert policy.stats()["in_progress"] == 0


async def test_nested_call_under_another_policy_takes_a_permit():
    outer, inner = yanagi.Policy(concurrency={"max": 1}), yanagi.Policy(concurrency={"max": 1})
    assert outer.protect(on=())(inner.protect(on=())(inner.stats))()["in_progress"] == 1


@each_client
async def test_streamed_response_holds_its_permit_until_its_body_ends(client_class, serve):
    finish_body = threading.Event()
    server, policy = serve(build_delayed_responder(finish_body)), yanagi.Policy(concurrency={"max": 2, "queue": 20})
    async with open_client(client_class, policy) as client:

        async def download():
            return await (await client.open_response("GET", server.url, stream=True)).read()

        downloads = asyncio.gather(*(download() for _ in range(20)))
        await await_until(lambda: (policy.stats()["successes"], policy.stats()["queued"]) == (2, 18))
        assert (len(server.requests), policy.stats()["in_progress"]) == (2, 2)
        finish_body.set()
        assert await downloads == [b"late"] * 20
    assert policy.stats()["in_progress"] == 0


@each_client
@pytest.mark.parametrize("ending", ["closed", "discarded", "refused"])
@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_unread_response_releases_its_permit(client_class, ending, serve, refusing_url):
    finish_body = threading.Event()
    url = refusing_url if ending == "refused" else serve(build_delayed_responder(finish_body)).url
    policy = yanagi.Policy(concurrency={"max": 1}, retry=False)
    async with open_client(client_class, policy) as client:
        response = await capture_outcome(client.open_response("GET", url, stream=True))
        assert policy.stats()["in_progress"] == (ending != "refused")
        if ending == "closed":
            await client.close_response(response)
        elif ending == "discarded":
            del response
            if client_class is Aiohttp:  # Its connection refers to the response until the body has arrived.
                finish_body.set()
            await await_until(lambda: gc.collect() >= 0 and policy.stats()["in_progress"] == 0)
        assert policy.stats()["in_progress"] == 0
        finish_body.set()


@pytest.mark.parametrize("client_class", CLIENTS)
async def test_origin_with_a_call_in_progress_is_not_evicted(client_class, serve):
    finish_body = threading.Event()
    server = serve(build_delayed_responder(finish_body))
    policy = yanagi.Policy(concurrency={"max": 1, "queue": 0})
    async with open_client(client_class, policy) as client:
        response = await client.open_response("GET", server.url, stream=True)
        for index in range(1025):
            policy.for_origin(f"http://host{index}.test")
        with pytest.raises(yanagi.Overloaded):
            await client.open_response("GET", server.url, stream=True)
        finish_body.set()
        await response.read()
    assert len(policy._origins) == 1024


def test_origin_table_shrinks_once_its_limits_are_idle(yanagi_clock):
    policy = yanagi.Policy(rate={"limit": 1, "per": "1s"}, http={"max_origins": 2})
    for index in range(20):
        policy.for_origin(f"http://host{index}.test").protect(on=())(int)()
    assert len(policy._origins) == 20
    yanagi_clock.advance(5)
    policy.for_origin("http://other.test")
    assert (len(policy._origins), policy.stats()["calls"]) == (2, 20)
