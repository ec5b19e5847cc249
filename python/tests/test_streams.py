"""Protected generators: their protocol, permits, scopes and fallbacks. The rules have conformance scenarios."""

import asyncio
import contextlib
import gc
import inspect

import pytest
from support import ScriptedOperation, capture_outcome, run_python, summarize_ending, wait_forever

import yanagi


def protect_blocking(policy, generator_function, **options):
    """Returns an async generator function, so that one test serves both kinds of stream."""
    protected = policy.protect(**options)(generator_function)

    async def iterate(*args):
        with contextlib.closing(protected(*args)) as items:
            for item in items:
                yield item

    return iterate


def protect_async(policy, generator_function, **options):
    async def generate(*args):
        with contextlib.closing(generator_function(*args)) as items:
            for item in items:
                await asyncio.sleep(0)
                yield item

    return policy.protect(**options)(generate)


with_each_driver = pytest.mark.parametrize("protect", [protect_blocking, protect_async])


async def collect_items(items):
    return [item async for item in items]


def count_to_three():
    yield from (1, 2, 3)


def test_wrapper_is_generator_function_with_same_signature():
    def generate(first, *, second=2):
        yield first

    async def agenerate(first, *, second=2):
        yield first

    protect = yanagi.Policy().protect(idempotent=True)
    assert inspect.isgeneratorfunction(protect(generate))
    assert inspect.isasyncgenfunction(protect(agenerate))
    assert str(inspect.signature(protect(agenerate), follow_wrapped=False)) == "(first, *, second=2)"


