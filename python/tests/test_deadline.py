import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from support import ScriptedOperation

import yanagi

pytestmark = pytest.mark.usefixtures("yanagi_clock")


def test_inner_deadline_cannot_extend_outer_deadline(yanagi_clock):
    with yanagi.deadline("2s"):
        yanagi_clock.advance(0.5)
        with yanagi.deadline(timedelta(hours=1)):
            assert yanagi.remaining() == 1.5
        with yanagi.deadline("100ms"):
            assert yanagi.remaining() == 0.1
        with yanagi.detached():
            assert yanagi.remaining() is None
        assert yanagi.remaining() == 1.5
    assert yanagi.remaining() is None


@pytest.mark.parametrize("duration", ["0s", timedelta(seconds=-5)])
def test_expired_deadline_rejects_call(duration):
    operation = ScriptedOperation(1)
    with yanagi.deadline(duration), pytest.raises(yanagi.DeadlineExceeded):
        yanagi.Policy().protect(on=OSError)(operation)()
    assert operation.calls == 0


async def test_task_loses_deadline_when_scope_closes():
    resume, observations = asyncio.Event(), []

    async def run_in_background():
        observations.append(yanagi.remaining())
        await resume.wait()
        observations.append(yanagi.remaining())

    with yanagi.deadline("5s"):
        with yanagi.deadline("1s"):
            task = asyncio.create_task(run_in_background())
            await asyncio.sleep(0)
        resume.set()
        await task
    assert observations == [1, 5]


async def test_task_started_in_detached_block_has_no_deadline():
    async def run_in_background():
        return yanagi.remaining()

    with yanagi.deadline("5s"):
        with yanagi.detached():
            task = asyncio.create_task(run_in_background())
        assert await task is None


def test_thread_with_copied_context_inherits_attempt_deadline():
    @yanagi.Policy().protect(on=OSError)
    def call():
        with ThreadPoolExecutor() as pool:
            return pool.submit(contextvars.copy_context().run, yanagi.remaining).result()

    assert call() == 10


def test_deadline_applies_to_policy_with_different_clock():
    own_clock = yanagi.testing.VirtualClock()
    own_clock.advance(1000)
    with yanagi.deadline("3s"):
        assert yanagi.Policy(clock=own_clock).protect(on=OSError)(yanagi.remaining)() == 3


@pytest.mark.parametrize("duration", [2, 2.5, "2", "soon", None])
def test_duration_requires_unit(duration):
    with pytest.raises((TypeError, ValueError), match=r'deadline: .* such as "2s"'):
        yanagi.deadline(duration)
