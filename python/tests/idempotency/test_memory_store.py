import contextlib
import dataclasses
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from yanagi import Idempotency, MemoryStore
from yanagi.idempotency import InFlight, OutcomeUnknown, PayloadMismatch, ResultLost, StoreFull


class Clock:
    seconds = 0

    def now(self):
        return self.seconds


@dataclasses.dataclass
class Receipt:
    lines: list


def test_running_record_is_not_evicted():
    store = MemoryStore(capacity=2)
    answers = [store.claim("op", key).answer for key in ("k1", "k2", "k3", "k1")]
    assert answers == ["fresh", "fresh", "full", "in_flight"]


def test_full_store_reports_needed_capacity_until_record_is_evictable():
    clock = Clock()
    once = Idempotency("op", store=MemoryStore(10, keep_at_least="100s", clock=clock))
    for clock.seconds in range(10):
        once.run(clock.seconds, lambda: "old")
    clock.seconds = 10
    with pytest.raises(StoreFull, match="about 100") as raised:
        once.run("new", pytest.fail)
    assert raised.value.needed_capacity == 100
    assert once.run(0, pytest.fail) == "old"
    clock.seconds = 101
    assert once.run("new", lambda: "new") == "new"
    assert once.run(0, pytest.fail) == "old"
    assert len(once.store) == once.store.capacity == 10


def test_stale_ticket_cannot_update_record():
    clock = Clock()
    store = MemoryStore(2, lease="10s", clock=clock)
    first = store.claim("op", "k")
    clock.seconds = 9
    assert first.renew()
    clock.seconds = 18
    assert store.claim("op", "k").answer == "in_flight"
    clock.seconds = 19
    lapsed = store.claim("op", "k")
    assert lapsed.answer == "unknown" and not lapsed.complete("not the owner")
    second = lapsed.take_over()
    assert second.complete("B") and second.complete("B again")
    assert not any((first.complete("A"), first.release(), first.abandon(), first.renew()))
    assert store.claim("op", "k").result == "B"


def test_lease_of_running_handler_never_expires():
    clock = Clock()
    once = Idempotency("op", store=MemoryStore(1, ttl="1s", lease="1s", clock=clock), on_unknown="rerun")

    def run_slow_handler():
        for clock.seconds in (1, 19, 21, 79, 82, 10**7, 10**7 + 61):
            with pytest.raises(InFlight):
                once.run("k", pytest.fail)
            with pytest.raises(StoreFull):
                once.run("other", pytest.fail)
        clock.seconds *= 2
        return "done"

    assert [once.run("k", run_slow_handler), once.run("k", pytest.fail)] == ["done", "done"]


@pytest.mark.parametrize("create_result", [lambda: {"lines": [[1]]}, lambda: Receipt([[1]]), lambda: ([[1]],)])
def test_mutating_result_does_not_affect_replay(create_result):
    once = Idempotency("op", store=MemoryStore(1))
    for _ in range(3):
        result = once.run("k", create_result)
        assert result == create_result()
        lines = result.lines if isinstance(result, Receipt) else result[0 if isinstance(result, tuple) else "lines"]
        lines[0].append(2)


def test_uncopyable_result_completes_record_as_lost():
    once, lock = Idempotency("op", store=MemoryStore(1)), threading.Lock()
    assert once.run("k", lambda: lock) is lock
    with pytest.raises(ResultLost, match="lock"):
        once.run("k", pytest.fail)


def test_concurrent_threads_run_each_key_once():
    once, runs = Idempotency("op", store=MemoryStore(1000)), []

    def run_all_keys(_):
        for key in range(1000):
            try:
                assert once.run(key, lambda key=key: runs.append(key) or key) == key
            except InFlight:
                continue

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run_all_keys, range(4)))
    assert sorted(runs) == list(range(1000))


def test_finalizer_of_evicted_result_can_access_store():
    store, store_sizes = MemoryStore(1, keep_at_least="0s"), []

    class ResultWithFinalizer:
        def __del__(self):
            store_sizes.append(len(store))

    store.claim("op", "a").complete(ResultWithFinalizer())
    store.claim("op", "b")
    assert store_sizes == [1, 1]


def test_reference_cycle_through_result_is_collected():
    def create_cyclic_store():
        once = Idempotency("op", store=MemoryStore(1))
        once.run("k", lambda: lambda: once)
        return weakref.ref(once.store)

    reference = create_cyclic_store()
    gc.collect()
    assert reference() is None


def test_snapshot_restores_records_in_another_store():
    once = Idempotency("op", store=MemoryStore(10))
    once.run("json", lambda: {"a": [1.0]}, payload=1)
    once.run("bytes", lambda: b"\xff")
    once.run("object", lambda: Receipt([]))
    snapshot = once.run("running", once.store.snapshot)

    restored = Idempotency("op", store=MemoryStore(10))
    restored.store.restore(snapshot, elapsed="23h")
    assert restored.run("json", pytest.fail, payload=1) == {"a": [1.0]}
    assert restored.run("bytes", pytest.fail) == b"\xff"
    for key, error in {"json": PayloadMismatch, "object": ResultLost, "running": OutcomeUnknown}.items():
        with pytest.raises(error):
            restored.run(key, pytest.fail)
    assert [record.key for record in restored.unknown()] == ["running"]
    restored.store.restore(snapshot, elapsed=timedelta(hours=25))
    assert restored.unknown() == []
    assert restored.run("bytes", lambda: "expired") == "expired"


