"""Exits with a daemon thread in each kind of user code that a protected call runs. Arguments select the cases."""

import asyncio
import sys
import threading
import time

import yanagi

entered = threading.Semaphore(0)


def request_gil_forever(*_):
    """An exiting interpreter terminates a daemon thread when it requests the GIL."""
    entered.release()
    while True:
        time.sleep(0.0001)


async def arequest_gil_forever():
    request_gil_forever()


async def arequest_gil_after_suspending():
    await asyncio.sleep(0)
    request_gil_forever()


def create_class(name, value=request_gil_forever, base=object):
    return type("Spinning", (base,), {name: value})


def create_raiser(error=OSError):
    def raise_error():
        raise error

    return raise_error


def raise_with_finalizer():
    _closed_with_the_frame = create_class("__del__")()
    raise OSError


def protect_function(function, policy=None, **options):
    return (policy or yanagi.Policy(retry={"base": "0s"})).protect(**options or {"on": OSError})(function)


def create_observed_policy(listener):
    policy = yanagi.Policy()
    policy.listen(listener)
    return policy


def drop_result_in_block():
    for attempt in yanagi.Policy(retry={"base": "0s"}).attempts(classify=lambda _: "transient"):
        with attempt:
            attempt.result = create_class("__del__")()


def retry_forever():
    policy = yanagi.Policy(retry={"max_attempts": "unlimited", "base": "1ms", "cap": "1ms"})
    entered.release()
    protect_function(create_raiser(), policy)()


async def drop_argument():
    await protect_function(ignore_argument)(create_class("__del__")())


async def ignore_argument(_):
    await asyncio.sleep(0)


sys.unraisablehook = request_gil_forever
CASES = {
    "function": protect_function(request_gil_forever),
    "coroutine": lambda: asyncio.run(protect_function(arequest_gil_forever)()),
    "resumed coroutine": lambda: asyncio.run(protect_function(arequest_gil_after_suspending)()),
    "argument's finaliser": lambda: asyncio.run(drop_argument()),
    "wait": retry_forever,
    "predicate": protect_function(create_raiser(), on=request_gil_forever),
    "predicate's result": protect_function(create_raiser(), on=lambda _: create_class("__bool__")()),
    "metaclass": protect_function(
        create_raiser(), on=create_class("__instancecheck__", base=type)("Listed", (Exception,), {})
    ),
    "error's property": protect_function(
        create_raiser(create_class("response", property(request_gil_forever), OSError))
    ),
    "error's finaliser": protect_function(raise_with_finalizer),
    "result's finaliser": drop_result_in_block,
    "fallback": protect_function(create_raiser(), on=OSError, fallback=request_gil_forever),
    "listener": protect_function(int, create_observed_policy(request_gil_forever)),
    "listener's error": protect_function(int, create_observed_policy(lambda _: 1 / 0)),
    "clock": protect_function(int, yanagi.Policy(clock=create_class("now")())),
}
for case in sys.argv[1:] or CASES:
    threading.Thread(target=CASES[case], daemon=True).start()
    assert entered.acquire(timeout=60), case


class SlowFinalizer:
    """Releases the GIL during interpreter shutdown, so that the threads run."""

    def __del__(self, sleep=time.sleep):
        sleep(0.1)


asyncio.slow_finalizer = SlowFinalizer()
print("exiting")
