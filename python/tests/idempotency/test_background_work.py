"""The threads that call a blocking store."""

import asyncio
import collections
import contextlib
import itertools
import subprocess
import sys
import textwrap
import threading

import pytest

import yanagi
from yanagi.stores import Store


class DictStore(Store):
    """A blocking store whose clock stands still, so that no lease expires on a slow machine."""

    unfinished = None

    def __init__(self):
        self.values, self.swap_counts, self.lock = {}, collections.Counter(), threading.Lock()

    def before_swap(self, key, expected, expires):
        pass

    def swap(self, key, expected, new, expires):
        self.before_swap(key, expected, expires)
        with self.lock:
            self.swap_counts[key] += 1
            if (found := self.values.get(key)) == expected:
                self.values[key] = new
        return found

    def now(self):
        return 1


async def wait_until(condition):
    async def poll_condition():
        while not condition():
            await asyncio.sleep(0.02)

    await asyncio.wait_for(poll_condition(), 100)


async def test_5000_handlers_with_slow_renewals_use_at_most_64_threads():
    store, finish, resume_renewals = DictStore(), asyncio.Event(), threading.Event()
    earlier_threads, started_keys, thread_counts, blocked_keys = set(threading.enumerate()), [], [], []

    def block_renewal(key, expected, expires):
        if expected and not expires and len(started_keys) == 5000 and not resume_renewals.is_set():
            blocked_keys.append(key)
            resume_renewals.wait()

    def count_threads():
        thread_counts.append(len(set(threading.enumerate()) - earlier_threads))
        return thread_counts[-1]

    async def handle_order(key):
        started_keys.append(key)
        await finish.wait()
        return key

    store.before_swap = block_renewal
    scopes = [yanagi.Idempotency(name, store=store, lease="9s", store_timeout="1h") for name in ("a", "b")]
    handlers = [once.protect(key=lambda key: key)(handle_order) for once in scopes]
    results = asyncio.gather(*(handlers[key % 2](key) for key in range(5000)))
    try:
        await wait_until(lambda: count_threads() > 64 or len(blocked_keys) >= 63)
        resume_renewals.set()
        await wait_until(lambda: count_threads() > 64 or min(store.swap_counts.copy().values()) >= 2)
    finally:
        resume_renewals.set()
        finish.set()
    assert await results == list(range(5000))
    assert max(thread_counts) <= 64


async def test_hung_claims_do_not_delay_renewal_or_final_write():
    store, resume_claims, blocked_keys = DictStore(), threading.Event(), []
    once = yanagi.Idempotency("charge", store=store, lease="60ms", store_timeout="1h")
    record_key, other_calls = bytes.fromhex(once.stable_key("first")), []
    store.before_swap = lambda key, *_: key == record_key or blocked_keys.append(key) or resume_claims.wait()

    async def handle_first_order():
        other_calls.extend(asyncio.create_task(once.arun(key, lambda: asyncio.sleep(0))) for key in range(100))
        await wait_until(lambda: len(blocked_keys) >= 48)
        swap_count = store.swap_counts[record_key]
        await wait_until(lambda: store.swap_counts[record_key] > swap_count + 1)
        return "done"

    try:
        assert await asyncio.wait_for(once.arun("first", handle_first_order), 100) == "done"
    finally:
        resume_claims.set()
        await asyncio.gather(*other_calls)


@pytest.mark.parametrize("store_timeout", ["1h", "100ms"], ids=["caller waits", "caller has returned"])
async def test_final_write_is_retried_until_store_recovers(store_timeout):
    store, failed_writes = DictStore(), []
    once = yanagi.Idempotency("charge", store=store, store_timeout=store_timeout)

    def fail_six_writes(key, expected, expires):
        if expires and len(failed_writes) < 6:
            failed_writes.append(key)
            raise ConnectionError

    store.before_swap = fail_six_writes
    # Under CPU load, a claim may time out.
    for key in itertools.count():
        with contextlib.suppress(yanagi.idempotency.StoreUnavailable):
            assert await once.arun(key, lambda: asyncio.sleep(0, "receipt")) == "receipt"
            break
    await wait_until(lambda: store.swap_counts[failed_writes[0]] == 2 if failed_writes else False)
    assert (yanagi.Idempotency("charge", store=store).run(key, pytest.fail), len(failed_writes)) == ("receipt", 6)


def test_renewals_resume_after_thread_start_fails(monkeypatch):
    store, failures, start_thread = DictStore(), [], threading.Thread.start
    once = yanagi.Idempotency("charge", store=store, lease="60ms")
    resume_renewal, renewed = threading.Event(), threading.Event()

    def start_thread_or_fail(thread):
        if len(failures) < 2:
            failures.append(thread)
            raise RuntimeError("can't start new thread")
        start_thread(thread)

    def block_first_renewal(*_):
        store.before_swap = lambda *_: renewed.set()
        resume_renewal.wait(60)

    def handle_order():
        monkeypatch.setattr(threading.Thread, "start", start_thread_or_fail)
        store.before_swap = block_first_renewal
        try:
            while len(failures) < 1:
                renewed.wait(0.01)
        finally:
            resume_renewal.set()
        return renewed.wait(60)

    assert once.run("k", handle_order) is True


def test_leases_are_renewed_if_gevent_patches_after_first_use(tmp_path):
    code = """
        import sys, time, yanagi
        store, swaps = yanagi.SQLiteStore(sys.argv[1]), []
        swap = store.swap
        store.swap = lambda *arguments: swaps.append(1) or swap(*arguments)
        once = yanagi.Idempotency("charge", store=store, lease="150ms")
        once.run("before", int)

        from gevent import monkey
        monkey.patch_all()

        def wait_for_renewals():
            swaps.clear()
            while len(swaps) < 3:
                time.sleep(0.01)
            return "renewed"

        print(once.run("after", wait_for_renewals))
    """
    command = [sys.executable, "-c", textwrap.dedent(code), tmp_path / "db"]
    assert subprocess.check_output(command, text=True, timeout=60) == "renewed\n"
