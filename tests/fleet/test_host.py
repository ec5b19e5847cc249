"""The Python host of a shared policy."""

import asyncio
import logging
import os
import pickle
import subprocess
import sys

import httpx
import pytest
import redis
from fleet_support import DictStore, ManualClock, await_exchanges, try_call, wait_for_exchanges, wait_until
from run import start_server

import yanagi
import yanagi.httpx
from yanagi.stores import RedisStore, SQLiteStore

OPENS_AT_ONCE = {"retry": False, "breaker": {"consecutive_failures": 1, "open": "1m", "open_cap": "1m"}}


def create_policy(store, document=None, **options):
    return yanagi.Policy(document, **{"name": "payments", "store": store, "store_timeout": "10s", **options})


def fail():
    raise OSError


def wait_for_messages(caplog, count):
    """The thread of an exchange may log after the call has returned."""
    wait_until(lambda: len(caplog.records) >= count)
    return [(record.levelname, record.getMessage()) for record in caplog.records]


@pytest.mark.parametrize("rate", [False, {"limit": 5000}])
def test_healthy_calls_make_few_requests(rate):
    store, clock = DictStore(), ManualClock()
    policy = create_policy(store, rate=rate, clock=clock)
    call = policy.protect(on=OSError)(lambda: None)
    for _ in range(3000):
        call()
        clock.sleep(0.001)
        wait_for_exchanges(policy)
    assert 6 <= store.request_count <= 30


@pytest.mark.parametrize("is_async", [False, True])
async def test_hung_store_delays_one_call_and_is_logged_once(is_async, caplog):
    caplog.set_level(logging.INFO, "yanagi")
    store, clock = DictStore(), ManualClock()
    policy = create_policy(store, store_timeout=None, rate={"limit": 100}, clock=clock)
    store.is_responding.clear()
    try:
        for _ in range(20):
            await policy.arun(lambda: asyncio.sleep(0), on=OSError) if is_async else try_call(policy)
        assert (clock.seconds, policy.stats()["attempts"]) == (0.05, 20)
    finally:
        store.is_responding.set()
    for _ in range(3):
        await await_exchanges(policy)
        clock.sleep(0.5)
        try_call(policy)
    assert wait_for_messages(caplog, 2) == [
        ("WARNING", "payments: the store did not reply within the store timeout; continuing with the last share"),
        ("INFO", "payments: the store is available again"),
    ]


def test_failing_store_is_logged_once_for_all_origins(caplog):
    store = DictStore()
    store.error = ConnectionRefusedError("no route")
    policy = create_policy(store)
    assert {try_call(policy.for_origin(f"https://host-{index}.test")) for index in range(5)} == {"success"}
    [(_, message)] = wait_for_messages(caplog, 1)
    assert message.endswith("failed; continuing with the last share (ConnectionRefusedError: no route)")


def test_request_that_fails_once_is_retried(caplog):
    store = DictStore()
    create_policy(store).open()

    def fail_once(*_arguments):
        del store.swap
        raise ConnectionResetError

    store.swap = fail_once
    assert (try_call(create_policy(store)), caplog.text) == ("circuit_open", "")


def test_newer_record_is_left_unchanged(caplog):
    store = DictStore()
    create_policy(store).open()
    store.records = {key: value[:2] + b"\x02" + value[3:] for key, value in store.records.items()}
    records = dict(store.records)
    assert try_call(create_policy(store, rate={"limit": 10})) == "success"
    assert store.records == records
    assert "newer version of yanagi" in wait_for_messages(caplog, 1)[0][1]


@pytest.mark.parametrize("style", ["run", "block", "stream", "arun"])
async def test_failure_is_written_before_the_call_returns(style):
    store = DictStore()
    policy = create_policy(store, OPENS_AT_ONCE)

    @policy.protect(on=OSError)
    def stream():
        yield fail()

    async def afail():
        fail()

    with pytest.raises(OSError):
        if style == "run":
            policy.run(fail, on=OSError)
        elif style == "arun":
            await policy.arun(afail, on=OSError)
        elif style == "stream":
            list(stream())
        for attempt in policy.attempts(on=OSError):
            with attempt:
                fail()
    copy = DictStore()
    copy.records = dict(store.records)
    assert try_call(create_policy(copy, OPENS_AT_ONCE)) == "circuit_open"


def test_http_clients_share_a_breaker_for_each_origin():
    store, hosts = DictStore(), []

    def respond(request):
        hosts.append(request.url.host)
        return httpx.Response(503 if request.url.host == "down.test" else 200)

    def create_client():
        transport = yanagi.httpx.Transport(create_policy(store, OPENS_AT_ONCE), httpx.MockTransport(respond))
        return httpx.Client(transport=transport)

    with create_client() as first, create_client() as second:
        assert first.get("https://down.test/").status_code == 503
        assert second.get("https://up.test/").status_code == 200
        with pytest.raises(yanagi.CircuitOpen):
            second.get("https://down.test/")
    assert hosts == ["down.test", "up.test"]


