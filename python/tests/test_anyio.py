"""anyio's cancel scopes and task groups on asyncio. Their cancellation is level-triggered: it repeats at each await."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx
import pytest
import trio
from server import build_delayed_responder, wait_for_disconnect

import yanagi
from yanagi.idempotency import OutcomeUnknown
from yanagi.recovery import RegionGate

# Only an operation that never completes is given this timeout, so the tests do not depend on the machine's speed.
SHORT_SECONDS = 0.01
SHORT_TIMEOUT = {"attempt": "10ms", "total": "1min"}


def create_policy(**sections):
    return yanagi.Policy(**{"retry": {"base": "0ms"}, "concurrency": {"max": 1}, **sections})


async def call_with_decorator(policy, function):
    return await policy.protect(idempotent=True)(function)()


async def call_with_arun(policy, function):
    return await policy.arun(function, idempotent=True)


async def call_with_attempts(policy, function):
    async for attempt in policy.attempts(idempotent=True):
        with attempt:
            return await function()


async def call_with_stream(policy, function):
    @policy.protect(idempotent=True)
    async def generate_items():
        yield await function()

    [item] = [item async for item in generate_items()]
    return item


async def call_with_hedging(policy, function):
    policy.reconfigure(hedge={"after": "30s"})
    return await call_with_decorator(policy, function)


@pytest.fixture(params=[call_with_decorator, call_with_arun, call_with_attempts, call_with_stream, call_with_hedging])
async def call(request):
    await call_with_decorator(create_policy(), anyio.lowlevel.checkpoint)  # Enables the fast path on this loop.
    return request.param


def assert_ended(policy, attempt_count, **endings):
    stats = policy.stats()
    assert (stats["attempts"], stats["endings"]) == (attempt_count, endings)
    assert (stats["in_progress"], stats["queued"]) == (0, 0)


async def wait_until(predicate):
    with anyio.fail_after(10):
        while not predicate():
            await anyio.sleep(0.001)


async def test_outer_move_on_after_cancels_the_call(call):
    policy = create_policy()
    with anyio.move_on_after(SHORT_SECONDS) as scope:
        await call(policy, anyio.sleep_forever)
    assert scope.cancelled_caught
    assert asyncio.current_task().cancelling() == 0
    assert_ended(policy, 1, cancelled=1)


async def test_outer_fail_after_raises_its_own_error(call):
    policy = create_policy()
    with pytest.raises(TimeoutError) as raised, anyio.fail_after(SHORT_SECONDS):
        await call(policy, anyio.sleep_forever)
    assert "default" not in str(raised.value)
    assert_ended(policy, 1, cancelled=1)


async def test_outer_scope_cancels_a_backoff_wait(call):
    policy = create_policy(retry={"base": "10s"})

    async def fail():
        scope.deadline = anyio.current_time() + SHORT_SECONDS
        raise ConnectionRefusedError

    with anyio.CancelScope() as scope:
        await call(policy, fail)
    assert scope.cancelled_caught
    assert_ended(policy, 1, cancelled=1)


async def test_outer_scope_cancels_a_queued_call(call):
    policy = create_policy()
    async with anyio.create_task_group() as group:
        group.start_soon(call, policy, anyio.sleep_forever)
        group.start_soon(call, policy, anyio.sleep_forever)
        await wait_until(lambda: policy.stats()["queued"] == 1)
        group.cancel_scope.cancel()
    stats = policy.stats()
    assert (stats["endings"], stats["in_progress"], stats["queued"]) == ({"cancelled": 2}, 0, 0)


async def test_cancellation_that_an_attempt_converts_to_an_error_is_not_retried(call):
    policy = create_policy()

    async def convert_cancellation():
        scope.cancel()
        try:
            await anyio.sleep_forever()
        except anyio.get_cancelled_exc_class():
            raise ConnectionResetError from None

    with contextlib.suppress(ConnectionResetError), anyio.CancelScope() as scope:
        await call(policy, convert_cancellation)
    assert_ended(policy, 1, cancelled=1)


async def test_outer_cancellation_wins_over_a_simultaneous_attempt_timeout(call):
    policy = create_policy(timeout=SHORT_TIMEOUT)

    async def cancel_scope_during_cleanup():
        try:
            await anyio.sleep_forever()
        finally:
            scope.cancel()
            await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await call(policy, cancel_scope_during_cleanup)
    assert scope.cancelled_caught
    assert asyncio.current_task().cancelling() == 0
    assert_ended(policy, 1, cancelled=1)


async def raise_from_fail_after():
    with anyio.fail_after(SHORT_SECONDS):
        await anyio.sleep_forever()


async def raise_after_move_on_after():
    with anyio.move_on_after(SHORT_SECONDS):
        await anyio.sleep_forever()
    raise ConnectionResetError


async def raise_from_task_group():
    async def fail():
        raise ConnectionResetError

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.sleep_forever)
            group.start_soon(fail)
    except Exception as error:
        raise error.exceptions[0] from None


@pytest.mark.parametrize("function", [raise_from_fail_after, raise_after_move_on_after, raise_from_task_group])
async def test_cancellation_within_an_attempt_does_not_cancel_the_call(call, function):
    policy = create_policy()
    with pytest.raises(OSError):
        await call(policy, function)
    assert asyncio.current_task().cancelling() == 0
    assert_ended(policy, 4, attempts=1)


async def hang_in_cancel_scope():
    with anyio.move_on_after(60):
        await anyio.sleep_forever()


async def hang_in_task_group_body():
    async with anyio.create_task_group() as group:
        group.start_soon(anyio.sleep_forever)
        await anyio.sleep_forever()


async def hang_in_task_group_exit():
    async with anyio.create_task_group() as group:
        group.start_soon(anyio.sleep_forever)


async def hang_in_shielded_scope():
    """Like `asyncio.timeout`, an attempt's timeout cancels the task itself, which a shield does not prevent."""
    with anyio.CancelScope(shield=True):
        await anyio.sleep_forever()


