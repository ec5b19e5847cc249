"""Protected functions and their errors support introspection, binding, pickling and garbage collection."""

import asyncio
import contextlib
import functools
import gc
import inspect
import json
import pickle
import signal
import threading
import typing
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from support import ScriptedOperation, capture_outcome, run_decorator

import yanagi

policy = yanagi.Policy()
retry_os_error = policy.protect(on=OSError)


@retry_os_error
def add(first: int, other: "int" = 2) -> int:
    """Adds."""
    return first + other


@retry_os_error
async def async_add(first: int, other: "int" = 2) -> int:
    """Adds."""
    return first + other


class Shop:
    @retry_os_error
    def bind_item(self, item):
        return self, item

    @retry_os_error
    @classmethod
    def get_class_outer_decorator(cls):
        return cls

    @classmethod
    @retry_os_error
    def get_class_inner_decorator(cls):
        return cls

    @retry_os_error
    @staticmethod
    def return_item(item):
        return item


@pytest.mark.parametrize("function", [add, async_add])
def test_wrapper_preserves_function_metadata(function):
    assert (function.__doc__, function.__module__) == ("Adds.", __name__)
    assert str(inspect.signature(function)) == "(first: int, other: 'int' = 2) -> int"
    assert typing.get_type_hints(function)["other"] is int
    assert inspect.iscoroutinefunction(function) == (function is async_add)
    assert pickle.loads(pickle.dumps(function)) is function


async def test_wrapper_forwards_arguments_and_binds_methods():
    shop = Shop()
    assert (add(1, other=5), await asyncio.create_task(async_add(1, other=5))) == (6, 6)
    assert (shop.bind_item(1), Shop.bind_item(shop, 1)) == ((shop, 1), (shop, 1))
    assert (shop.get_class_outer_decorator(), shop.get_class_inner_decorator(), shop.return_item(3)) == (Shop, Shop, 3)


def test_wrapper_is_function_and_binds_as_method():
    assert inspect.isfunction(Shop.bind_item)
    assert type("Number", (int,), {"add": add})(5).add(1) == 6


async def test_other_async_callables_are_awaited(yanagi_clock):
    class Callable:
        async def __call__(self):
            return flaky()

    for function in (Callable(), functools.partial(Callable()), mock.AsyncMock(side_effect=[OSError, (1,)])):
        flaky = ScriptedOperation(OSError, (1,))
        assert await retry_os_error(function)() == (1,)
    assert retry_os_error(mock.MagicMock(side_effect=[OSError, 1]))() == 1


def test_unexpected_awaitables_raise_type_error(recwarn):
    with pytest.raises(TypeError, match="returned an awaitable"):
        retry_os_error(lambda: async_add(1))()
    with pytest.raises(TypeError, match="`on` must be a plain function"):
        policy.protect(on=async_add)(ScriptedOperation(OSError))()
    with pytest.raises(TypeError, match="`on` must be a plain function"):
        policy.protect(on=lambda error: async_add(1))(ScriptedOperation(OSError))()
    assert not recwarn


async def test_errors_keep_their_ending_when_pickled(yanagi_clock):
    failing_policy = yanagi.Policy(breaker={"consecutive_failures": 4})
    for kind in (OSError, yanagi.CircuitOpen):
        error = await capture_outcome(run_decorator(failing_policy, ScriptedOperation(OSError), on=OSError))
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), yanagi.ending(copy)) == (kind, str(error), yanagi.ending(error))


async def test_attached_ending_is_plain_data(yanagi_clock):
    error = await capture_outcome(run_decorator(yanagi.Policy(), ScriptedOperation(OSError), on=OSError))
    assert json.dumps(vars(error))
    assert b"yanagi\x94" not in pickle.dumps(error)


def test_reference_cycle_through_policy_is_garbage_collected():
    class Owner:
        def __init__(self):
            self.policy = yanagi.Policy(clock=self, endpoints=[self])
            self.policy.listen(self.ignore_argument)
            self.policy.for_origin("http://stock.test")
            self.call = self.policy.protect(on=self.ignore_argument, fallback=self.ignore_argument)(self.now)

        def ignore_argument(self, _):
            pass

        def now(self):
            return 0

    owner = Owner()
    owner.call()
    owner_reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert owner_reference() is None


def test_threads_run_attempts_concurrently():
    barrier = threading.Barrier(20, timeout=60)
    with ThreadPoolExecutor(20) as pool:
        assert sorted(pool.map(retry_os_error(lambda _: barrier.wait()), range(20))) == list(range(20))


@pytest.mark.parametrize("wait_cause", ["backoff", "queue"])
def test_sigint_interrupts_wait(wait_cause):
    slow_policy = yanagi.Policy(retry={"base": "1h", "cap": "1h"}, timeout=False, concurrency={"max": 1})
    if wait_cause == "queue":
        holder = yanagi.Call(slow_policy)
        holder.start()
    interrupt = threading.Timer(0.05, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    slow_policy.listen(lambda event: event.cause == wait_cause and interrupt.start())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            slow_policy.protect(on=OSError)(ScriptedOperation(OSError))()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (slow_policy.stats()["endings"], slow_policy.stats()["queued"]) == ({"cancelled": 1}, 0)


def collect_arguments(first, /, type, partial=3, *function, BaseException, result=6, **config):
    """Uses every kind of parameter, with names that the wrapper also needs."""
    return first, type, partial, function, BaseException, result, config


async def collect_keyword_arguments(*, first, second=2):
    return first, second


@pytest.mark.parametrize("function", [collect_arguments, collect_keyword_arguments, lambda: None, lambda only, /: None])
def test_code_object_has_wrapped_signature(function):
    assert inspect.signature(retry_os_error(function), follow_wrapped=False) == inspect.signature(function)


async def test_every_attempt_receives_all_arguments():
    protect_with_retry = yanagi.Policy(retry={"base": "0s"}).protect(on=OSError)
    for decorate in (retry_os_error, protect_with_retry):
        with yanagi.testing.inject_faults(times=1) if decorate is protect_with_retry else contextlib.nullcontext():
            function = decorate(collect_arguments)
            assert function(1, 2, 0, 4, BaseException=5, first=7) == (1, 2, 0, (4,), 5, 6, {"first": 7})
            assert function(1, type=2, BaseException=5) == (1, 2, 3, (), 5, 6, {})
            assert await decorate(collect_keyword_arguments)(first=1) == (1, 2)


def test_invalid_arguments_do_not_start_a_call():
    unused_policy = yanagi.Policy()
    with pytest.raises(TypeError, match=r"collect_keyword_arguments\(\) missing"):
        unused_policy.protect(on=TypeError)(collect_keyword_arguments)()
    assert unused_policy.stats()["calls"] == 0
