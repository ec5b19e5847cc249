"""Behaviour that decorators and `attempts()` blocks share, in sync and async code."""

import asyncio
import dataclasses

import pytest
from support import DECORATORS, DRIVERS, ScriptedOperation, capture_outcome, run_decorator, summarize_ending

import yanagi

pytestmark = pytest.mark.usefixtures("yanagi_clock")
each_driver = pytest.mark.parametrize("drive", DRIVERS)
each_decorator = pytest.mark.parametrize("drive", DECORATORS)


@each_driver
async def test_listed_error_is_retried_with_backoff(drive, yanagi_clock):
    policy = yanagi.Policy(retry={"jitter": "none"})
    assert await drive(policy, ScriptedOperation(OSError, OSError, "ok"), on=OSError) == "ok"
    assert yanagi_clock.sleeps == [0.2, 0.4]
    assert policy.stats().items() >= {"calls": 1, "attempts": 3, "retries": 2, "endings": {"success": 1}}.items()


@each_driver
async def test_last_error_is_raised_unchanged(drive):
    last = OSError("last")
    error = await capture_outcome(
        drive(yanagi.Policy(), ScriptedOperation(OSError, OSError, OSError, last), on=OSError)
    )
    assert error is last
    assert summarize_ending(error) == ("attempts", 4)
    assert error.__context__ is None
    assert error.__traceback__ is not None


@each_driver
async def test_unlisted_error_is_not_retried(drive):
    assert summarize_ending(
        await capture_outcome(drive(yanagi.Policy(), ScriptedOperation(KeyError), on=(OSError, EOFError)))
    ) == ("permanent", 1)


@each_driver
async def test_predicate_selects_retryable_errors(drive):
    operation = ScriptedOperation(OSError(11, "again"), OSError(2, "gone"))
    assert summarize_ending(await capture_outcome(drive(yanagi.Policy(), operation, on=lambda e: e.errno == 11))) == (
        "permanent",
        2,
    )


@each_driver
async def test_classifier_receives_results_and_returns_hints(drive, yanagi_clock):
    def classify(reply):
        return yanagi.Report("throttled", hint=reply["wait"]) if "wait" in reply else None

    assert await drive(yanagi.Policy(), ScriptedOperation({"wait": 3}, {}), classify=classify) == {}
    assert 3 <= yanagi_clock.sleeps[0] <= 3.75
    reply = await drive(yanagi.Policy(), ScriptedOperation({"wait": 300}), classify=classify)
    assert reply == {"wait": 300}
    assert (*summarize_ending(reply), yanagi.ending(reply).retry_after) == ("deadline", 1, 300)


@each_driver
async def test_ambiguous_failure_is_retried_only_if_idempotent(drive):
    for idempotent, expected in [(False, ("outcome_unknown", 1)), (True, ("attempts", 4))]:
        call = drive(yanagi.Policy(), ScriptedOperation(OSError), classify=lambda _: "ambiguous", idempotent=idempotent)
        assert summarize_ending(await capture_outcome(call)) == expected


@each_driver
async def test_call_that_opens_breaker_raises_its_own_error(drive):
    policy, operation = yanagi.Policy(name="stock", breaker={"consecutive_failures": 1}), ScriptedOperation(OSError)
    assert type(await capture_outcome(drive(policy, operation, on=OSError))) is OSError
    rejection = await capture_outcome(drive(policy, operation, on=OSError))
    assert (type(rejection), str(rejection), operation.calls) == (yanagi.CircuitOpen, "stock: the breaker is open", 1)
    assert 0.25 <= rejection.retry_after <= 0.5


@each_driver
async def test_backoff_does_not_exceed_deadline(drive, yanagi_clock):
    policy = yanagi.Policy(retry={"base": "1s", "jitter": "none"}, timeout={"total": "5s"})
    assert summarize_ending(await capture_outcome(drive(policy, ScriptedOperation(OSError), on=OSError))) == (
        "deadline",
        3,
    )
    assert yanagi_clock.now() == 3


@each_driver
@pytest.mark.parametrize("error_class", [KeyboardInterrupt, SystemExit, asyncio.CancelledError])
async def test_base_exception_bypasses_predicate(drive, error_class):
    policy, operation = yanagi.Policy(breaker={"consecutive_failures": 1}), ScriptedOperation(error_class)
    with pytest.raises(error_class):
        await drive(policy, operation, on=lambda _: True)
    assert (operation.calls, policy.state, policy.stats()["endings"]) == (1, "closed", {"cancelled": 1})


@each_driver
async def test_classifier_error_has_attempt_error_as_context(drive):
    policy = yanagi.Policy(concurrency={"max": 1})
    error = await capture_outcome(drive(policy, ScriptedOperation(OSError), classify=lambda error: error.status))
    assert (type(error), type(error.__context__), policy.stats()["in_progress"]) == (AttributeError, OSError, 0)
    assert "not an outcome" in str(
        await capture_outcome(drive(policy, ScriptedOperation(1), classify=lambda _: "retry"))
    )
    assert "not True" in str(await capture_outcome(drive(policy, ScriptedOperation(1), classify=lambda _: True)))


@each_driver
async def test_nested_calls_do_not_multiply_attempts(drive):
    for nested, expected in [(False, 4), (True, 16)]:
        operation = ScriptedOperation(OSError)
        inner = yanagi.Policy(breaker=False).protect(on=OSError)(operation)

        def translate_error(inner=inner):
            try:
                inner()
            except OSError:
                raise EOFError from None

        await capture_outcome(drive(yanagi.Policy(retry={"nested": nested}), translate_error, on=EOFError))
        assert operation.calls == expected