@pytest.mark.parametrize(
    "function", [hang_in_cancel_scope, hang_in_task_group_body, hang_in_task_group_exit, hang_in_shielded_scope]
)
async def test_attempt_timeout_is_retried_and_does_not_cancel_the_outer_scope(call, function):
    policy = create_policy(timeout=SHORT_TIMEOUT)
    with anyio.CancelScope() as scope, pytest.raises(TimeoutError):
        await call(policy, function)
    assert not scope.cancel_called
    assert asyncio.current_task().cancelling() == 0
    assert_ended(policy, 4, attempts=1)


async def test_shielded_cleanup_completes_after_an_attempt_timeout(call):
    policy, cleanups = create_policy(timeout=SHORT_TIMEOUT), []

    async def hang_then_clean_up():
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(SHORT_SECONDS)
                cleanups.append(yanagi.current_attempt().number)

    with pytest.raises(TimeoutError):
        await call(policy, hang_then_clean_up)
    assert cleanups == [1, 2, 3, 4]


async def test_shielded_call_in_a_cancelled_scope_times_out_and_retries(call):
    policy = create_policy(timeout=SHORT_TIMEOUT)
    with anyio.CancelScope() as scope:
        scope.cancel()
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True), pytest.raises(TimeoutError):
                await call(policy, anyio.sleep_forever)
    assert scope.cancelled_caught
    assert asyncio.current_task().cancelling() == 0
    assert_ended(policy, 4, attempts=1)


async def test_outer_cancellation_waits_for_a_shielded_block(call):
    policy, steps = create_policy(), []

    async def commit():
        with anyio.CancelScope(shield=True):
            scope.cancel()
            await anyio.sleep(SHORT_SECONDS)
            steps.append("committed")
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await call(policy, commit)
    assert steps == ["committed"]
    assert_ended(policy, 1, cancelled=1)


async def test_worker_thread_inherits_the_attempt_and_its_deadline(call):
    def read_context():
        return yanagi.current_attempt().number, yanagi.remaining()

    async def run_in_thread():
        return await anyio.to_thread.run_sync(read_context)

    with yanagi.deadline("9s"):
        number, remaining = await call(create_policy(), run_in_thread)
    assert number == 1
    assert 0 < remaining <= 9


async def test_attempt_timeout_leaves_a_worker_thread_that_may_be_abandoned(call):
    policy, released = create_policy(timeout=SHORT_TIMEOUT), threading.Event()

    async def block_in_thread():
        await anyio.to_thread.run_sync(released.wait, abandon_on_cancel=True)

    try:
        with pytest.raises(TimeoutError):
            await call(policy, block_in_thread)
    finally:
        released.set()
    assert_ended(policy, 4, attempts=1)