def test_failed_restore_leaves_store_unchanged():
    large, small = MemoryStore(2), MemoryStore(1)
    for store, key in ((large, "a"), (large, "b"), (small, "existing")):
        store.claim("op", key).complete(key)
    for snapshot, message in ((large.snapshot(), "too small"), (small.snapshot()[:-1], "damaged"), (b"", "damaged")):
        with pytest.raises(ValueError, match=message):
            small.restore(snapshot)
    assert small.claim("op", "existing").result == "existing"


def test_version_1_snapshot_is_readable(request):
    store = MemoryStore(10)
    store.restore(bytes.fromhex((request.path.parent / "snapshot-v1.hex").read_text()))
    assert store.claim("op", "done", {"amount": 5}).result == {"receipt": "r-1"}
    assert [record.key for record in Idempotency("op", store=store).unknown()] == ["running"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": 0}, "capacity"),
        ({"capacity": -1}, "capacity"),
        ({"capacity": 1, "max_bytes": 0}, "max_bytes"),
        ({"capacity": 1, "ttl": 60}, "ttl: 60 is not a duration"),
        ({"capacity": 1, "lease": "0s"}, "longer than zero"),
        ({"capacity": 1, "ttl": "1s", "keep_at_least": "2s"}, "longer than ttl"),
    ],
)
def test_invalid_option_error_names_parameter(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MemoryStore(**options)


MODULE_LEVEL_ONCE = Idempotency("op", store=MemoryStore(1))


@pytest.mark.parametrize("test", ["first", "second"])
def test_virtual_clock_fixture_resets_store(yanagi_clock, test):
    assert MODULE_LEVEL_ONCE.run("k", lambda: test) == test
    yanagi_clock.sleep(86_400)
    assert MODULE_LEVEL_ONCE.run("k", lambda: "expired") == "expired"


def fill_store(once, clock, keys, handler=lambda: "result"):
    """Runs one key each second."""
    for key in keys:
        clock.seconds += 1
        with contextlib.suppress(ZeroDivisionError):
            once.run(key, handler)


@pytest.mark.parametrize("owner", ["store", "scope"])
def test_explicit_ttl_is_guaranteed(owner):
    clock, ttl = Clock(), {"ttl": "24h"}
    store = MemoryStore(1000, clock=clock, **(ttl if owner == "store" else {}))
    once = Idempotency("op", store=store, **(ttl if owner == "scope" else {}))
    fill_store(once, clock, range(1000))
    with pytest.raises(StoreFull):
        once.run("new", pytest.fail)
    assert once.run(0, pytest.fail) == "result"
    clock.seconds = 86_401
    assert once.run("new", lambda: "new") == "new"


def test_early_eviction_under_default_ttl_is_counted_and_logged(caplog):
    clock = Clock()
    once = Idempotency("op", store=MemoryStore(1000, clock=clock))
    fill_store(once, clock, range(1050))
    assert once.store.stats()["early_evictions"] == 50
    assert [message for message in caplog.messages if "before their ttl" in message] == caplog.messages[:1] != []


def test_unknown_records_are_evicted_last_and_logged(caplog):
    clock = Clock()
    once = Idempotency("op", store=MemoryStore(1000, clock=clock))
    fill_store(once, clock, range(999), lambda: 1 / 0)
    fill_store(once, clock, ["done"])
    clock.seconds += 300
    assert once.run("first", lambda: "ran") == "ran" and len(once.unknown()) == 999
    assert once.run("second", lambda: "ran") == "ran" and len(once.unknown()) == 998
    assert once.store.stats()["unknown_evictions"] == 1 and "1 unknown records" in caplog.text


@pytest.mark.parametrize("wrap_text", [str, lambda text: {"lines": [text]}, lambda text: Receipt([{text: 1}])])
def test_results_are_limited_to_256_mib_by_default(wrap_text):
    once, text = Idempotency("op", store=MemoryStore(1000)), "x" * 2**20
    with pytest.raises(StoreFull, match="max_bytes"):
        for key in range(400):
            once.run(key, lambda: wrap_text(text))
    assert 250 <= len(once.store) <= 256


def test_oldest_result_is_evicted_at_max_bytes():
    clock = Clock()
    once = Idempotency("op", store=MemoryStore(100, max_bytes=10_000, keep_at_least="0s", clock=clock))
    fill_store(once, clock, range(20), lambda: bytes(1000))
    assert (len(once.store), once.run(19, pytest.fail), once.run(0, lambda: "rerun")) == (10, bytes(1000), "rerun")
    restored = MemoryStore(100)
    restored.restore(once.store.snapshot())
    assert restored.stats()["bytes"] == once.store.stats()["bytes"] > 9000


def test_expired_results_are_freed_by_next_claim():
    clock, references = Clock(), []
    once = Idempotency("op", store=MemoryStore(100, clock=clock))

    class SharedResult:
        def __deepcopy__(self, memo):
            references.append(weakref.ref(self))
            return self

    fill_store(once, clock, range(50), SharedResult)
    assert sum(reference() is not None for reference in references) == 50
    clock.seconds += 2 * 86_400
    once.run("new", lambda: None)
    assert not any(reference() for reference in references)
