"""`yanagi.testing`, on a policy that was created at import time."""

import asyncio

import httpx
import pytest
from support import DRIVERS, ScriptedOperation, capture_outcome, run_decorator, summarize_ending, wait_forever

import yanagi
from yanagi import testing

SLOW_POLICY = yanagi.Policy(name="slow", retry={"base": "1h"}, timeout=False)


async def test_virtual_clock_is_deterministic():
    runs = []
    for _ in range(2):
        with testing.virtual_clock() as clock:
            await capture_outcome(run_decorator(SLOW_POLICY, ScriptedOperation(OSError), on=OSError))
            runs.append((clock.sleeps, SLOW_POLICY.stats()["calls"]))
    assert runs[0] == runs[1]
    assert (len(runs[0][0]), runs[0][1], SLOW_POLICY.stats()["calls"]) == (3, 1, 0)


async def test_concurrent_sleeps_overlap(yanagi_clock):
    await asyncio.gather(*map(yanagi_clock.asleep, [3, 1, 2]))
    assert yanagi_clock.now() == 3


async def test_timeout_does_not_advance_clock_during_real_io(yanagi_clock):
    policy = yanagi.Policy()
    assert await policy.protect(on=OSError)(asyncio.sleep)(0.02, "done") == "done"
    with yanagi.deadline("10ms"):
        assert type(await capture_outcome(policy.protect(on=OSError)(wait_forever)())) is TimeoutError
    assert yanagi_clock.now() == 0.01


@pytest.mark.parametrize("drive", DRIVERS)
async def test_no_wait_skips_sleeps_and_follows_real_time(drive, yanagi_no_wait):
    start = yanagi_no_wait.now()
    await asyncio.sleep(0.01)
    assert yanagi_no_wait.now() > start
    assert await drive(SLOW_POLICY, ScriptedOperation(OSError, "ok"), on=OSError) == "ok"
    assert yanagi_no_wait.now() - start >= 1800


def test_reset_applies_to_policies_and_components():
    breaker = yanagi.Breaker()
    for component in (SLOW_POLICY, breaker, SLOW_POLICY.for_origin("http://stock.test")):
        component.open()
    testing.reset()
    assert (SLOW_POLICY.state, breaker.state) == ("closed", "closed")


@pytest.mark.parametrize("drive", DRIVERS)
async def test_injected_faults_replace_attempts(drive, yanagi_clock):
    operation = ScriptedOperation("ok")
    with testing.inject_faults(times=2, policy=SLOW_POLICY) as fault:
        assert (await drive(yanagi.Policy(), operation, on=OSError), fault.count) == ("ok", 0)
        assert (await drive(SLOW_POLICY, operation, on=OSError), fault.count, operation.calls) == ("ok", 2, 2)
    with testing.inject_faults(EOFError):
        assert summarize_ending(await capture_outcome(drive(SLOW_POLICY, operation, on=EOFError))) == ("attempts", 4)


async def test_faults_are_seeded(yanagi_clock):
    async def sample_failures(seed):
        with testing.inject_faults(rate=0.3, seed=seed):
            return [
                await capture_outcome(run_decorator(SLOW_POLICY, ScriptedOperation(None), on=())) is not None
                for _ in range(200)
            ]

    assert await sample_failures(1) == await sample_failures(1) != await sample_failures(2)
    assert 40 < sum(await sample_failures(1)) < 80


def test_faults_apply_to_http_clients(yanagi_clock):
    transport = yanagi.httpx.Transport(SLOW_POLICY, httpx.MockTransport(lambda request: httpx.Response(200, text="ok")))
    with testing.inject_faults(times=2, policy="slow"), httpx.Client(transport=transport) as client:
        response = client.post("http://stock.test")
    assert (response.text, summarize_ending(response)) == ("ok", ("success", 3))
