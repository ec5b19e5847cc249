"""A process that exits while one of yanagi's background threads is running user code."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import atexit, ctypes, sys, threading, time
# These run after yanagi's exit handler.
exit_callbacks = []
atexit.register(lambda: [callback() for callback in exit_callbacks])
import yanagi, yanagi.recovery, yanagi.stores
from yanagi._runtime import threads

entered = threading.Event()
"""
# Each script makes a background thread call `run_work`, and continues once that call has started.
THREAD_USERS = {
    "probe": """
        with yanagi.Policy(endpoints=["a"]).probing(lambda _: run_work()):
            entered.wait()
    """,
    "gate-reader": """
        with yanagi.recovery.RegionGate(lambda: bool(run_work())):
            entered.wait()
    """,
    "store": """
        class Store(yanagi.stores.Store):
            unfinished = None

            def swap(self, key, expected, *_):
                if not entered.is_set():
                    run_work()
                return expected

        once = yanagi.Idempotency("s", store=Store())
        threading.Thread(target=once.run, args=["k", int], daemon=True).start()
        entered.wait()
    """,
    "renewal": """
        class Store(yanagi.stores.Store):
            unfinished, swaps = None, 0

            def swap(self, key, expected, *_):
                self.swaps += 1
                if self.swaps == 2:
                    run_work()
                return expected

            def now(self):
                return 0

        yanagi.Idempotency("s", store=Store(), lease="1s").protect(key=lambda: "k")(entered.wait)()
    """,
}


def run_script(*parts):
    code = "\n".join(map(textwrap.dedent, [PRELUDE, *parts, "sys.exit(3)"]))
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)
    assert process.returncode == 3, process.stderr
    return process


@pytest.mark.parametrize("thread_name", THREAD_USERS)
def test_exit_waits_for_work_in_progress(thread_name):
    work = """
        threads.GRACE_SECONDS = 90

        def run_work():
            entered.set()
            while not threads.is_exiting():
                time.sleep(0.002)
            time.sleep(0.05)
            print("finished")
    """
    process = run_script(work, THREAD_USERS[thread_name])
    assert (process.stdout, process.stderr) == ("finished\n", "")


@pytest.mark.parametrize("thread_name", THREAD_USERS)
def test_blocked_work_does_not_prevent_exit_or_skip_exit_handlers(thread_name):
    work = """
        threads.GRACE_SECONDS = 0.01
        exit_callbacks.append(lambda: print("Python's handlers ran"))

        def run_work():
            entered.set()
            threading.Event().wait()
    """
    register_c_handler = """
        libc = ctypes.CDLL(None)
        libc.strdup.restype = ctypes.c_void_p
        libc["__cxa_atexit"](libc.puts, ctypes.c_void_p(libc.strdup(b"C handlers ran")), None)
    """
    process = run_script(work, THREAD_USERS[thread_name], register_c_handler)
    assert process.stdout == "Python's handlers ran\nC handlers ran\n"
    assert f"yanagi-{thread_name}" in process.stderr


def test_no_probe_starts_during_exit():
    process = run_script("""
        threads.GRACE_SECONDS = 90
        probes = []
        policy = yanagi.Policy({"endpoints": {"probe_every": "20ms"}}, endpoints=["a"])
        probing = policy.probing(lambda _: (probes.append(1), entered.set()))
        probing.__enter__()
        entered.wait()
        exit_callbacks += [probes.clear, probing._thread.join, lambda: print(probes)]
    """)
    assert (process.stdout, process.stderr) == ("[]\n", "")


def test_gate_stopped_by_exit_handler_stops_consumers():
    process = run_script("""
        consumers = set()
        start = lambda: (consumers.add(1), entered.set())
        gate = yanagi.recovery.RegionGate(lambda: True, on_active=start, on_standby=consumers.clear, lease="300ms")
        gate.start()
        entered.wait()
        exit_callbacks += [gate.stop, lambda: print(len(consumers))]
    """)
    assert (process.stdout, process.stderr) == ("0\n", "")
