"""A Redis server that evicts keys, fills up, restarts or is demoted."""

import asyncio
import contextlib
from urllib.parse import urlsplit

import pytest
import redis
import valkey
import valkey.asyncio
from conftest import StoreHarness
from run import start_server
from test_stores import fail_if_called

from yanagi.idempotency import StoreUnavailable
from yanagi.stores import RedisStore

CLIENTS = {"redis": redis, "redis:a": redis.asyncio, "valkey": valkey, "valkey:a": valkey.asyncio}


@pytest.fixture
def server():
    with start_server("redis") as url:
        yield url


@pytest.fixture(params=CLIENTS)
async def connect(request):
    async with contextlib.AsyncExitStack() as stack:

        def create_harness(url, **options):
            harness, client = StoreHarness(request.param), CLIENTS[request.param].from_url(url, **options)
            stack.push_async_callback(client.aclose) if harness.asynchronous else stack.callback(client.close)
            harness.store = RedisStore(client)
            return harness

        yield create_harness


def send_command(url, *command):
    with redis.from_url(url) as client:
        return client.execute_command(*command)


@pytest.mark.parametrize("policy", ["volatile-lru", "allkeys-lru"])
async def test_eviction_policy_is_rejected_without_config_command(server, connect, policy):
    server.send_command("restart", "--maxmemory 50mb --maxmemory-policy", policy, "--rename-command CONFIG SETTINGS")
    harness = connect(server)
    once = harness.create_idempotency()
    with pytest.raises(StoreUnavailable, match=f"maxmemory-policy must be noeviction, got {policy}"):
        await harness.run_handler(once, "k", fail_if_called)
    assert await harness.call_method(once, "unknown") == []
    send_command(server, "SETTINGS", "SET", "maxmemory-policy", "noeviction")
    assert await harness.run_handler(once, "k", lambda: "ran") == "ran"


async def test_server_that_denies_info_is_accepted(server, connect):
    send_command(server, "ACL", "SETUSER", "default", "-info")
    harness = connect(server)
    assert await harness.run_handler(harness.create_idempotency(), "k", lambda: "ran") == "ran"


async def test_full_server_stores_result_and_rejects_new_keys(server, connect):
    harness = connect(server)
    once = harness.create_idempotency()
    await harness.run_handler(once, "k", lambda: send_command(server, "CONFIG", "SET", "maxmemory", 1) and "charged")
    assert await harness.run_handler(once, "k", fail_if_called) == "charged"
    with pytest.raises(StoreUnavailable, match="maxmemory"):
        await harness.run_handler(once, "new", fail_if_called)


def test_client_with_unlocked_single_connection_is_rejected(server):
    with valkey.from_url(server, single_connection_client=True) as client, pytest.raises(ValueError, match="single"):
        RedisStore(client)


@pytest.mark.parametrize(
    ("connect", "single_connection"),
    [*((client, False) for client in CLIENTS), ("redis", True), ("redis:a", True)],
    indirect=["connect"],
)
async def test_store_reconnects_after_primary_is_demoted(server, connect, single_connection):
    with start_server("redis") as new_primary, start_server("proxy", server) as proxy:
        harness = connect(proxy, single_connection_client=single_connection)
        once = harness.create_idempotency()
        await asyncio.gather(*(harness.run_handler(once, key, lambda: 1) for key in range(8)))

        def fail_over():
            key = f"yanagi:{once.stable_key('k')}"
            send_command(new_primary, "SET", key, send_command(server, "GETDEL", key))
            # The old primary lacks the claim, as it does while it loads the new primary's data.
            send_command(server, "REPLICAOF", "127.0.0.1", urlsplit(new_primary).port)
            proxy.send_command("set-target", new_primary)
            return "charged"

        await harness.run_handler(once, "k", fail_over)
        assert await harness.run_handler(once, "k", fail_if_called) == "charged"
        keys = range(8, 16)
        assert await asyncio.gather(*(harness.run_handler(once, key, lambda: 2) for key in keys)) == [2] * 8


@pytest.mark.parametrize("connect", ["redis", "redis:a"], indirect=True)
async def test_results_survive_one_second_restart(server, connect):
    server.send_command("restart", "--appendonly yes --appendfsync always")
    # The client's own retries would hide the outage.
    harness = connect(server, retry=None)
    once, started, stopped = harness.create_idempotency(), asyncio.Queue(), asyncio.Event()

    async def charge_card():
        started.put_nowait(None)
        await stopped.wait()
        return "charged"

    calls = asyncio.gather(*(once.arun(key, charge_card) for key in range(20)))
    for _ in range(20):
        await started.get()
    server.send_command("crash")
    stopped.set()
    await asyncio.sleep(1)
    server.send_command("restart", "--appendonly yes")
    assert await calls == ["charged"] * 20
    assert [await once.arun(key, fail_if_called) for key in range(20)] == ["charged"] * 20
