"""Limits by cost and by key. tests/conformance/limits has the rules; these tests cover each way to give them."""

import asyncio
import enum
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpx
import pytest
from support import DRIVERS, ScriptedOperation, capture_outcome, wait_until

import yanagi
from yanagi import Policy

HOURLY_QUOTA = {"cost_limit": 100, "per": "1h"}


def run_with_cost(policy, cost, limit_key=None):
    return policy.run(lambda: "done", on=OSError, cost=cost, limit_key=limit_key)


def assert_remaining_cost(policy, expected, limit_key=None):
    with pytest.raises(yanagi.RateLimited):
        run_with_cost(policy, expected + 1, limit_key)
    assert run_with_cost(policy, expected, limit_key) == "done"


@pytest.mark.parametrize("driver", DRIVERS)
async def test_each_driver_charges_and_corrects_its_key(driver):
    policy = Policy(rate=HOURLY_QUOTA)
    await driver(policy, ScriptedOperation("done"), on=OSError, cost=20, limit_key="a")
    assert await driver(policy, lambda: yanagi.correct_cost(30), on=OSError, cost=80, limit_key="a") is True
    assert_remaining_cost(policy, 50, "a")
    assert run_with_cost(policy, 100) == "done"


def test_functions_receive_the_arguments_once_for_each_call(yanagi_no_wait):
    policy, received, operation = Policy(rate=HOURLY_QUOTA), [], ScriptedOperation(OSError, "done")

    def estimate_cost(self, tenant, prompt):
        received.append((tenant, prompt))
        return len(prompt) / 4

    class Service:
        @policy.protect(on=OSError, cost=estimate_cost, limit_key=lambda self, tenant, prompt: tenant)
        def complete(self, tenant, prompt="x" * 41):
            return operation()

    assert Service().complete(tenant="a") == "done"
    assert received == [("a", "x" * 41)]
    assert_remaining_cost(policy, 100 - 2 * 11, "a")


def test_call_without_cost_is_charged_1_and_can_be_corrected():
    policy = Policy(rate=HOURLY_QUOTA)
    policy.protect(on=OSError)(lambda: None)()
    assert policy.protect(on=OSError)(yanagi.correct_cost)(40) is True
    assert_remaining_cost(policy, 59)


def test_correction_skips_an_inner_policy_without_a_cost_limit():
    policy = Policy(rate=HOURLY_QUOTA)
    policy.run(lambda: Policy().run(lambda: yanagi.correct_cost(5), on=OSError), on=OSError, cost=100)
    assert_remaining_cost(policy, 95)


def test_generator_corrects_its_cost_after_its_last_item():
    policy = Policy(rate=HOURLY_QUOTA, concurrency={"max": 1, "queue": 0})

    @policy.protect(on=OSError, cost=lambda count: 10 * count, limit_key="a")
    def stream(count):
        yield from range(count)
        yanagi.correct_cost(count)

    assert list(stream(10)) == list(range(10))
    assert_remaining_cost(policy, 90, "a")


def test_correction_without_a_charge_changes_nothing():
    assert yanagi.correct_cost(5) is False
    assert Policy().run(lambda: yanagi.correct_cost(5), on=OSError, cost=10**9) is False
    assert yanagi.correct_cost(5, ScriptedOperation()) is False
    with pytest.raises(TypeError, match="a dict does not support weak references"):
        yanagi.correct_cost(5, {})


def test_cost_that_can_never_fit_is_an_error_that_no_fallback_hides():
    policy = Policy(rate=HOURLY_QUOTA)
    with pytest.raises(ValueError, match=r"^cost: 101 can never fit in rate\.cost_limit, which is 100$"):
        policy.run(pytest.fail, on=OSError, cost=101, fallback=lambda error: "fallback")
    assert policy.stats()["calls"] == 0


@pytest.mark.parametrize(
    ("option", "value", "error"),
    [
        ("cost", -1, ValueError),
        ("cost", float("nan"), ValueError),
        ("cost", float("inf"), ValueError),
        ("cost", "1", TypeError),
        ("cost", True, TypeError),
        ("limit_key", 1.5, TypeError),
        ("limit_key", b"secret", TypeError),
    ],
)
def test_invalid_value_is_an_error_when_given_or_computed(option, value, error):
    with pytest.raises(error, match=f"^{option}: expected"):
        Policy().protect(on=OSError, **{option: value})
    with pytest.raises(error, match=f"^{option}: expected") as caught:
        Policy().run(pytest.fail, on=OSError, **{option: lambda: value})
    assert "secret" not in str(caught.value)


def test_async_cost_function_is_rejected():
    with pytest.raises(TypeError, match="`cost` must be a plain function"):
        Policy().protect(on=OSError, cost=asyncio.sleep)