async def test_blocking_call_in_a_worker_thread_calls_back_into_the_loop():
    policy = create_policy()

    @policy.protect(on=ConnectionError)
    async def read_remaining():
        return yanagi.remaining()

    # The inner call would wait for the only permit unless it knew that it is nested.
    read_from_thread = policy.protect(on=ConnectionError)(lambda: anyio.from_thread.run(read_remaining))
    assert 0 < await anyio.to_thread.run_sync(read_from_thread) <= 10
    assert_ended(policy, 2, success=2)


async def test_task_group_children_inherit_the_deadline():
    remaining = []

    async def record_remaining():
        remaining.append(yanagi.remaining())

    with yanagi.deadline("9s"):
        async with anyio.create_task_group() as group:
            group.start_soon(record_remaining)
    assert 0 < remaining[0] <= 9


async def test_winning_hedge_cancels_the_task_group_of_the_slow_attempt():
    policy, child_cancelled = create_policy(hedge={"after": "10ms"}), anyio.Event()
    child_started = anyio.Event()

    async def run_child():
        try:
            child_started.set()
            await anyio.sleep_forever()
        finally:
            child_cancelled.set()

    @policy.protect(idempotent=True)
    async def read():
        if yanagi.current_attempt().number == 2:
            await child_started.wait()
            return "hedge"
        async with anyio.create_task_group() as group:
            group.start_soon(run_child)

    with anyio.fail_after(10):
        assert await read() == "hedge"
        await child_cancelled.wait()
    assert_ended(policy, 2, success=1)


async def test_outer_scope_cancels_every_hedged_attempt():
    policy, cancelled = create_policy(hedge={"after": "10ms"}), []

    @policy.protect(idempotent=True)
    async def hang():
        if (number := yanagi.current_attempt().number) == 2:
            scope.cancel()
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.append(number)

    with anyio.CancelScope() as scope:
        await hang()
    await wait_until(lambda: len(cancelled) == 2)
    assert_ended(policy, 2, cancelled=1)


async def test_stream_keeps_its_task_group_across_items():
    policy = create_policy()

    @policy.protect(on=ConnectionError)
    async def generate_items():
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.sleep_forever)
            yield 1
            yield 2
            group.cancel_scope.cancel()

    assert [item async for item in generate_items()] == [1, 2]
    assert_ended(policy, 1, success=1)


@pytest.mark.parametrize("is_reading", [True, False])
async def test_cancelled_consumer_closes_the_stream_and_releases_its_permit(is_reading):
    policy, steps = create_policy(timeout={"idle": "30s"}), []

    @policy.protect(on=ConnectionError)
    async def generate_items():
        try:
            yield 1
            await anyio.sleep_forever()
        finally:
            steps.append("closing")
            await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        async with contextlib.aclosing(generate_items()) as items:
            async for _ in items:
                scope.cancel()
                if not is_reading:
                    await anyio.sleep_forever()
    assert scope.cancelled_caught
    assert steps == ["closing"]
    assert_ended(policy, 1, success=1)


async def test_idle_timeout_passes_through_the_streams_task_group():
    policy = create_policy(timeout={"idle": "10ms"})

    @policy.protect(on=ConnectionError)
    async def generate_items():
        yield 1
        await hang_in_task_group_body()

    with pytest.raises(TimeoutError, match=r"timeout\.idle"):
        _ = [item async for item in generate_items()]
    assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize("hedge", [False, {"after": "30s"}])
async def test_outer_scope_cancels_an_httpx_request_and_frees_its_connection(serve, hedge):
    policy, server = create_policy(hedge=hedge), serve(wait_for_disconnect, 200)
    async with yanagi.httpx.AsyncClient(policy, limits=httpx.Limits(max_connections=1)) as client:
        async with anyio.create_task_group() as group:
            group.start_soon(client.get, server.url)
            await wait_until(lambda: server.requests)
            group.cancel_scope.cancel()
        await wait_until(server.client_disconnected.is_set)
        assert (await client.get(server.url)).status_code == 200
    assert_ended(policy, 2, cancelled=1, success=1)


