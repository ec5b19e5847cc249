"""Helpers for the tests of protected calls."""

import asyncio
import subprocess
import sys
import textwrap
import time

import yanagi

SHORT_BACKOFF = {"base": "1ms", "cap": "1ms"}


class ScriptedOperation:
    """Raises or returns the items of `script` in order, and then repeats the last."""

    def __init__(self, *script):
        self.script, self.calls = script, 0

    def __call__(self):
        self.calls += 1
        item = self.script[min(self.calls, len(self.script)) - 1]
        if isinstance(item, BaseException) or (isinstance(item, type) and issubclass(item, BaseException)):
            raise item
        return item


async def run_decorator(policy, operation, **options):
    return policy.protect(**options)(operation)()


async def run_suspending_decorator(policy, operation, **options):
    async def suspend_then_run():
        await asyncio.sleep(0)
        return operation()

    return await policy.protect(**options)(suspend_then_run)()


async def run_eager_decorator(policy, operation, **options):
    async def run_without_suspending():
        return operation()

    return await policy.protect(**options)(run_without_suspending)()


async def run_direct_call(policy, operation, **options):
    return policy.run(operation, **options)


async def run_async_direct_call(policy, operation, **options):
    async def run_operation():
        return operation()

    return await policy.arun(run_operation, **options)


async def run_block(policy, operation, **options):
    for attempt in policy.attempts(**options):
        with attempt:
            attempt.result = operation()
    return attempt.result


async def run_async_block(policy, operation, **options):
    async for attempt in policy.attempts(**options):
        with attempt:
            await asyncio.sleep(0)
            attempt.result = operation()
    return attempt.result


DECORATORS = [run_decorator, run_suspending_decorator, run_eager_decorator, run_direct_call, run_async_direct_call]
DRIVERS = [*DECORATORS, run_block, run_async_block]


async def capture_outcome(awaitable):
    """Returns the result of `awaitable`, or the exception that it raises."""
    try:
        return await awaitable
    except Exception as error:
        return error


def summarize_ending(value):
    ending = yanagi.ending(value)
    return ending.reason, ending.attempts


def run_python(code, *arguments, **options):
    return subprocess.check_output([sys.executable, "-c", textwrap.dedent(code), *arguments], text=True, **options)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


async def await_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.002)


async def wait_forever():
    await asyncio.Event().wait()


async def start_timer_queue():
    """Schedules an early wakeup on the running loop, so that the next async call can start on the fast path."""
    await run_eager_decorator(yanagi.Policy(timeout={"attempt": "1ms"}), int, on=())