def test_integer_key_and_its_text_are_the_same_key():
    policy = Policy(rate=HOURLY_QUOTA)
    for key in (7, "7", enum.IntEnum("Tenant", {"ACME": 7}).ACME):
        run_with_cost(policy, 30, key)
    assert_remaining_cost(policy, 10, 7)


async def test_backlog_of_overestimates_uses_the_quota_and_emits_one_wait_for_each_call(yanagi_clock):
    policy, start_times, events = Policy(rate={"cost_limit": 5000}), [], []
    policy.listen(events.append)

    @policy.protect(on=OSError, cost=400)
    async def complete():
        start_times.append(round(yanagi_clock.now() * 1000))
        await yanagi_clock.asleep(0.01)
        yanagi.correct_cost(100)

    await asyncio.gather(*(complete() for _ in range(200)))
    assert max(sum(start <= time < start + 1000 for time in start_times) for start in start_times) <= 50
    assert sum(time < 3000 for time in start_times) >= 135
    assert sum(event.kind == "wait" for event in events) == 188


async def test_each_key_queues_alone_and_stats_count_every_key(yanagi_clock):
    policy, starts = Policy(concurrency={"max": 1}, max_limit_keys=2), []

    @policy.protect(on=OSError, limit_key=lambda tenant: tenant)
    async def call(tenant):
        starts.append((tenant, yanagi_clock.now()))
        await yanagi_clock.asleep(1)

    tasks = asyncio.gather(*map(call, "aaabb"))
    await asyncio.sleep(0)
    assert (policy.stats()["in_progress"], policy.stats()["queued"]) == (2, 3)
    assert type(await capture_outcome(call("c"))) is yanagi.Overloaded
    await tasks
    assert sorted(starts) == [("a", 0), ("a", 1), ("a", 2), ("b", 0), ("b", 1)]
    assert (policy.stats()["in_progress"], policy.stats()["queued"]) == (0, 0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_process_drops_the_permits_of_a_key_and_keeps_its_debt():
    policy, release = Policy(concurrency={"max": 1, "queue": 0}, rate=HOURLY_QUOTA), threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(policy.run, release.wait, on=OSError, cost=60, limit_key="a")
        wait_until(lambda: policy.stats()["in_progress"])
        if (process_id := os.fork()) == 0:
            exit_code = 1
            try:
                run_with_cost(policy, 40, "a")
                with yanagi.deadline("50ms"), pytest.raises(yanagi.RateLimited):
                    run_with_cost(policy, 1, "a")
                exit_code = 0
            finally:
                os._exit(exit_code)
        release.set()
    assert os.waitpid(process_id, 0)[1] == 0


LIMIT_OPTIONS = {
    "cost": lambda request: int(request.headers["x-cost"]),
    "limit_key": lambda request: request.headers.get("x-tenant"),
}


def create_httpx_get(policy):
    client = yanagi.httpx.Client(policy, trust_env=False, **LIMIT_OPTIONS)
    return lambda *args, **kwargs: asyncio.to_thread(client.get, *args, **kwargs), lambda: asyncio.to_thread(
        client.close
    )


def create_transport_get(policy):
    client = httpx.AsyncClient(transport=yanagi.httpx.AsyncTransport(policy, **LIMIT_OPTIONS), trust_env=False)
    return client.get, client.aclose


def create_requests_get(policy):
    session = yanagi.requests.Session(policy, **LIMIT_OPTIONS)
    session.trust_env = False
    return lambda *args, **kwargs: asyncio.to_thread(session.get, *args, **kwargs), lambda: asyncio.to_thread(
        session.close
    )


def create_aiohttp_get(policy):
    session = aiohttp.ClientSession(middlewares=[yanagi.aiohttp.Middleware(policy, **LIMIT_OPTIONS)])

    async def send_get(url, headers):
        async with session.get(url, headers=headers) as response:
            await response.read()
            return response

    return send_get, session.close


@pytest.mark.parametrize(
    "create_get", [create_httpx_get, create_transport_get, create_requests_get, create_aiohttp_get]
)
async def test_http_client_computes_limits_from_the_request_and_corrects_by_response(create_get, serve):
    server = serve(200)
    send_get, close = create_get(Policy(rate=HOURLY_QUOTA, concurrency={"max": 1, "queue": 0}))

    def send(tenant, cost):
        return send_get(server.url, headers={"x-tenant": tenant, "x-cost": str(cost)})

    try:
        response = await send("a", 100)
        assert type(await capture_outcome(send("a", 1))) is yanagi.RateLimited
        await send("b", 100)
        assert yanagi.correct_cost(40, response) is True
        await send("a", 60)
        assert type(await capture_outcome(send("a", 1))) is yanagi.RateLimited
        with pytest.raises(ValueError, match="can never fit"):
            await send("c", 101)
    finally:
        await close()
    assert len(server.requests) == 3
