"""`run` and `arun`, and the options that every form of a protected call shares."""

import asyncio
import functools
import json
import socket
from datetime import timedelta
from unittest import mock

import httpx
import pytest
from support import (
    DECORATORS,
    DRIVERS,
    ScriptedOperation,
    capture_outcome,
    run_direct_call,
    start_timer_queue,
    summarize_ending,
    wait_forever,
)

import yanagi
from yanagi._core import FirstAttempt
from yanagi._runtime.scopes import get_scope


async def async_function(*_args):
    return None


def generator_function(*_args):
    yield


@pytest.mark.parametrize("run", DRIVERS)
async def test_idempotent_call_retries_known_errors_without_on(run, yanagi_clock):
    policy = yanagi.Policy()
    assert await run(policy, ScriptedOperation(ConnectionResetError, socket.timeout, 7), idempotent=True) == 7
    for unknown_error in (ValueError, FileNotFoundError):
        error = await capture_outcome(run(policy, ScriptedOperation(unknown_error), idempotent=True))
        assert summarize_ending(error) == ("permanent", 1)


@pytest.mark.parametrize("run", DRIVERS)
async def test_builtin_classifier_repeats_write_only_if_it_was_not_sent(run):
    await start_timer_queue()
    policy, operation = (
        yanagi.Policy(retry={"base": "0s"}),
        ScriptedOperation(ConnectionRefusedError, ConnectionResetError),
    )
    error = await capture_outcome(run(policy, operation, classify=yanagi.classify_error))
    assert summarize_ending(error) == ("outcome_unknown", 2)
    with pytest.raises(TypeError, match=r"idempotent=True.*classify=yanagi\.classify_error"):
        await run(policy, operation)


@pytest.mark.parametrize("run", DECORATORS)
async def test_idempotent_call_retries_returned_error_response(run):
    await start_timer_queue()
    operation = ScriptedOperation(httpx.Response(200), httpx.Response(503), httpx.Response(404))
    assert (await run(yanagi.Policy(), operation, idempotent=True)).status_code == 200
    assert (await run(yanagi.Policy(retry={"base": "0s"}), operation, idempotent=True)).status_code == 404


@pytest.mark.parametrize("run", DECORATORS)
async def test_error_in_builtin_classifier_ends_the_call(run):
    await start_timer_queue()
    policy, response = yanagi.Policy(), httpx.Response(503)
    del response.headers
    assert type(await capture_outcome(run(policy, lambda: response, idempotent=True))) is AttributeError
    assert (yanagi.current_attempt(), sum(policy.stats()["endings"].values())) == (None, 1)


def test_builtin_classifier_and_timeout_keep_the_fast_path():
    assert type(yanagi.Policy().protect(idempotent=True, timeout="1s")(get_scope)()) is FirstAttempt


@pytest.mark.parametrize(
    ("on", "run_count"),
    [(OSError, 1), (Exception, 1), (lambda error: True, 1), (TimeoutError, 4), ((OSError, TimeoutError), 4)],
)
async def test_attempt_timeout_repeats_write_only_if_timeout_error_is_listed(on, run_count):
    policy = yanagi.Policy(timeout={"attempt": "1ms"}, retry={"base": "0s"}, breaker=False)
    error = await capture_outcome(policy.protect(on=on)(wait_forever)())
    assert (yanagi.ending(error).attempts, yanagi.ending(error).unknown) == (run_count, run_count == 1)


class ReadTimeout(OSError):
    pass


@pytest.mark.parametrize(
    ("on", "error", "run_count"),
    [
        (OSError, ReadTimeout, 1),
        (ConnectionError, ConnectionError, 1),
        (ReadTimeout, ReadTimeout, 2),
        (OSError, ConnectionRefusedError, 2),
    ],
)
def test_blocking_error_at_attempt_timeout_follows_the_same_rule(on, error, run_count, yanagi_clock):
    def exceed_timeout():
        yanagi_clock.sleep(yanagi.remaining())
        raise error

    with pytest.raises(error) as caught:
        yanagi.Policy(retry={"max_attempts": 2}).protect(on=on)(exceed_timeout)()
    assert yanagi.ending(caught.value).attempts == run_count


@pytest.mark.parametrize(("later_call_count", "run_count"), [(0, 4), (1, 16)])
def test_error_raised_for_failed_result_is_spent(later_call_count, run_count, yanagi_clock):
    operation = ScriptedOperation("unavailable")
    read_status = yanagi.Policy(breaker=False).protect(classify=lambda status: "transient")(operation)

    def raise_for_status():
        read_status()
        for _ in range(later_call_count):
            yanagi.Policy().protect(on=())(int)()
        raise LookupError

    with pytest.raises(LookupError):
        yanagi.Policy(breaker=False).protect(on=LookupError)(raise_for_status)()
    assert operation.calls == run_count


@pytest.mark.parametrize("run", DRIVERS)
async def test_timeout_shortens_call_and_cannot_extend_it(run):
    await start_timer_queue()
    policy = yanagi.Policy(timeout={"attempt": "1h", "total": "1h"})
    assert 60 < await run(policy, yanagi.remaining, on=(), timeout=timedelta(minutes=5)) <= 300
    assert 300 < await run(policy, yanagi.remaining, on=(), timeout="2h") <= 3600
    with yanagi.deadline("1m"):
        assert await run(policy, yanagi.remaining, on=(), timeout="5m") <= 60


async def test_timeout_covers_retries_and_does_not_open_breaker(yanagi_clock):
    policy = yanagi.Policy(breaker={"consecutive_failures": 1})
    error = await capture_outcome(policy.arun(lambda: yanagi_clock.asleep(60), idempotent=True, timeout="50ms"))
    assert (type(error), summarize_ending(error)) == (TimeoutError, ("deadline", 1))
    assert (yanagi_clock.now(), policy.state) == (0.05, "closed")


