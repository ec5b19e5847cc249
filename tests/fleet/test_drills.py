"""Real processes, in Python and JavaScript. With FULL_DRILLS set, they run longer and check tight bounds."""

import itertools
import random
import time

import pytest
from drill import IS_FULL, Drill, count_failed_calls
from fleet_support import wait_until
from run import start_server
from worker import open_store

from yanagi._core.fleet import compute_record_key, decode_status

ALL_STORES = ["redis", "postgres", "sqlite", "dynamodb"]


def select_stores(short, full):
    return pytest.mark.parametrize("kind", full if IS_FULL else short)


def print_figure(text):
    if IS_FULL:
        print(f"\n{text}")


@select_stores(["redis"], ALL_STORES)
def test_six_processes_share_a_rate_limit_while_some_are_killed(kind, name, request):
    replacement_count, interval = (10, 3) if IS_FULL else (1, 2)
    # moto takes longer than the default timeout to serve six processes.
    options = {"store_timeout_ms": 2000} if kind == "dynamodb" else {}
    with Drill(request.getfixturevalue(f"{kind}_url"), {"name": name, "rate": {"limit": 20}}) as drill:
        workers = drill.start_workers(6 if IS_FULL else 3, **options)
        wait_until(lambda: drill.have_succeeded(workers, 0))
        start = time.monotonic()
        for index in range(replacement_count):
            time.sleep(interval / 2)
            workers.pop(0).kill()
            workers.append(drill.start_worker(index, **options))
            time.sleep(interval / 2)
        wait_until(lambda: drill.have_succeeded(workers, start))
        seconds = replacement_count * interval
        count = len(drill.list_requests(start, start + seconds))
        print_figure(f"{kind}: {count / (20 * seconds):.1%} of the limit")
        if IS_FULL:
            assert 0.9 * 20 * seconds <= count <= 20 * seconds
        # Unlike a later interval, one from the start cannot include requests that were delayed on their way.
        assert len(drill.requests) <= 20 * (time.monotonic() - drill.requests[0].time + 3)
        assert count_failed_calls(workers) == 0


def is_breaker_open(store, name):
    time.sleep(0.05)
    record = store.swap(compute_record_key(name, None), None, None, None)
    return record is not None and decode_status(record, store.now())["state"] != "closed"


def measure_outage(url, name, worker_count, seconds):
    """Returns the requests in `seconds` of an open breaker, those of new processes, and the time to resume."""
    store = open_store(url)
    with Drill(url, {"name": name}) as drill:
        workers = drill.start_workers(worker_count, pause_ms=20)
        wait_until(lambda: drill.have_succeeded(workers, 0))
        drill.get_status = lambda cost: 503
        wait_until(lambda: is_breaker_open(store, name))
        # Every process reads the record within half a second.
        time.sleep(1)
        start = time.monotonic()
        new_workers = drill.start_workers(2, pause_ms=20) if worker_count > 1 else []
        time.sleep(seconds)
        requests = drill.list_requests(start, start + seconds)
        drill.get_status, recovered_at = lambda cost: 200, time.monotonic()
        wait_until(lambda: drill.have_succeeded(workers + new_workers, recovered_at))
        return requests, time.monotonic() - recovered_at


@select_stores(["postgres"], ALL_STORES[:3])
def test_open_breaker_protects_a_dead_dependency(kind, name, request):
    url, seconds = request.getfixturevalue(f"{kind}_url"), 20 if IS_FULL else 3
    requests, resume_seconds = measure_outage(url, name, 10 if IS_FULL else 2, seconds)
    if not IS_FULL:
        # Each probe keeps the breaker open for at least 0.5 s. Without a store, new processes would send dozens.
        # A process that was not scheduled for a while may also complete the attempts that it had started.
        assert len(requests) <= 2 * seconds + 10
        return
    single_requests, _ = measure_outage(url, f"{name}-single", 1, seconds)
    min_gap = min(later.time - earlier.time for earlier, later in itertools.pairwise(requests))
    print_figure(
        f"{kind}: 12 processes sent {len(requests)} requests in {seconds} s, at least {min_gap:.2f} s apart, "
        f"and one sent {len(single_requests)}; all resumed in {resume_seconds:.1f} s"
    )
    assert len(requests) <= 2 * len(single_requests)
    assert min_gap >= 0.45
    assert resume_seconds <= 3


@select_stores(["sqlite"], ALL_STORES[:3])
def test_jobs_use_the_tighter_of_two_quotas(kind, name, request):
    job_count, worker_count, request_limit, token_limit = *((2000, 4) if IS_FULL else (160, 2)), 100, 20_000
    rng = random.Random(1)
    # Each estimate is up to a third too high, and is corrected after the response.
    costs = [(round(cost * rng.uniform(1, 1.33)), cost) for cost in (rng.randint(50, 550) for _ in range(job_count))]
    policy = {"name": name, "rate": {"limit": request_limit, "cost_limit": token_limit}}
    with Drill(request.getfixturevalue(f"{kind}_url"), policy) as drill:

        def enforce_quotas(cost):
            start = time.monotonic() - 1
            served = [it.cost for it in drill.requests[-500:] if it.time > start and it.status == 200]
            return 200 if len(served) < request_limit and sum(served) + cost <= token_limit else 429

        drill.get_status = enforce_quotas if IS_FULL else drill.get_status
        spawned_at = time.monotonic()
        workers = [drill.start_worker(i, concurrency=8, costs=costs[i::worker_count]) for i in range(worker_count)]
        wait_until(lambda: sum(it.status == 200 for it in drill.list_requests(0)) >= job_count, 120)
        assert count_failed_calls(workers) == 0
    # The last period's requests start at its beginning.
    seconds = drill.requests[-1].time - (drill.requests[0].time if IS_FULL else spawned_at) + 1
    use, rejected = sum(cost for _, cost in costs) / (token_limit * seconds), len(drill.requests) / job_count - 1
    print_figure(f"{kind}: {use:.1%} of the token quota, {rejected:.2%} got 429")
    assert use <= 1
    if IS_FULL:
        assert use >= 0.9
        assert rejected < 0.01


@select_stores(["redis"], ALL_STORES[:2])
def test_no_call_fails_while_the_store_is_stopped(kind, name):
    seconds = 10 if IS_FULL else 1
    with start_server(kind) as url, Drill(url, {"name": name, "rate": {"limit": 200}}) as drill:
        if kind == "postgres":
            open_store(url).create_table()
        workers = drill.start_workers(4 if IS_FULL else 2, store_timeout_ms=50)
        wait_until(lambda: drill.have_succeeded(workers, 0))
        time.sleep(seconds / 2)
        url.send_command("crash")
        start = time.monotonic()
        time.sleep(seconds)
        count = len(drill.list_requests(start, start + seconds))
        wait_until(lambda: drill.have_succeeded(workers, start + seconds))
        url.send_command("restart")
        restarted_at = time.monotonic()
        wait_until(lambda: drill.have_succeeded(workers, restarted_at + 1))
        print_figure(f"{kind}: {count / (200 * seconds):.1%} of the limit while the store was stopped")
        assert count_failed_calls(workers) == 0
