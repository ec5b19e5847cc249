import asyncio
import threading
import time

import yanagi
from yanagi.stores import Store


class ManualClock:
    def __init__(self):
        self.seconds = 0.0

    def now(self):
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds

    async def asleep(self, seconds):
        self.sleep(seconds)


class DictStore(Store):
    """A blocking store that counts its requests, and that can fail or hang."""

    def __init__(self):
        self.records, self.request_count, self.error = {}, 0, None
        self.is_responding = threading.Event()
        self.is_responding.set()
        self._lock = threading.Lock()

    def swap(self, key, expected, new, expires, /):
        self.request_count += 1
        self.is_responding.wait(60)
        if self.error:
            raise self.error
        with self._lock:
            if (previous := self.records.get(key)) == expected and new is not None:
                self.records[key] = new
            return previous

    def unfinished(self, cursor, /):
        return [], None


def has_exchange(policy):
    return any(it._state.fleet._members.has_exchange() for it in (policy, *policy._origins.values()))


def wait_until(predicate, timeout=60):
    deadline = time.monotonic() + timeout
    while not predicate():
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.002)


def wait_for_exchanges(*policies):
    wait_until(lambda: not any(map(has_exchange, policies)))


async def await_exchanges(*policies):
    while any(map(has_exchange, policies)):
        await asyncio.sleep(0.001)


def try_call(policy, **options):
    """Returns the reason for which a call whose attempt succeeds has ended."""
    try:
        return policy.run(lambda: "success", on=OSError, **options)
    except yanagi.Rejected as error:
        return yanagi.ending(error).reason