@pytest.mark.parametrize("failure", [503, {"status": 503}, type("Reply", (), {})()])
async def test_failed_result_is_spent(failure):
    operation = ScriptedOperation(failure)
    inner = yanagi.Policy().protect(classify=lambda _: "transient")(operation)
    assert await run_decorator(yanagi.Policy(), inner, classify=lambda _: "transient") is failure
    assert (operation.calls, summarize_ending(failure)) == (4, ("spent", 1))


async def test_unknown_outcome_is_not_retried_after_its_error_is_caught():
    charge = ScriptedOperation(OSError)
    inner = yanagi.Policy().protect(classify=lambda _: "ambiguous")(charge)

    def run_outer_attempt():
        try:
            return inner()
        except OSError:
            pass
        raise EOFError

    assert summarize_ending(await capture_outcome(run_decorator(yanagi.Policy(), run_outer_attempt, on=EOFError))) == (
        "outcome_unknown",
        1,
    )
    assert charge.calls == 1


@each_driver
async def test_previous_ending_of_reraised_error_is_ignored(drive):
    operation = ScriptedOperation(OSError("the same one"))
    for _ in range(2):
        await capture_outcome(drive(yanagi.Policy(), operation, on=OSError))
    assert operation.calls == 8


async def test_call_made_while_handling_spent_error_is_retried():
    try:
        await run_decorator(yanagi.Policy(), ScriptedOperation(OSError), on=OSError)
    except OSError:
        assert await run_decorator(yanagi.Policy(), ScriptedOperation(OSError, "ok"), on=OSError) == "ok"


async def test_ending_is_found_in_group_with_cyclic_cause():
    spent = await capture_outcome(run_decorator(yanagi.Policy(), ScriptedOperation(OSError), on=OSError))
    group = type("Group", (Exception,), {"exceptions": (KeyError(), spent)})()
    group.__cause__ = group
    assert yanagi.ending(group).spent
    assert yanagi.ending(KeyError()) is None


async def test_ending_is_attached_to_frozen_error():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        pass

    assert summarize_ending(
        await capture_outcome(run_decorator(yanagi.Policy(), ScriptedOperation(Frozen), on=Frozen))
    ) == ("attempts", 4)


@each_decorator
async def test_fallback_receives_error_result_or_rejection(drive):
    policy = yanagi.Policy()
    assert await drive(policy, ScriptedOperation(OSError), on=OSError, fallback=summarize_ending) == ("attempts", 4)
    assert await drive(policy, ScriptedOperation(503), classify=lambda _: "transient", fallback=str) == "503"
    policy.open()
    assert await drive(policy, ScriptedOperation(1), on=OSError, fallback=type) is yanagi.CircuitOpen


@each_decorator
async def test_nested_rejection_fails_without_retry(drive):
    opened, limited = yanagi.Policy(), yanagi.Policy(rate={"limit": 1, "per": "1h"})
    opened.open()
    await run_decorator(limited, ScriptedOperation(1), on=OSError)
    for inner, reason in [(opened, "spent"), (limited, "attempts")]:
        operation = inner.protect(on=OSError)(ScriptedOperation(1))
        assert await drive(yanagi.Policy(), operation, on=OSError, fallback=summarize_ending) == (reason, 1)


@each_decorator
async def test_fallback_is_not_called_for_permanent_error(drive):
    assert (
        type(await capture_outcome(drive(yanagi.Policy(), ScriptedOperation(KeyError), on=OSError, fallback=str)))
        is KeyError
    )


@each_driver
async def test_attempt_exposes_number_and_remaining_time(drive):
    observations = []

    def operation():
        observations.append((yanagi.current_attempt().number, yanagi.remaining()))
        raise OSError

    policy = yanagi.Policy(retry={"max_attempts": 2, "base": "1s", "jitter": "none"}, timeout={"attempt": "2s"})
    with yanagi.deadline("2.5s"):
        await capture_outcome(drive(policy, operation, on=OSError))
    assert observations == [(1, 2), (2, 1.5)]
    assert (yanagi.current_attempt(), yanagi.remaining()) == (None, None)


def test_expired_blocking_attempt_returns_result_or_has_unknown_outcome(yanagi_clock):
    def finish_at_timeout(result):
        yanagi_clock.advance(yanagi.remaining())
        return ScriptedOperation(result)()

    assert yanagi.Policy().protect(on=EOFError)(finish_at_timeout)("still returned") == "still returned"
    with pytest.raises(TimeoutError) as raised:
        yanagi.Policy().protect(on=EOFError)(finish_at_timeout)(TimeoutError)
    assert summarize_ending(raised.value) == ("outcome_unknown", 1)


def test_break_from_attempts_loop_releases_permit():
    policy = yanagi.Policy(concurrency={"max": 1})
    for attempt in policy.attempts(on=OSError):
        with attempt:
            raise OSError
        break
    assert (policy.stats()["in_progress"], policy.stats()["endings"]) == (0, {"cancelled": 1})
    with pytest.raises(RuntimeError, match="only once"), attempt:
        pass


def test_attempt_without_with_block_raises():
    with pytest.raises(RuntimeError, match="with attempt"):
        for _ in yanagi.Policy().attempts(on=OSError):
            pass
