"""The breaker under concurrent calls."""

import asyncio

import pytest
from support import ScriptedOperation, capture_outcome, run_decorator, wait_forever

import yanagi


@pytest.fixture
async def policy(yanagi_clock):
    """A policy whose breaker is half-open."""
    policy = yanagi.Policy(retry=False, breaker={"consecutive_failures": 1})
    await capture_outcome(run_decorator(policy, ScriptedOperation(OSError), on=OSError))
    assert policy.state == "open"
    yanagi_clock.advance(1)
    return policy


@pytest.mark.parametrize("probe_behavior", ["hangs", "is cancelled", "raises an unlisted error"])
async def test_inconclusive_probe_allows_another_probe(policy, yanagi_clock, probe_behavior):
    async def run_probe():
        await (wait_forever() if probe_behavior != "raises an unlisted error" else ScriptedOperation(KeyError)())

    task = asyncio.create_task(capture_outcome(policy.protect(on=OSError)(run_probe)()))
    await asyncio.sleep(0)
    if probe_behavior == "is cancelled":
        task.cancel()
    await yanagi_clock.asleep(2 if probe_behavior == "hangs" else 0)
    assert await run_decorator(policy, ScriptedOperation("ok"), on=OSError) == "ok"
    assert policy.state == "closed"
    task.cancel()


async def test_half_open_breaker_rejects_concurrent_calls(policy, yanagi_clock):
    call = policy.protect(on=OSError)(yanagi_clock.asleep)
    results = await asyncio.gather(*(capture_outcome(call(0.1)) for _ in range(50)))
    assert [type(result) for result in results] == [type(None)] + [yanagi.CircuitOpen] * 49


async def test_success_admitted_before_opening_does_not_close_breaker(yanagi_clock):
    policy, changes = yanagi.Policy(retry=False, breaker={"consecutive_failures": 1}), []
    policy.listen(lambda event: event.kind == "breaker" and changes.append((event.previous, event.state)))
    slow = asyncio.create_task(policy.protect(on=OSError)(yanagi_clock.asleep)(0.1))
    await asyncio.sleep(0)
    await capture_outcome(run_decorator(policy, ScriptedOperation(OSError), on=OSError))
    await slow
    assert (policy.state, changes) == ("open", [("closed", "open")])


async def test_breaker_stays_open_until_reset(yanagi_clock):
    policy = yanagi.Policy()
    policy.open()
    yanagi_clock.advance(3600)
    assert (await capture_outcome(run_decorator(policy, ScriptedOperation(1), on=OSError))).retry_after > 0
    policy.reset()
    assert await run_decorator(policy, ScriptedOperation(1), on=OSError) == 1


async def test_clock_moving_backwards_does_not_change_open_duration():
    clock = type("Clock", (), {"now": lambda self: self.time, "time": 1.0})()
    policy = yanagi.Policy(retry=False, breaker={"consecutive_failures": 1, "jitter": False}, clock=clock)
    await capture_outcome(run_decorator(policy, ScriptedOperation(OSError), on=OSError))
    waits = []
    for clock.time in (0.9, 1.001):
        waits.append((await capture_outcome(run_decorator(policy, ScriptedOperation(1), on=OSError))).retry_after)
    clock.time = 3601
    assert (waits, policy.state) == ([0.5, 0.499], "half_open")