def test_send_throw_and_return_value_are_forwarded():
    policy = yanagi.Policy(breaker={"consecutive_failures": 1})

    @policy.protect(on=OSError)
    def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        return "done"

    items = echo()
    assert [next(items), items.send(5), items.throw(KeyError())] == ["ready", 5, "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(items)
    with pytest.raises(OSError, match="consumer") as caught, contextlib.contextmanager(echo)():
        raise OSError("consumer")
    assert (yanagi.ending(caught.value), policy.state) == (None, "closed")


async def test_asend_and_athrow_are_forwarded():
    policy = yanagi.Policy(breaker={"consecutive_failures": 1})

    @policy.protect(on=OSError)
    async def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"

    items = echo()
    assert [await anext(items), await items.asend(5), await items.athrow(KeyError())] == ["ready", 5, "caught"]
    assert await collect_items(items) == []
    with pytest.raises(OSError, match="consumer") as caught:
        async with contextlib.asynccontextmanager(echo)():
            raise OSError("consumer")
    assert (yanagi.ending(caught.value), policy.state) == (None, "closed")


@with_each_driver
@pytest.mark.parametrize("end", ["exhausted", "closed", "failed"])
async def test_permit_is_held_until_the_stream_ends(protect, end, yanagi_clock):
    policy, permits_at_cleanup = yanagi.Policy(concurrency={"max": 1, "queue": 0}), []

    def generate():
        try:
            yield policy.run(lambda: 1, on=())
            yield policy.run(lambda: 2, on=())  # A nested call takes no second permit.
            if end == "failed":
                raise OSError
        finally:
            permits_at_cleanup.append(policy.run(lambda: policy.stats()["in_progress"], on=()))

    items = protect(policy, generate, on=OSError)()
    assert policy.stats()["calls"] == 0
    assert [await anext(items), await anext(items)] == [1, 2]
    with pytest.raises(yanagi.Overloaded):
        policy.run(int, on=())
    await capture_outcome(items.aclose() if end == "closed" else anext(items))
    assert (permits_at_cleanup, policy.stats()["in_progress"]) == ([1], 0)


@with_each_driver
async def test_scopes_of_generator_and_consumer_are_separate(protect, yanagi_clock):
    def generate():
        yield yanagi.remaining()
        with yanagi.deadline("1s"):
            yield yanagi.remaining()
            yield yanagi.remaining()
        yield yanagi.remaining()
        yield yanagi.current_attempt().endpoint

    policy, items = yanagi.Policy(timeout={"idle": "5s"}, endpoints=["primary"]), []
    with yanagi.deadline("20s"):
        async for item in protect(policy, generate, on=())():
            items.append(item)
            assert (yanagi.remaining(), yanagi.current_attempt()) == (20, None)
    assert items == [10, 1, 1, 5, "primary"]


@with_each_driver
async def test_fallback_replaces_stream_only_before_first_item(protect, yanagi_clock):
    policy = yanagi.Policy(concurrency={"max": 1, "queue": 0})

    def generate(*items):
        yield from items
        raise ConnectionResetError

    def fallback(cause, *items):
        yield type(cause)
        yield policy.stats()["in_progress"]

    stream = protect(policy, generate, idempotent=True, fallback=fallback)
    assert await collect_items(stream()) == [ConnectionResetError, 0]
    assert type(await capture_outcome(collect_items(stream(1)))) is ConnectionResetError


async def test_async_stream_falls_back_to_another_protected_stream(yanagi_clock):
    primary, secondary = yanagi.Policy(), yanagi.Policy(concurrency={"max": 1})
    primary.open()

    async def generate(prompt):
        yield prompt
        yield prompt

    async def load_cached(cause):
        return ["cached"]

    backup = secondary.protect(idempotent=True)(generate)
    items = primary.protect(idempotent=True, fallback=lambda cause, prompt: backup(prompt))(generate)("a")
    assert (await anext(items), secondary.stats()["in_progress"]) == ("a", 1)
    await items.aclose()
    assert secondary.stats()["in_progress"] == 0
    assert await collect_items(primary.protect(idempotent=True, fallback=load_cached)(generate)("a")) == ["cached"]


@with_each_driver
@pytest.mark.parametrize("result", [None, "sorry", b"sorry", {"error": 1}])
async def test_fallback_must_return_items(protect, result):
    policy = yanagi.Policy()
    policy.open()
    with pytest.raises(TypeError, match="fallback: a stream needs an iterable"):
        await collect_items(protect(policy, count_to_three, on=(), fallback=lambda cause: result)())


@with_each_driver
async def test_first_item_is_classified_and_its_generator_is_closed_before_the_retry(protect, yanagi_clock):
    log = []

    def generate(get_first_item):
        log.append("open")
        try:
            yield get_first_item()
            yield "busy"
        finally:
            log.append("close")

    policy = yanagi.Policy(retry={"max_attempts": 2})
    stream = protect(policy, generate, classify=lambda item: "throttled" if item == "busy" else None)
    assert await collect_items(stream(ScriptedOperation("busy", "ok"))) == ["ok", "busy"]
    assert await collect_items(stream(lambda: "busy")) == ["busy", "busy"]
    assert log == ["open", "close"] * 4


@with_each_driver
@pytest.mark.parametrize(("idempotent", "run_count"), [(False, 1), (True, 2)])
async def test_outer_call_repeats_broken_stream_only_if_idempotent(protect, idempotent, run_count, yanagi_clock):
    get_last_item = ScriptedOperation(ConnectionError, 2)

    def generate():
        yield 1
        yield get_last_item()

    stream = protect(yanagi.Policy(), generate, on=ConnectionError, idempotent=idempotent)
    await capture_outcome(yanagi.Policy().arun(lambda: collect_items(stream()), on=ConnectionError))
    assert get_last_item.calls == run_count


async def test_idle_timeout_cancels_read_on_the_system_clock():
    @yanagi.Policy(name="feed", timeout={"idle": "10ms"}).protect(idempotent=True)
    async def generate():
        yield 1
        await wait_forever()

    items = generate()
    await anext(items)
    await asyncio.sleep(0.03)
    error = await capture_outcome(anext(items))
    assert (type(error), str(error)) == (TimeoutError, "feed: no stream item arrived within timeout.idle (10ms)")
    assert summarize_ending(error) == ("deadline", 1)
    assert getattr(asyncio.current_task(), "cancelling", int)() == 0


@pytest.mark.parametrize("item_count", [0, 1])
async def test_cancellation_is_no_failure_and_releases_permit(item_count):
    policy = yanagi.Policy(concurrency={"max": 1}, breaker={"consecutive_failures": 1}, timeout={"idle": "1h"})
    is_waiting = asyncio.Event()

    @policy.protect(idempotent=True, fallback=lambda cause: [])
    async def generate():
        for item in range(item_count):
            yield item
        is_waiting.set()
        await wait_forever()

    task = asyncio.create_task(collect_items(generate()))
    await is_waiting.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (policy.state, policy.stats()["in_progress"]) == ("closed", 0)


async def test_stream_is_not_hedged(yanagi_clock):
    @yanagi.Policy(hedge={"after": "10ms"}).protect(idempotent=True)
    async def generate():
        await yanagi_clock.asleep(1)
        yield yanagi.current_attempt().number, asyncio.current_task()

    assert await collect_items(generate()) == [(1, asyncio.current_task())]


async def test_garbage_collection_closes_abandoned_stream():
    policy, is_closed = yanagi.Policy(concurrency={"max": 1}), asyncio.Event()

    @policy.protect(on=())
    async def generate():
        try:
            yield 1
        finally:
            await asyncio.sleep(0)
            is_closed.set()

    cycle = [generate()]
    cycle.append(cycle)
    await anext(cycle[0])
    del cycle
    gc.collect()
    await is_closed.wait()
    assert policy.stats()["in_progress"] == 0


def test_loop_shutdown_closes_open_streams_once():
    script = """
        import asyncio, logging, sys, yanagi
        logging.basicConfig(stream=sys.stdout)

        @yanagi.Policy().protect(on=())
        async def generate():
            try:
                yield 1
            finally:
                await asyncio.sleep(0)
                print("closed")

        streams = [generate() for _ in range(5)]

        async def main():
            for stream in streams:
                await anext(stream)

        asyncio.run(main())
    """
    assert run_python(script).split() == ["closed"] * 5


def yield_in_block(policy):
    for attempt in policy.attempts(on=OSError):
        with attempt:
            yield 1


def yield_from_in_nested_blocks(policy):
    for attempt in policy.attempts(on=OSError):
        with contextlib.nullcontext(), attempt, contextlib.nullcontext():
            try:
                raise KeyError
            except KeyError:
                yield from [1]


async def yield_in_async_block(policy):
    async for attempt in policy.attempts(on=OSError):
        with attempt as entered:
            await asyncio.sleep(0)
            yield entered.number


def yield_around_block(policy):
    with contextlib.nullcontext():
        yield 0
        for attempt in policy.attempts(on=OSError):
            with attempt:
                page = [item for item in (1, 2)]  # noqa: C416
            yield from page


async def yield_after_async_block(policy):
    try:
        async for attempt in policy.attempts(on=OSError):
            with attempt:
                async with contextlib.AsyncExitStack():
                    page = await asyncio.sleep(0, 1)
        yield page
    finally:
        yield 2


async def read_generator(items):
    return await collect_items(items) if inspect.isasyncgen(items) else list(items)


@pytest.mark.parametrize("generate", [yield_in_block, yield_from_in_nested_blocks, yield_in_async_block])
async def test_yield_inside_attempt_block_raises_error_that_names_it(generate):
    policy = yanagi.Policy(concurrency={"max": 1})
    with pytest.raises(RuntimeError, match=rf"{generate.__name__}\(\) has a `yield` inside `with attempt:`"):
        await read_generator(generate(policy))
    assert policy.stats()["in_progress"] == 0


async def test_yield_outside_attempt_block_is_allowed():
    assert await read_generator(yield_around_block(yanagi.Policy())) == [0, 1, 2]
    assert await read_generator(yield_after_async_block(yanagi.Policy())) == [1, 2]