@pytest.mark.parametrize("is_open", [False, True])
async def test_fallback_receives_arguments_of_the_call(is_open):
    await start_timer_queue()
    policy = yanagi.Policy(retry=False)
    if is_open:
        policy.open()

    async def read_cache(cause, shop, sku, region):
        return sku, region

    class Shop:
        @policy.protect(on=OSError, fallback=lambda cause, shop, sku, *, region: (shop, sku, region))
        def read_price(self, sku, *, region="eu"):
            raise OSError

        @policy.protect(on=OSError, fallback=read_cache)
        async def aread_price(self, sku, region="eu"):
            raise OSError

    shop = Shop()
    assert shop.read_price("tea") == (shop, "tea", "eu")
    assert await asyncio.gather(shop.aread_price("a"), shop.aread_price(sku="b", region="us")) == [
        ("a", "eu"),
        ("b", "us"),
    ]


@pytest.mark.parametrize(
    ("fallback", "expected"),
    [
        (lambda cause, *args, **kwargs: args, ("tea",)),
        (lambda cause, sku="none": sku, "tea"),
        (lambda cause, default=0: default, 0),
        (lambda *causes: len(causes), 1),
        (functools.partial(json.dumps, default=bool), "true"),
        (bool, True),
    ],
)
def test_fallback_receives_arguments_only_if_it_declares_them(fallback, expected):
    def read_price(sku):
        raise OSError

    assert yanagi.Policy(retry=False).protect(on=OSError, fallback=fallback)(read_price)("tea") == expected


def test_mock_fallback_receives_only_the_cause():
    fallback, error = mock.Mock(), OSError()
    yanagi.Policy(retry=False).protect(on=OSError, fallback=fallback)(lambda sku: ScriptedOperation(error)())("tea")
    fallback.assert_called_once_with(error)


def test_fallback_of_partial_receives_only_arguments_of_the_call():
    policy = yanagi.Policy()
    policy.open()
    assert policy.protect(on=(), fallback=lambda cause, *args: args)(functools.partial(max, 1))(2) == (2,)


async def test_arun_accepts_any_function_that_returns_an_awaitable():
    assert await yanagi.Policy().arun(lambda: asyncio.ensure_future(asyncio.sleep(0, 7)), on=()) == 7


async def test_arun_does_not_retry_blocking_function():
    operation = ScriptedOperation(7)
    with pytest.raises(TypeError, match=r"did not return an awaitable; use run\(\)"):
        await yanagi.Policy().arun(operation, on=Exception, fallback=str)
    assert operation.calls == 1


async def test_arun_rejects_coroutine_object(recwarn):
    with pytest.raises(TypeError, match="expected a function, not a coroutine"):
        await yanagi.Policy().arun(async_function(), on=())
    assert not recwarn


@pytest.mark.parametrize("run", DRIVERS)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": OSError, "idempotant": True}, "'idempotant'"),
        ({"on": OSError, "timeout": 2}, "timeout: 2 is not a duration"),
        ({"on": OSError, "timeout": {"attempt": "1s"}}, "timeout: .* is not a duration"),
        ({"on": OSError, "read_only": "no"}, "read_only='no'"),
        ({"on": async_function}, "`on` must be a plain function"),
        ({"on": generator_function}, "`on` must be a plain function"),
        ({"classify": async_function}, "`classify` must be a plain function"),
        ({"classify": OSError}, "classify: .* pass it as `on`"),
    ],
)
async def test_invalid_option_is_named_before_the_function_runs(run, options, message):
    operation = ScriptedOperation(7)
    with pytest.raises(TypeError, match=message):
        await run(yanagi.Policy(), operation, **options)
    assert operation.calls == 0


async def test_misspelt_option_has_a_suggestion():
    with pytest.raises(TypeError, match="unknown option 'idempotant'; did you mean 'idempotent'"):
        await run_direct_call(yanagi.Policy(), int, idempotant=True)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda policy: policy.listen(async_function), "`listener` must be a plain function"),
        (lambda policy: policy.listen(generator_function), "`listener` must be a plain function"),
        (lambda policy: yanagi.listen(functools.partial(async_function)), "`listener` must be a plain function"),
        (lambda policy: yanagi.Call(policy, on_wake=async_function), "`on_wake` must be a plain function"),
        (lambda policy: policy.probing(None), "check: expected a function"),
        (lambda policy: policy.run(async_function, on=()), r"is async; use arun\(\)"),
        (lambda policy: policy.run(generator_function, on=()), "is a generator"),
        (lambda policy: policy.run(int, on=(), fallback=lambda cause, sku: 0), r"fallback: .* with \(cause\)"),
        (lambda policy: policy.protect(on=(), fallback=async_function)(int), "fallback: .* is async"),
        (lambda policy: policy.protect(on=(), fallback=lambda: 0)(int), r"fallback: .* with \(cause\)"),
        (
            lambda policy: policy.protect(on=(), fallback=lambda cause, sku: 0)(lambda sku, region=1: 0),
            r"fallback: .* with \(cause, sku, region\)",
        ),
    ],
)
def test_unusable_function_is_rejected_when_it_is_passed(create, message):
    with pytest.raises(TypeError, match=message):
        create(yanagi.Policy(endpoints=["primary"]))


def test_listener_that_returns_coroutine_is_reported(monkeypatch):
    policy, messages = yanagi.Policy(), []
    monkeypatch.setattr("sys.unraisablehook", lambda unraisable: messages.append(str(unraisable.exc_value)))
    policy.listen(lambda event: async_function())
    assert policy.run(int, on=()) == 0
    assert [message.endswith("callbacks are not awaited") for message in messages] == [True, True]
