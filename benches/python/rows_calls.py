"""Protected calls. Ours runs the whole default policy: retry, budget, breaker and deadlines."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import circuitbreaker
import nopanic
import opnieuw
import prometheus_client
import pybreaker
import stamina
import tenacity
from harness import Trial, compare, time_awaits, time_calls
from hyx.circuitbreaker import consecutive_breaker
from hyx.retry import retry as hyx_retry

import yanagi
import yanagi.prometheus

Function = Callable[..., Any]


def protect_with_yanagi(function: Function, **sections: Any) -> Function:
    return yanagi.Policy(**sections).protect(on=OSError)(function)


def protect_with_nopanic(function: Function) -> Function:
    return nopanic.retry(attempts=4, on=OSError)(nopanic.circuit_breaker()(function))


def protect_with_opnieuw(function: Function) -> Function:
    return opnieuw.retry(retry_on_exceptions=OSError, max_calls_total=4)(circuitbreaker.circuit(function))


def get_tenacity_options(**options: Any) -> dict[str, Any]:
    return {"retry": tenacity.retry_if_exception_type(OSError), "stop": tenacity.stop_after_attempt(4), **options}


def protect_with_tenacity(function: Function) -> Function:
    return tenacity.retry(**get_tenacity_options(sleep=lambda _: None))(pybreaker.CircuitBreaker()(function))


def protect_with_hyx(function: Function) -> Function:
    return hyx_retry(on=OSError, attempts=4)(consecutive_breaker()(function))


def do_nothing(*args: object, **kwargs: object) -> None:
    pass


def generate_blocking_rows() -> Iterator[list[str]]:
    peers = {
        "nopanic's retry + breaker": protect_with_nopanic(do_nothing),
        "opnieuw + circuitbreaker": protect_with_opnieuw(do_nothing),
        "tenacity + pybreaker": protect_with_tenacity(do_nothing),
        "stamina": stamina.retry(on=OSError)(do_nothing),
    }
    yield from compare(
        "sync", time_calls(protect_with_yanagi(do_nothing)), {name: time_calls(peer) for name, peer in peers.items()}
    )
    name, peer = next(iter(peers.items()))
    args, kwargs = range(8), dict.fromkeys("abcdefgh")
    yield from compare(
        "sync, 16 arguments",
        time_calls(protect_with_yanagi(do_nothing), *args, **kwargs),
        {name: time_calls(peer, *args, **kwargs)},
    )
    yield from compare(
        "sync, two threads", time_on_two_threads(protect_with_yanagi(do_nothing)), {name: time_on_two_threads(peer)}
    )
    with yanagi.deadline("1h"):
        yield from compare(
            "sync, inside a deadline", time_calls(protect_with_yanagi(do_nothing)), {name: time_calls(peer)}
        )
    limited = protect_with_yanagi(do_nothing, concurrency=True, rate={"limit": 1_000_000, "per": "1ms"})
    yield from compare("sync, with concurrency and rate limits", time_calls(limited), {name: time_calls(peer)})
    weighted = yanagi.Policy(rate={"cost_limit": 1_000_000, "per": "1ms"}).protect(on=OSError, cost=10)(do_nothing)
    yield from compare("sync, with a cost limit", time_calls(weighted), {name: time_calls(peer)})
    classified = yanagi.Policy().protect(idempotent=True)(do_nothing)
    yield from compare("sync, with built-in classification", time_calls(classified), {name: time_calls(peer)})
    policy = yanagi.Policy()
    direct = time_calls(lambda: policy.run(do_nothing, on=OSError))
    yield from compare("sync, with `policy.run`", direct, {"tenacity": time_calls(lambda: RETRYING(do_nothing))})
    yield from compare("sync, as a block", time_calls(run_yanagi_block), {"tenacity": time_calls(run_tenacity_block)})


def time_on_two_threads(function: Function) -> Trial:
    def run_trial(count: int) -> float:
        start = time.process_time()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(time_calls(function), [count] * 2))
        return (time.process_time() - start) / 2

    return run_trial


BLOCK_POLICY, RETRYING = yanagi.Policy(), tenacity.Retrying(**get_tenacity_options())


def run_yanagi_block() -> None:
    for attempt in BLOCK_POLICY.attempts(on=OSError):
        with attempt:
            pass


def run_tenacity_block() -> None:
    for attempt in RETRYING:
        with attempt:
            pass


def create_alternating_function() -> Function:
    sequence = itertools.cycle([True, False])

    def function() -> None:
        if next(sequence):
            raise OSError

    return function


def generate_metrics_rows() -> Iterator[list[str]]:
    """stamina counts each retry as it happens. Our counters are always on, and a scrape reads them."""
    policy = yanagi.Policy(name="metered", retry={"base": "0s"})
    prometheus_client.REGISTRY.register(yanagi.prometheus.Collector(policy))
    stamina.instrumentation.set_on_retry_hooks([stamina.instrumentation.PrometheusOnRetryHook])
    ours, theirs = policy.protect(on=OSError), stamina.retry(on=OSError, wait_initial=0, wait_max=0, wait_jitter=0)
    for path, create_function in {"a success": lambda: do_nothing, "one retry": create_alternating_function}.items():
        peers = {"stamina, with its metrics": time_calls(theirs(create_function()))}
        yield from compare(f"with Prometheus metrics, {path}", time_calls(ours(create_function())), peers)
    metrics = prometheus_client.generate_latest()
    assert b"stamina_retries_total{" in metrics and b'yanagi_retries_total{policy="metered"} 0.0' not in metrics


def generate_failing_rows() -> Iterator[list[str]]:
    retrying = protect_with_yanagi(create_alternating_function(), retry={"base": "0s"})
    peers = {"tenacity + pybreaker": time_calls(protect_with_tenacity(create_alternating_function()))}
    yield from compare("one retry, with no wait", time_calls(retrying), peers)

    def time_rejections(function: Function, error_class: type[Exception]) -> Trial:
        def call() -> None:
            try:
                function()
            except error_class:
                return
            raise AssertionError("the open breaker admitted a call")

        return time_calls(call)

    policy, breaker = yanagi.Policy(), pybreaker.CircuitBreaker(reset_timeout=3600)
    policy.open()
    breaker.open()
    circuit = circuitbreaker.circuit(failure_threshold=1, recovery_timeout=3600)(create_alternating_function())
    with contextlib.suppress(OSError):
        circuit()
    peers = {
        "circuitbreaker": time_rejections(circuit, circuitbreaker.CircuitBreakerError),
        "pybreaker": time_rejections(breaker(do_nothing), pybreaker.CircuitBreakerError),
    }
    ours = time_rejections(policy.protect(on=OSError)(do_nothing), yanagi.CircuitOpen)
    yield from compare("rejected by an open breaker", ours, peers)


def generate_asyncio_rows() -> Iterator[list[str]]:
    async def return_immediately() -> None:
        pass

    async def suspend_once() -> None:
        await asyncio.sleep(0)

    async def call_with_timeout(function: Function) -> None:
        async with asyncio.timeout(10):
            await function()

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        yield from compare(
            "asyncio, never suspending",
            time_awaits(loop, protect_with_yanagi(return_immediately)),
            {
                "nopanic's retry + breaker": time_awaits(loop, protect_with_nopanic(return_immediately)),
                "hyx": time_awaits(loop, protect_with_hyx(return_immediately)),
            },
        )
        yield from compare(
            "asyncio, suspending once, timeout enforced (overhead)",
            time_awaits(loop, protect_with_yanagi(suspend_once)),
            {"hyx in asyncio.timeout": time_awaits(loop, call_with_timeout, protect_with_hyx(suspend_once))},
            bare=time_awaits(loop, suspend_once),
        )


def generate_rows() -> Iterator[list[str]]:
    yield from generate_blocking_rows()
    yield from generate_metrics_rows()
    yield from generate_failing_rows()
    yield from generate_asyncio_rows()
