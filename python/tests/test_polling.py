"""`poll_until` and `apoll_until`, including the scenarios of tests/conformance/polling."""

import asyncio
import contextlib
import json
from pathlib import Path

import pytest
from support import ScriptedOperation, capture_outcome, summarize_ending

import yanagi

SCENARIOS = json.loads((Path(__file__).parents[2] / "tests/conformance/polling/scenarios.json").read_text())


async def poll_blocking(policy, operation, predicate, **options):
    return policy.poll_until(operation, predicate, **options)


async def poll_async(policy, operation, predicate, **options):
    async def run_operation():
        return operation()

    return await policy.apoll_until(run_operation, predicate, **options)


with_each_driver = pytest.mark.parametrize("poll", [poll_blocking, poll_async])


@pytest.mark.parametrize("blocking", [True, False], ids=["blocking", "asyncio"])
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
async def test_scenario_has_expected_polls_and_result(scenario, blocking, yanagi_clock):
    policy, starts, latency = yanagi.Policy(scenario.get("policy", {})), [], scenario.get("latency", 0) / 1000
    errors = {"transient": ConnectionError, "permanent": ValueError}
    get_result = ScriptedOperation(*(errors.get(result, result) for result in scenario["attempts"]))

    def read_status():
        starts.append(round(yanagi_clock.now() * 1000))
        yanagi_clock.sleep(min(latency, yanagi.remaining()))
        if yanagi.remaining() == 0:
            raise TimeoutError
        return get_result()

    async def aread_status():
        starts.append(round(yanagi_clock.now() * 1000))
        await yanagi_clock.asleep(latency)
        return get_result()

    options = {"interval": f"{scenario['interval']}ms", "timeout": f"{scenario['timeout']}ms", "on": ConnectionError}
    with yanagi.deadline(f"{scenario['deadline']}ms") if "deadline" in scenario else contextlib.nullcontext():
        try:
            if blocking:
                result = policy.poll_until(read_status, "done".__eq__, **options)
            else:
                result = await policy.apoll_until(aread_status, "done".__eq__, **options)
        except Exception as error:
            result = "timeout" if "polling timed out" in str(error) else yanagi.ending(error).reason
    assert {"starts": starts, "result": result} == scenario["expected"]


@with_each_driver
async def test_polls_are_idempotent_and_need_no_classifier(poll, yanagi_clock):
    operation = ScriptedOperation(0, ConnectionResetError, 0, 7)
    assert await poll(yanagi.Policy(), operation, bool, timeout="1m") == 7


@with_each_driver
async def test_timeout_error_is_descriptive_and_not_retried_by_outer_call(poll, yanagi_clock):
    operation, jobs = ScriptedOperation(0), yanagi.Policy(name="jobs")
    error = await capture_outcome(
        yanagi.Policy().arun(lambda: poll(jobs, operation, bool, timeout="3s"), idempotent=True)
    )
    assert type(error) is TimeoutError
    assert str(error) == "jobs: polling timed out after 2.9s; predicate was true for 0 of 4 polls"
    assert (summarize_ending(error), operation.calls) == (("spent", 1), 4)


@with_each_driver
async def test_timeout_during_failing_poll_keeps_its_error_as_cause(poll, yanagi_clock):
    policy = yanagi.Policy(retry={"base": "5s", "cap": "5s", "jitter": "none"})
    error = await capture_outcome(poll(policy, ScriptedOperation(0, ConnectionResetError), bool, timeout="3s"))
    assert (type(error), type(error.__cause__)) == (TimeoutError, ConnectionResetError)


@with_each_driver
async def test_fallback_lets_polling_outlast_an_outage(poll, yanagi_clock):
    operation = ScriptedOperation(*[ConnectionRefusedError] * 10, 7)
    assert await poll(yanagi.Policy(), operation, bool, timeout=None, fallback=lambda cause: None) == 7


@with_each_driver
async def test_predicate_runs_outside_the_call(poll, yanagi_clock):
    policy, operation = yanagi.Policy(concurrency={"max": 1}), ScriptedOperation(0)

    def fail(_result):
        raise ConnectionError(policy.stats()["in_progress"], yanagi.remaining())

    error = await capture_outcome(poll(policy, operation, fail, timeout="1m"))
    assert (error.args, operation.calls, policy.stats()["endings"]) == ((0, None), 1, {"success": 1})


async def test_cancellation_stops_polling_on_the_system_clock():
    has_polled = asyncio.Event()
    task = asyncio.create_task(poll_async(yanagi.Policy(), has_polled.set, bool, interval="1h", timeout="2h"))
    await has_polled.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@with_each_driver
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 5}, "timeout: 5 is not a duration"),
        ({"timeout": "1s", "interval": "0s"}, "interval: expected at least 1ms"),
        ({"timeout": "1s", "intervall": "1s"}, "unknown option 'intervall'"),
        ({}, "timeout"),
        ({"timeout": "1s", "predicate": poll_async}, "`predicate` must be a plain function"),
    ],
)
async def test_invalid_option_is_named_before_the_first_poll(poll, options, message):
    operation = ScriptedOperation(1)
    with pytest.raises((TypeError, ValueError), match=message):
        await poll(yanagi.Policy(), operation, **{"predicate": bool, **options})
    assert operation.calls == 0
