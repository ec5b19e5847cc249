"""Behaviour that is specific to durable stores."""

import asyncio
import hashlib
import threading
from pathlib import Path

import pytest

from yanagi.idempotency import (
    InFlight,
    LeaseLost,
    OutcomeUnknown,
    PayloadMismatch,
    ResultLost,
    StoreUnavailable,
    current_run,
)
from yanagi.stores import _postgres, _redis, _sqlite

KEY = bytes(range(32))
FAR_FUTURE_MS = 4_000_000_000_000


def fail_if_called():
    raise AssertionError("the handler ran")


def intercept_swaps(harness, interceptor):
    """Replaces the store's `swap` with the async function `interceptor(swap, *arguments)`."""
    original_swap, loop = harness.store.swap, asyncio.get_running_loop()

    async def swap(*arguments):
        return await interceptor(lambda: harness.await_result(original_swap(*arguments)), *arguments)

    def swap_blocking(*arguments):
        return asyncio.run_coroutine_threadsafe(swap(*arguments), loop).result()

    harness.store.swap = swap if harness.store.asynchronous else swap_blocking


async def test_swap_writes_only_if_expected_value_matches(durable):
    async def swap(*arguments):
        return await durable.await_result(durable.store.swap(KEY, *arguments))

    assert await swap(None, None, None) is None
    assert await swap(b"a", b"b", None) is None
    assert await swap(None, b"\x00\xff", None) is None
    assert await swap(None, b"b", None) == b"\x00\xff"
    assert await swap(b"\x00", None, None) == b"\x00\xff"
    assert await swap(b"\x00\xff", b"1", FAR_FUTURE_MS) == b"\x00\xff"
    assert await durable.await_result(durable.store.unfinished(None)) == ([], None)
    assert await swap(b"1", b"0", None) == b"1"
    assert await durable.await_result(durable.store.unfinished(None)) == ([(KEY, b"0")], None)
    assert await durable.call_method(durable.create_idempotency(), "unknown") == []
    assert await swap(b"0", None, None) == b"0"
    assert await swap(None, None, None) is None


async def test_unknown_lists_every_page(durable, monkeypatch):
    for module in (_postgres, _redis, _sqlite):
        monkeypatch.setattr(module, "PAGE_SIZE", 2)
    if durable.kind == "dynamodb":
        scan = durable.store._client.scan
        monkeypatch.setattr(durable.store._client, "scan", lambda **request: scan(Limit=2, **request))
    once = durable.create_idempotency()
    for key in "abcde":
        await durable.run_handler(once, f"done {key}", lambda: 1)
        with pytest.raises(ZeroDivisionError):
            await durable.run_handler(once, key, lambda: 1 / 0)
    durable.clock_offset = 10 * 365 * 86_400
    assert sorted(record.key for record in await durable.call_method(once, "unknown")) == list("abcde")


@pytest.mark.parametrize("ending", ["returns", "is released"])
async def test_stale_owner_cannot_update_record(durable, ending):
    once = durable.create_idempotency(release_on=ValueError)

    async def lose_lease():
        durable.clock_offset = 61
        with pytest.raises(OutcomeUnknown):
            await durable.run_handler(once, "k", fail_if_called)
        await durable.run_handler(once, "k", lambda: "B", on_unknown="rerun")
        if ending == "is released":
            raise ValueError
        return "A"

    [first] = await asyncio.gather(durable.run_handler(once, "k", lose_lease), return_exceptions=True)
    assert first == "A" if ending == "returns" else isinstance(first, ValueError)
    assert await durable.run_handler(once, "k", fail_if_called) == "B"


async def test_lease_is_renewed_until_renewal_is_rejected(durable):
    once, writes = durable.create_idempotency(lease="150ms"), asyncio.Queue()
    # Freeze the store's clock, so that the lease cannot expire on a slow machine.
    start = durable.now()
    durable.now = lambda: start + durable.clock_offset

    async def record_swap(swap, key, expected, new, expires):
        found = await swap()
        writes.put_nowait(new if found == expected else None)
        return found

    intercept_swaps(durable, record_swap)

    async def outlive_lease():
        durable.clock_offset = 1000
        while int.from_bytes((await writes.get() or b"")[3:11], "big") < durable.now() * 1000:
            pass
        with pytest.raises(InFlight):
            await durable.run_handler(once, "k", fail_if_called)
        key = bytes.fromhex(current_run().stable_key)
        found = None
        while (
            current := await durable.await_result(type(durable.store).swap(durable.store, key, found, None, None))
        ) != found:
            found = current
        with pytest.raises(LeaseLost):
            while True:
                current_run().begin_effect()
                await asyncio.sleep(0.01)

    await durable.run_handler(once, "k", outlive_lease)


async def test_unstorable_result_completes_record_as_lost(durable, caplog):
    once = durable.create_idempotency()
    for key, result in enumerate([(1, 2), {1: 2}, float("nan"), object(), b"x" * (384 * 1024 + 1)]):
        assert await durable.run_handler(once, key, lambda result=result: result) is result
        with pytest.raises(ResultLost):
            await durable.run_handler(once, key, fail_if_called)
    assert caplog.text.count("will raise ResultLost") == 5
    largest = b"x" * 384 * 1024
    await durable.run_handler(once, "largest", lambda: largest)
    assert await durable.run_handler(once, "largest", fail_if_called) == largest


