import asyncio
import inspect
import os
import pickle
import subprocess
import sys
import threading

import pytest

import yanagi
from yanagi import Idempotency, MemoryStore, SQLiteStore
from yanagi.idempotency import Codec, Happened, InFlight, LeaseLost, OutcomeUnknown, ResultLost, current_run


@pytest.fixture
def once():
    return Idempotency("charge", store=MemoryStore(100))


def list_unknown_keys(once):
    return [record.key for record in once.unknown()]


async def test_protected_async_function_is_coroutine_function(once):
    runs = []

    @once.protect(key=lambda order: order["id"])
    async def charge_order(order):
        """Charges."""
        await asyncio.sleep(0)
        runs.append(current_run().key)
        return order["id"]

    first, second = await asyncio.gather(charge_order({"id": 7}), charge_order({"id": 7}), return_exceptions=True)
    assert (first, type(second), await charge_order({"id": 7}), runs) == (7, InFlight, 7, ["7"])
    assert inspect.iscoroutinefunction(charge_order) and charge_order.__doc__ == "Charges."
    assert current_run(None) is None
    with pytest.raises(LookupError):
        current_run()


async def test_release_on_never_matches_cancellation(once):
    call = asyncio.create_task(once.arun("k", asyncio.Event().wait, release_on=lambda error: True))
    await asyncio.sleep(0)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert list_unknown_keys(once) == ["k"]


async def test_begin_effect_raises_in_thread_of_cancelled_handler(once):
    cancelled, outcome = threading.Event(), asyncio.Queue()
    loop = asyncio.get_running_loop()

    def begin_effect_after_cancel():
        loop.call_soon_threadsafe(outcome.put_nowait, "started")
        cancelled.wait()
        try:
            current_run().begin_effect()
        except LeaseLost:
            loop.call_soon_threadsafe(outcome.put_nowait, "stopped")

    call = asyncio.create_task(once.arun("k", lambda: asyncio.to_thread(begin_effect_after_cancel), marks_effect=True))
    await outcome.get()
    call.cancel()
    await asyncio.wait([call])
    cancelled.set()
    assert await outcome.get() == "stopped"
    assert once.run("k", lambda: "free") == "free"


async def test_on_unknown_accepts_async_function(once):
    async def look_up_outcome(run):
        return Happened(run.payload)

    with pytest.raises(ZeroDivisionError):
        once.run("k", lambda: 1 / 0, payload=[1])
    assert await once.arun("k", pytest.fail, payload=[1], on_unknown=look_up_outcome) == [1]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), StopIteration()])
def test_handler_error_propagates_when_release_on_raises(once, error):
    def raise_error():
        raise error

    with pytest.raises(type(error)) as raised:
        once.run("k", raise_error, release_on=lambda error: 1 / 0)
    assert raised.value is error and list_unknown_keys(once) == ["k"]


def test_listed_error_with_unknown_outcome_does_not_release_key(once):
    @yanagi.Policy().protect(classify=lambda error: "ambiguous")
    def post_order():
        raise ConnectionError

    with pytest.raises(ConnectionError):
        once.run("k", post_order, release_on=ConnectionError)
    assert list_unknown_keys(once) == ["k"]


def test_outer_retry_after_effect_does_not_rerun_handler(once):
    charges = []

    @yanagi.Policy(retry={"base": "1ms"}).protect(on=Exception)
    @once.protect(key=lambda order: order, marks_effect=True)
    def charge_order(order):
        current_run().begin_effect()
        charges.append(order)
        raise ConnectionError

    with pytest.raises(OutcomeUnknown) as raised:
        charge_order("a")
    assert charges == ["a"]
    assert yanagi.ending(raised.value).reason == "outcome_unknown"


async def test_decorator_composes_with_policy_in_either_order(once):
    retry, runs = yanagi.Policy().protect(on=ConnectionError), []

    async def charge_order(order):
        runs.append(order)

    idempotency_outermost, policy_outermost = (
        once.protect(key=str)(retry(charge_order)),
        retry(once.protect(key=str)(charge_order)),
    )
    for function in (idempotency_outermost, policy_outermost):
        await function("a")
    assert runs == ["a"]


def test_invalid_arguments_raise_before_claim(once):
    with pytest.raises(TypeError, match="too many"):
        once.protect(key=lambda *_: "k")(lambda order: None)(1, 2)
    assert len(once.store) == 0


def test_generator_and_unawaited_handlers_raise_type_error(once):
    def generate_key(key):
        yield key

    async def fail_if_awaited():
        pytest.fail("the coroutine was awaited")

    with pytest.raises(TypeError, match="generator"):
        once.protect(key=str)(generate_key)
    with pytest.raises(TypeError, match="arun"):
        once.run("a", fail_if_awaited)
    assert len(once.store) == 0
    with pytest.raises(TypeError, match="awaitable"):
        once.run("b", lambda: fail_if_awaited())
    with pytest.raises(TypeError, match="generator"):
        once.run("c", lambda: generate_key(1))