async def test_outer_scope_cancels_a_streamed_httpx_body_and_releases_its_permit(serve):
    released = threading.Event()
    policy, server = create_policy(), serve(build_delayed_responder(released), 200)
    async with yanagi.httpx.AsyncClient(policy, limits=httpx.Limits(max_connections=1)) as client:
        with anyio.CancelScope() as scope:
            async with client.stream("GET", server.url) as response:
                scope.cancel()
                await response.aread()
        released.set()
        assert scope.cancelled_caught
        assert (await client.get(server.url)).status_code == 200
    assert_ended(policy, 2, success=2)


async def test_httpx_attempt_timeout_is_retried_in_a_task_group(serve):
    policy, server = create_policy(timeout=SHORT_TIMEOUT), serve(wait_for_disconnect)
    async with yanagi.httpx.AsyncClient(policy) as client, anyio.create_task_group() as group:
        with pytest.raises(httpx.TimeoutException):
            await client.get(server.url)
        assert not group.cancel_scope.cancel_called
    assert_ended(policy, 4, attempts=1)


@pytest.mark.parametrize("is_durable", [False, True])
async def test_cancelled_idempotent_handler_leaves_its_record_unknown(tmp_path, is_durable):
    store = yanagi.SQLiteStore(tmp_path / "records.db") if is_durable else yanagi.MemoryStore(10)
    charges = yanagi.Idempotency("charge", store=store)

    async def charge():
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await charges.arun("key", charge)
    await wait_until(charges.unknown)
    with pytest.raises(OutcomeUnknown):
        await charges.arun("key", charge)


async def test_idempotent_handler_that_returns_in_a_cancelled_scope_stores_its_result(tmp_path):
    charges = yanagi.Idempotency("charge", store=yanagi.SQLiteStore(tmp_path / "records.db"))

    async def charge():
        scope.cancel()
        return "receipt"

    with anyio.CancelScope() as scope:
        await charges.arun("key", charge)
    with anyio.fail_after(10):
        while True:
            with contextlib.suppress(yanagi.idempotency.InFlight):
                assert await charges.arun("key", anyio.sleep_forever) == "receipt"
                break


async def test_region_gate_that_exits_in_a_cancelled_scope_stops_its_consumers():
    clock, is_consuming, may_run = yanagi.testing.VirtualClock(), threading.Event(), threading.Event()
    gate = RegionGate(lambda: True, on_active=is_consuming.set, on_standby=is_consuming.clear, lease="1h", clock=clock)
    while not gate.active:
        clock.advance(gate.poll())
    # A busy executor does not start the gate's shutdown before the cancellation arrives.
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    blocker = loop.run_in_executor(None, may_run.wait)
    with anyio.CancelScope() as scope:
        async with gate:
            await anyio.sleep(0.05)
            scope.cancel()
    may_run.set()
    await blocker
    await wait_until(lambda: not is_consuming.is_set())


@pytest.mark.parametrize(
    "call", [call_with_decorator, call_with_arun, call_with_attempts, call_with_stream, call_with_hedging]
)
@pytest.mark.parametrize("is_waiting", [False, True])
def test_trio_raises_a_clear_error_before_the_function_runs(call, is_waiting):
    policy, calls = create_policy(rate={"limit": 1, "per": "5s"}), []
    if is_waiting:
        policy.run(lambda: None, idempotent=True)

    async def record_call():
        calls.append("called")

    with pytest.raises(RuntimeError, match="Trio is not supported"):
        trio.run(call, policy, record_call)
    assert calls == []
    assert policy.stats()["in_progress"] == 0


def test_httpx_on_trio_raises_a_clear_error_and_sends_nothing(serve):
    server = serve(200)
    with pytest.raises(RuntimeError, match="Trio is not supported"):
        trio.run(yanagi.httpx.AsyncClient().get, server.url)
    assert server.requests == []


def test_durable_idempotency_on_trio_raises_a_clear_error_and_leaves_the_key_free(tmp_path):
    charges = yanagi.Idempotency("charge", store=yanagi.SQLiteStore(tmp_path / "records.db"))
    with pytest.raises(RuntimeError, match="Trio is not supported"):
        trio.run(charges.arun, "key", trio.lowlevel.checkpoint)
    assert charges.run("key", lambda: "receipt") == "receipt"