@pytest.mark.parametrize("fault", ["request lost", "reply lost", "sent twice"])
@pytest.mark.parametrize("write", ["claim", "completion"])
async def test_lost_or_duplicated_write_repeats_no_effect(durable, fault, write):
    once, runs, faults = durable.create_idempotency(), [], [fault]

    async def inject_fault(swap, key, expected, new, expires):
        if faults and (expires is None) == (write == "claim"):
            if faults.pop() != "request lost":
                await swap()
            if fault != "sent twice":
                raise ConnectionError(fault)
        return await swap()

    intercept_swaps(durable, inject_fault)
    if write == "claim" and fault != "sent twice":
        with pytest.raises(StoreUnavailable, match=fault):
            await durable.run_handler(once, "k", fail_if_called)
    for _ in range(2):
        assert await durable.run_handler(once, "k", lambda: runs.append(1) or "done") == "done"
    assert runs == [1] and not faults


async def test_calls_succeed_when_client_duplicates_every_write(durable):
    async def swap_twice(swap, *_):
        await swap()
        durable.clock_offset += 1
        return await swap()

    intercept_swaps(durable, swap_twice)
    once = durable.create_idempotency()
    with pytest.raises(ZeroDivisionError):
        await durable.run_handler(once, "k", lambda: 1 / 0)
    assert await once.arelease("k")
    assert [await durable.run_handler(once, "k", handler) for handler in (lambda: 1, fail_if_called)] == [1, 1]


@pytest.mark.parametrize("write", ["claim", "completion"])
async def test_cancellation_during_write_leaves_no_unknown_record(durable, write):
    once, runs = durable.create_idempotency(), []
    swap_started, resume, final_write_applied = threading.Event(), asyncio.Event(), asyncio.Event()

    async def delay_swap(swap, key, expected, new, expires):
        if not swap_started.is_set() and (expires is None) == (write == "claim"):
            swap_started.set()
            await resume.wait()
        found = await swap()
        if new is None or expires:
            final_write_applied.set()
        return found

    intercept_swaps(durable, delay_swap)
    call = asyncio.create_task(once.arun("k", lambda: runs.append(1)))
    await asyncio.to_thread(swap_started.wait)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    resume.set()
    await final_write_applied.wait()
    await once.arun("k", lambda: runs.append(1))
    assert runs == [1]


async def test_cache_replays_finished_record_until_it_expires(durable, yanagi_clock):
    cached, uncached, swaps = durable.create_idempotency(cache=3, ttl="1h"), durable.create_idempotency(ttl="1h"), []
    await durable.run_handler(uncached, "remote", lambda: [2])
    durable.clock_offset = 3000
    (await durable.run_handler(cached, "local", lambda: [1])).append("changed")
    await durable.run_handler(cached, "remote", fail_if_called)
    with pytest.raises(ZeroDivisionError):
        await durable.run_handler(cached, "unknown", lambda: 1 / 0)
    assert await durable.call_method(cached, "resolve", "unknown", 3)
    assert await durable.run_handler(cached, "unknown", fail_if_called) == 3

    intercept_swaps(durable, lambda swap, *_: swaps.append(1) or swap())
    assert [await durable.run_handler(cached, key, fail_if_called) for key in ("local", "remote")] == [
        [1],
        [2],
    ] and not swaps
    with pytest.raises(PayloadMismatch):
        await durable.run_handler(cached, "local", fail_if_called, payload="another")
    durable.clock_offset += 601
    yanagi_clock.sleep(601)
    assert await durable.run_handler(cached, "remote", lambda: "expired") == "expired"


async def test_version_1_records_are_readable(durable):
    once = durable.create_idempotency()
    for line in (Path(__file__).parent / "stored/records-v1.txt").read_text().splitlines()[1:]:
        _, key, value = line.split()
        await durable.await_result(durable.store.swap(bytes.fromhex(key), None, bytes.fromhex(value), None))
    payload = {"amount": 5}
    assert await durable.run_handler(once, "json", fail_if_called, payload=payload) == {"receipt": "r-1", "total": 5.0}
    assert await durable.run_handler(once, "bytes", fail_if_called, payload=payload) == b"\x00\xff"
    assert await durable.run_handler(once, "empty", fail_if_called, payload=payload) is None
    with pytest.raises(ResultLost, match="too odd"):
        await durable.run_handler(once, "lost", fail_if_called, payload=payload)
    with pytest.raises(InFlight):
        await durable.run_handler(once, "running", fail_if_called, payload=payload)
    assert sorted(record.key for record in await durable.call_method(once, "unknown")) == ["lapsed", "unknown"]


@pytest.mark.parametrize(("value", "message"), [(b"hello", "not an idempotency record"), (b"\x1f...", "newer version")])
async def test_undecodable_value_blocks_handler_and_is_not_overwritten(durable, value, message):
    key = hashlib.sha256((6).to_bytes(8, "big") + b"charge" + (1).to_bytes(8, "big") + b"k").digest()
    await durable.await_result(durable.store.swap(key, None, value, None))
    with pytest.raises(StoreUnavailable, match=message):
        await durable.run_handler(durable.create_idempotency(), "k", fail_if_called)
    assert await durable.await_result(durable.store.swap(key, None, None, None)) == value
