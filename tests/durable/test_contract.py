"""The behaviour of `Idempotency` on every store, including `MemoryStore`."""

import asyncio
from decimal import Decimal

import pytest

from yanagi.idempotency import Codec, Happened, InFlight, OutcomeUnknown, PayloadMismatch, current_run

DAY_SECONDS = 86_400


def fail_if_called():
    raise AssertionError("the handler ran")


def create_failing_handler(error):
    def run_handler():
        raise error

    return run_handler


async def create_unknown_record(harness, once, key, **options):
    with pytest.raises(ConnectionError):
        await harness.run_handler(once, key, create_failing_handler(ConnectionError()), **options)


async def test_replay_equals_first_result(harness):
    once = harness.create_idempotency()
    results = [None, b"", b"\x00\xff", "柳\ud800", 2**80, 1.0, False, {"b": [1, {"c": None}], "a": -0.0}]
    for key, result in enumerate(results):
        assert await harness.run_handler(once, key, lambda result=result: result) is result
        assert repr(await harness.run_handler(once, key, fail_if_called)) == repr(result)
    codec = Codec(str, Decimal)
    await harness.run_handler(once, "price", lambda: Decimal("1.10"), codec=codec)
    assert repr(await harness.run_handler(once, "price", fail_if_called, codec=codec)) == "Decimal('1.10')"


async def test_key_is_bound_to_payload_and_scope(harness):
    once = harness.create_idempotency()
    await harness.run_handler(once, "k", lambda: "charged", payload={"a": 1, "b": 2})
    assert await harness.run_handler(once, "k", fail_if_called, payload={"b": 2.0, "a": 1}) == "charged"
    with pytest.raises(PayloadMismatch):
        await harness.run_handler(once, "k", fail_if_called, payload={"a": 1, "b": 3})
    assert await harness.run_handler(harness.create_idempotency("refund"), "k", lambda: "refunded") == "refunded"
    assert await harness.run_handler(harness.create_idempotency("charg"), "ek", lambda: "other") == "other"


async def test_concurrent_duplicates_run_handler_once(harness):
    once, runs, duplicates_rejected = harness.create_idempotency(), [], asyncio.Event()

    async def run_handler():
        runs.append(1)
        await duplicates_rejected.wait()

    pending = {asyncio.create_task(harness.run_handler(once, "k", run_handler)) for _ in range(4)}
    while len(pending) > 1:
        done, pending = await asyncio.wait(pending, return_when="FIRST_COMPLETED")
        assert all(isinstance(task.exception(), InFlight) for task in done)
    duplicates_rejected.set()
    await pending.pop()
    assert runs == [1]


async def test_record_expires_after_ttl(harness):
    once = harness.create_idempotency(ttl="90d")
    await harness.run_handler(once, "k", lambda: 1)
    harness.clock_offset = 89 * DAY_SECONDS
    assert await harness.run_handler(once, "k", fail_if_called) == 1
    harness.clock_offset = 91 * DAY_SECONDS
    assert await harness.run_handler(once, "k", lambda: 2, payload="another") == 2


async def test_failure_releases_key_only_if_listed_or_before_effect(harness):
    once = harness.create_idempotency(release_on=ValueError)
    with pytest.raises(ValueError):
        await harness.run_handler(once, "listed", create_failing_handler(ValueError()))
    await create_unknown_record(harness, once, "before", marks_effect=True)
    await create_unknown_record(harness, once, "unlisted")

    def fail_after_effect():
        current_run().begin_effect()
        raise ConnectionError

    with pytest.raises(ConnectionError):
        await harness.run_handler(once, "after", fail_after_effect, marks_effect=True)
    for key in ("listed", "before"):
        assert await harness.run_handler(once, key, lambda: "ran") == "ran"
    for key in ("unlisted", "after"):
        with pytest.raises(OutcomeUnknown):
            await harness.run_handler(once, key, fail_if_called)


async def test_unknown_records_are_listed_and_resolved(harness):
    once = harness.create_idempotency()
    for key in ("happened", "did not", "long" * 1000, b"\xff"):
        await create_unknown_record(harness, once, key, payload=[1])
    await create_unknown_record(harness, harness.create_idempotency("refund"), "elsewhere")
    await harness.run_handler(once, "done", lambda: 1)
    listed = {record.key[:8]: record for record in await harness.call_method(once, "unknown")}
    assert listed.keys() == {"happened", "did not", "longlong", "\udcff"}
    assert listed["happened"].stable_key == once.stable_key("happened")

    assert await harness.call_method(once, "resolve", "happened", {"id": 7})
    assert await harness.call_method(once, "resolve", listed["longlong"])
    assert await harness.call_method(once, "release", listed["did not"])
    assert await harness.call_method(once, "release", listed["\udcff"])
    assert await harness.call_method(once, "unknown") == []
    assert await harness.run_handler(once, "happened", fail_if_called, payload=[1]) == {"id": 7}
    assert await harness.run_handler(once, "long" * 1000, fail_if_called, payload=[1]) is None
    assert await harness.run_handler(once, "did not", lambda: "ran") == "ran"


async def test_only_unknown_record_can_be_resolved(harness):
    once = harness.create_idempotency()

    async def run_handler():
        assert await harness.call_method(once, "unknown") == []
        assert not await harness.call_method(once, "release", "k")
        return 1

    await harness.run_handler(once, "k", run_handler)
    assert not await harness.call_method(once, "resolve", "k", 2)
    assert not await harness.call_method(once, "resolve", "absent", 2)
    assert await harness.run_handler(once, "k", fail_if_called) == 1
    assert await harness.run_handler(once, "absent", lambda: 3) == 3


async def test_on_unknown_reruns_handler_or_looks_up_result(harness):
    once = harness.create_idempotency()
    for key in "abcd":
        await create_unknown_record(harness, once, key)
    assert await harness.run_handler(once, "a", lambda: "again", on_unknown="rerun") == "again"
    assert await harness.run_handler(
        once, "b", fail_if_called, on_unknown=lambda run: Happened(run.stable_key)
    ) == once.stable_key("b")
    assert await harness.run_handler(once, "b", fail_if_called) == once.stable_key("b")
    assert await harness.run_handler(once, "c", lambda: "first", on_unknown=lambda run: "rerun") == "first"
    with pytest.raises(OutcomeUnknown):
        await harness.run_handler(once, "d", fail_if_called, on_unknown=lambda run: "refuse")
    with pytest.raises(TypeError, match="Happened"):
        await harness.run_handler(once, "d", fail_if_called, on_unknown=lambda run: None, marks_effect=True)
    # A rerun that had no effect does not prove that the first run had none.
    await create_unknown_record(harness, once, "d", on_unknown="rerun", release_on=ConnectionError)
    assert [record.key for record in await harness.call_method(once, "unknown")] == ["d"]