def test_listener_sees_the_shared_breaker_and_no_store_wait():
    store, events = DictStore(), []
    create_policy(store).open()
    policy = create_policy(store)
    policy.listen(lambda event: events.append((event.kind, event.state)))
    assert try_call(policy) == "circuit_open"
    assert (events, policy.stats()["breaker_openings"]) == ([("breaker", "open"), ("end", None)], 1)


def test_each_limit_key_has_its_own_shared_limit():
    store = DictStore()
    first, second = (create_policy(store, rate={"limit": 1, "per": "1h"}) for _ in range(2))
    assert [try_call(first, limit_key="ann"), try_call(first, limit_key="bob")] == ["success", "success"]
    assert [try_call(second, limit_key="ann"), try_call(second, limit_key="cy")] == ["rate_limited", "success"]
    first.open()
    assert try_call(create_policy(store), limit_key="di") == "circuit_open"


def test_reconfigure_changes_the_shared_limit():
    store = DictStore()
    policy = create_policy(store, rate={"limit": 1000, "per": "1h"})
    assert try_call(policy) == "success"
    policy.reconfigure(rate={"limit": 2})
    assert [try_call(policy), try_call(policy)] == ["success", "rate_limited"]
    assert try_call(create_policy(store, rate={"limit": 1000, "per": "1h"})) == "rate_limited"
    with pytest.raises(ValueError, match="cannot change from 'payments' to 'refunds'"):
        policy.reconfigure(name="refunds")


def test_derived_policy_uses_the_store_under_its_own_name():
    store = DictStore()
    base = create_policy(store)
    base.derive("refunds").open()
    assert (try_call(base), try_call(create_policy(store, name="refunds"))) == ("success", "circuit_open")


def test_pickling_does_not_drop_the_store():
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(create_policy(DictStore()))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_child_does_not_use_its_parents_tokens(tmp_path):
    store = SQLiteStore(tmp_path / "records.db")
    policy = create_policy(store, rate={"limit": 40, "per": "1h"})
    success_count = [try_call(policy) for _ in range(10)].count("success")
    wait_for_exchanges(policy)
    store.close()
    if (child := os.fork()) == 0:
        child_count = 0
        try:
            child_count = [try_call(policy) for _ in range(40)].count("success")
        finally:
            os._exit(child_count)
    child_count = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    success_count += [try_call(policy) for _ in range(40)].count("success")
    assert child_count > 0
    assert success_count + child_count == 40


def test_evicting_redis_is_accepted():
    with start_server("redis") as url, redis.from_url(url) as client:
        client.config_set("maxmemory", "100mb")
        client.config_set("maxmemory-policy", "allkeys-lru")
        create_policy(RedisStore(client)).open()
        assert try_call(create_policy(RedisStore(client))) == "circuit_open"


def test_async_store_outlives_an_event_loop(caplog):
    class AsyncStore(DictStore):
        asynchronous, delay = True, 0

        async def swap(self, *arguments):
            await asyncio.sleep(self.delay)
            return super().swap(*arguments)

    store, clock = AsyncStore(), ManualClock()
    policy = create_policy(store, clock=clock)
    # The second loop closes during a periodic read.
    for store.delay, clock.seconds in [(0, 0), (60, 1), (0, 10)]:
        asyncio.run(policy.arun(lambda: asyncio.sleep(0), on=OSError))
    assert (store.request_count, caplog.text) == (2, "")
    clock.sleep(10)
    with pytest.raises(TypeError, match="only async code can use this policy"):
        try_call(policy)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"store": DictStore()}, ValueError, "a policy with a store needs a name"),
        ({"name": "a", "store": "redis://"}, TypeError, "expected a store from yanagi.stores, not a str"),
        ({"name": "a", "store": yanagi.MemoryStore(1)}, TypeError, "not a MemoryStore"),
        ({"name": "a", "store_timeout": "1s"}, TypeError, "the policy has no store"),
        ({"name": "a", "store": DictStore(), "store_timeout": 1}, TypeError, "store_timeout: 1 is not a duration"),
        ({"name": "a", "store": DictStore(), "store_timeout": "0s"}, ValueError, "must be at least 1ms"),
    ],
)
def test_invalid_options_are_rejected(options, error, message):
    with pytest.raises(error, match=message):
        yanagi.Policy(**options)


def test_policy_without_a_store_imports_no_fleet_code():
    program = "import sys, yanagi; yanagi.Policy().run(int, on=OSError); assert 'yanagi._fleet' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