def test_codec_error_completes_record_as_lost(once):
    double = once.protect(key=str, codec=Codec(lambda n: 1 / n, lambda n: round(1 / n)))(lambda n: n * 2)
    assert [double(2), double(2), double(0)] == [4, 4, 0]
    with pytest.raises(ResultLost, match="ZeroDivisionError"):
        double(0)


@Idempotency("uppercase", store=MemoryStore(1)).protect(key=str)
def convert_to_uppercase(text):
    return text.upper()


def test_functions_and_errors_pickle_and_messages_omit_key():
    assert pickle.loads(pickle.dumps(convert_to_uppercase)) is convert_to_uppercase
    error = pickle.loads(pickle.dumps(ResultLost("charge", "secret", "too big")))
    assert (error.scope, error.key) == ("charge", "secret")
    assert "too big" in str(error) and "secret" not in f"{error} {error!r}"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_lease_is_renewed_in_forked_child(tmp_path):
    once = Idempotency("charge", store=SQLiteStore(tmp_path / "db"), lease="30ms")
    once.run("parent", lambda: 1)
    if (child := os.fork()) == 0:
        status = 1
        try:
            swap, renewed = once.store.swap, threading.Event()
            once.store.swap = lambda key, expected, *rest: (expected and renewed.set(), swap(key, expected, *rest))[1]
            status = not once.run("child", lambda: renewed.wait(60))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert once.run("child", pytest.fail) is True


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda store: Idempotency("", store=store), "scope is empty"),
        (lambda store: Idempotency("a", store=None), "store must be"),
        (lambda store: Idempotency("a", store=store, ttl=5), "not a duration"),
        (lambda store: Idempotency("a", store=store, on_unknown="retry"), "on_unknown"),
        (lambda store: Idempotency("a", store=store, release_on=KeyboardInterrupt), "release_on"),
        (lambda store: Idempotency("a", store=store, relase_on=OSError), "unknown option 'relase_on'"),
        (lambda store: Idempotency("a", store=store).protect(key="id"), "key must be a function"),
        (lambda store: Idempotency("a", store=store).run("k", "charged"), "must be a function"),
        (lambda store: SQLiteStore(":memory:"), "must name a file"),
    ],
)
def test_invalid_option_error_names_parameter(construct, message):
    with pytest.raises((TypeError, ValueError), match=message):
        construct(MemoryStore(1))


def test_process_exits_cleanly_with_daemon_threads_in_user_code():
    program = """
import threading, time, yanagi, yanagi.recovery
ready = threading.Barrier(4)

def sleep_forever(*_):
    ready.wait()
    while True:
        time.sleep(0.0001)

class SlowObject:
    model_dump = __deepcopy__ = sleep_forever

    def __del__(self, sleep=time.sleep):
        sleep(0.1)

once = yanagi.Idempotency("op", store=yanagi.MemoryStore(9))
for target in [
    lambda: once.run("a", SlowObject),
    lambda: once.run("b", int, payload=SlowObject()),
    lambda: yanagi.recovery.reconcile(map(sleep_forever, "a"), [], before=None),
]:
    threading.Thread(target=target, daemon=True).start()
ready.wait()
time.finalized_at_exit = threading.finalized_at_exit = yanagi.finalized_at_exit = SlowObject()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_repeated_swap_conflicts_raise_store_unavailable():
    class ConflictingStore(yanagi.stores.Store):
        """Returns an expired record when none is expected, and none when that record is expected."""

        unfinished, written = None, None

        def swap(self, _key, expected, new, _expires):
            if self.now() == 0:
                self.written = new
                return expected
            return None if expected else self.written

    store = ConflictingStore()
    once = yanagi.Idempotency("charge", store=store)
    store.now = lambda: 0
    once.run("k", int)
    store.now = lambda: 1 << 50
    with pytest.raises(yanagi.idempotency.StoreUnavailable, match="failed 100 consecutive times"):
        once.run("k", pytest.fail)


def test_process_exits_cleanly_with_daemon_threads_in_clocks_and_finalizers():
    program = """
import threading, time, uuid, yanagi
ready = threading.Barrier(5)

def sleep_forever(*_):
    ready.wait()
    while True:
        time.sleep(0.0001)

class SlowClock:
    now = sleep_forever

class SlowKey(uuid.UUID):
    __str__ = sleep_forever

class SlowFinalizer:
    __del__ = sleep_forever

    def __deepcopy__(self, _):
        return self

class FinalizedAtExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.1)

def store_result(then):
    store = yanagi.MemoryStore(1, keep_at_least="0s")
    store.claim("op", "a").complete(SlowFinalizer())
    then(store)

for target in [
    lambda: yanagi.MemoryStore(1, clock=SlowClock()).claim("op", "a"),
    lambda: yanagi.MemoryStore(1).claim("op", SlowKey(int=1)),
    lambda: store_result(lambda store: store.claim("op", "evicts a")),
    lambda: store_result(lambda store: None),
]:
    threading.Thread(target=target, daemon=True).start()
ready.wait()
time.finalized = threading.finalized = yanagi.finalized = FinalizedAtExit()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
