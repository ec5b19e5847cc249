"""Timeouts on a store that accepts a request and never responds."""

import asyncio
import socket
import threading
import time

import pytest
import valkey
import valkey.asyncio
from conftest import open_harness
from test_stores import fail_if_called, intercept_swaps

import yanagi
from yanagi._runtime import workers
from yanagi.idempotency import InFlight, OutcomeUnknown, StoreUnavailable
from yanagi.stores import RedisStore, SQLiteStore


@pytest.fixture(params=["sqlite", "sqlite:a", "redis-asyncio:a"])
async def harness(request, name):
    async with open_harness(request.param, request, name) as harness:
        yield harness


async def get_result_or_error(call):
    return (await asyncio.gather(call, return_exceptions=True))[0]


@pytest.mark.parametrize("limit", ["deadline", "store_timeout"])
@pytest.mark.parametrize("client", ["blocking", "blocking, from asyncio", "asyncio"])
async def test_claim_times_out_when_client_has_no_timeout(client, limit):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        client_class = valkey.asyncio.Valkey if client == "asyncio" else valkey.Valkey
        store = RedisStore(
            client_class(host="127.0.0.1", port=unresponsive_server.getsockname()[1], socket_timeout=None)
        )
        once = yanagi.Idempotency("charge", store=store, store_timeout="1h" if limit == "deadline" else "50ms")
        with yanagi.deadline("50ms" if limit == "deadline" else "1h"), pytest.raises(StoreUnavailable) as raised:
            once.run("k", fail_if_called) if client == "blocking" else await once.arun("k", fail_if_called)
    assert isinstance(raised.value.__cause__, TimeoutError | asyncio.TimeoutError)


async def test_claim_applied_after_timeout_is_rolled_back(harness):
    once, swap_started, resume, rolled_back = (
        harness.create_idempotency(),
        asyncio.Event(),
        asyncio.Event(),
        asyncio.Event(),
    )

    async def delay_swap(swap, key, expected, new, expires):
        swap_started.set()
        await resume.wait()
        found = await swap()
        if new is None:
            rolled_back.set()
        return found

    intercept_swaps(harness, delay_swap)
    # Under CPU load, the claim may time out before it is sent.
    while not swap_started.is_set():
        with yanagi.deadline("50ms"), pytest.raises(StoreUnavailable, match="did not answer"):
            await harness.run_handler(once, "k", fail_if_called)
    resume.set()
    await rolled_back.wait()
    while isinstance(result := await get_result_or_error(harness.run_handler(once, "k", lambda: "ran")), InFlight):
        pass
    assert result == "ran"


async def test_final_write_timeout_returns_handler_result(harness, caplog):
    resume, resumed, deadlines = asyncio.Event(), asyncio.Event(), []

    async def delay_swap(swap, key, expected, new, expires):
        if expires:
            await resume.wait()
            resumed.set()
        return await swap()

    intercept_swaps(harness, delay_swap)
    once, intercepted = harness.create_idempotency(store_timeout="200ms"), harness.store.swap
    harness.store.swap = lambda *arguments: deadlines.append(yanagi.remaining()) or intercepted(*arguments)
    with yanagi.deadline("1h"):
        # Under CPU load, the claim may also time out.
        while isinstance(
            result := await get_result_or_error(harness.run_handler(once, time.time_ns(), lambda: "ran")),
            StoreUnavailable,
        ):
            pass
    resume.set()
    assert result == "ran" and "unknown" in caplog.text
    assert set(deadlines) == {None}
    # An asynchronous store's write is cancelled and retried instead.
    if not harness.store.asynchronous:
        await resumed.wait()


async def test_hung_renewal_does_not_delay_next_renewal(harness):
    once, writes, renewed = harness.create_idempotency(lease="60ms"), [], asyncio.Event()
    # Freeze the store's clock, so that the lease cannot expire on a slow machine.
    start = harness.now()
    harness.now = lambda: start

    async def delay_swap(swap, *_):
        writes.append(1)
        if len(writes) == 2:
            await renewed.wait()
        elif len(writes) > 2:
            renewed.set()
        return await swap()

    intercept_swaps(harness, delay_swap)
    assert await harness.run_handler(once, "k", renewed.wait) is True


async def test_hung_store_uses_bounded_threads_and_recovers(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "MAX_THREADS", 2)
    store, resume, threads = SQLiteStore(tmp_path / "db"), threading.Event(), set()
    swap = store.swap
    store.swap = lambda *arguments: threads.add(threading.current_thread()) or (resume.wait() and swap(*arguments))
    once = yanagi.Idempotency("charge", store=store)
    while len(threads) < 2:
        with yanagi.deadline("20ms"):
            errors = await asyncio.gather(*(get_result_or_error(once.arun(key, fail_if_called)) for key in range(20)))
        assert {type(error) for error in errors} == {StoreUnavailable}
    assert not once._repository.executor._pool._queue
    resume.set()
    assert await once.arun("later", lambda: "ran") == "ran"
    assert len(threads) == 2


def test_zero_store_timeout_raises_value_error(tmp_path):
    with pytest.raises(ValueError, match="store_timeout"):
        yanagi.Idempotency("charge", store=SQLiteStore(tmp_path / "db"), store_timeout="0s")


async def test_resolve_times_out_and_record_stays_unknown(harness):
    resume = asyncio.Event()
    once = harness.create_idempotency()
    with pytest.raises(ZeroDivisionError):
        await harness.run_handler(once, "k", lambda: 1 / 0)

    async def delay_swap(swap, *_):
        await resume.wait()
        return await swap()

    intercept_swaps(harness, delay_swap)
    with pytest.raises(StoreUnavailable):
        await harness.create_idempotency(store_timeout="50ms").arelease("k")
    resume.set()
    while isinstance(error := await get_result_or_error(once.arun("k", fail_if_called)), InFlight):
        pass
    assert isinstance(error, OutcomeUnknown)
