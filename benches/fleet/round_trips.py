"""The time and the round trips to Redis that each library adds to a healthy call, at 1,000 calls a second in all."""

import multiprocessing
import statistics
import time
import uuid

import limits
import nopanic_redis
import redis
from run import start_server

import yanagi
from yanagi.stores import RedisStore

CALLS_PER_SECOND = 1000
LIMIT = 2000
WARM_UP_SECONDS, SECONDS = 2, 10


def do_nothing():
    pass


def protect_with_yanagi(url, name, has_limit):
    rate = {"limit": LIMIT} if has_limit else False
    return yanagi.Policy(name=name, store=RedisStore(redis.from_url(url)), rate=rate).protect(on=OSError)(do_nothing)


def protect_with_nopanic(url, name, has_limit):
    client = redis.from_url(url)
    call = nopanic_redis.redis_circuit_breaker(client, name=name)(do_nothing)
    return nopanic_redis.redis_rate_limit(client, name=name, rate=LIMIT, per=1.0)(call) if has_limit else call


def protect_with_limits(url, name, _has_limit):
    limiter = limits.strategies.SlidingWindowCounterRateLimiter(limits.storage.RedisStorage(url))
    item = limits.RateLimitItemPerSecond(LIMIT)
    return lambda: limiter.hit(item, name) and do_nothing()


ROWS = [
    ("yanagi", "breaker", protect_with_yanagi),
    ("nopanic-redis", "breaker", protect_with_nopanic),
    ("yanagi", "breaker and rate limit", protect_with_yanagi),
    ("nopanic-redis", "breaker and rate limit", protect_with_nopanic),
    ("limits", "rate limit", protect_with_limits),
]


def run_worker(protect, url, name, has_limit, interval, start):
    """Returns the duration of each call after the warm-up, and their round trips."""
    round_trip_count, send_command = 0, redis.connection.AbstractConnection.send_packed_command

    def count_round_trip(*arguments, **options):
        nonlocal round_trip_count
        round_trip_count += 1
        return send_command(*arguments, **options)

    redis.connection.AbstractConnection.send_packed_command = count_round_trip
    call, durations = protect(url, name, has_limit), []
    for index in range(round((WARM_UP_SECONDS + SECONDS) / interval)):
        if index == round(WARM_UP_SECONDS / interval):
            round_trip_count, durations = 0, []
        time.sleep(max(start + index * interval - time.monotonic(), 0))
        started = time.perf_counter()
        call()
        durations.append(time.perf_counter() - started)
    return durations, round_trip_count


def main():
    print("| Library | Shares | Processes | Round trips per 1,000 calls | Median | Mean | p99 |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with start_server("redis") as url:
        for process_count in (1, 4):
            for library, features, protect in ROWS:
                arguments = protect, str(url), uuid.uuid4().hex, "rate" in features, process_count / CALLS_PER_SECOND
                start = time.monotonic() + 0.5
                with multiprocessing.get_context("fork").Pool(process_count) as pool:
                    jobs = [(*arguments, start + index / CALLS_PER_SECOND) for index in range(process_count)]
                    results = pool.starmap(run_worker, jobs, 1)
                durations = [duration * 1e6 for result in results for duration in result[0]]
                round_trips = 1000 * sum(result[1] for result in results) / len(durations)
                times = (
                    statistics.median(durations),
                    statistics.mean(durations),
                    statistics.quantiles(durations, n=100)[98],
                )
                cells = [library, features, process_count, f"{round_trips:,.1f}", *(f"{it:,.0f} µs" for it in times)]
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
