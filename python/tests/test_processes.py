"""Worker processes, gevent, forks and the interpreter's exit."""

from pathlib import Path

import pytest
from support import run_python


def test_error_from_worker_process_is_spent():
    output = run_python("""
        import multiprocessing, yanagi
        protect = yanagi.Policy(retry={"base": "1ms"}).protect(on=OSError)

        @protect
        def fail():
            raise OSError

        with multiprocessing.get_context("fork").Pool(1) as pool:
            for _ in range(2):
                try:
                    protect(pool.apply)(fail)
                except OSError as error:
                    print(yanagi.ending(error).reason)
    """)
    assert output.split() == ["spent", "spent"]


def test_waits_yield_under_gevent():
    output = run_python("""
        import yanagi
        policy = yanagi.Policy(retry={"base": "20ms", "jitter": "none", "max_attempts": 2}, concurrency={"max": 2})
        from gevent import monkey, spawn, joinall
        monkey.patch_all()

        @policy.protect(on=OSError)
        def call(name):
            print(name, end="")
            if yanagi.current_attempt().number == 1:
                raise OSError

        joinall([spawn(call, name) for name in "abc"], raise_error=True)
    """)
    assert (output[:2], sorted(output)) == ("ab", list("aabbcc"))


def test_forked_workers_have_different_jitter():
    output = run_python("""
        import os, yanagi
        policy, backoff = yanagi.Policy(retry={"base": "1d", "cap": "1d"}, timeout=False), yanagi.Backoff(base="1d")
        for _ in range(5):
            if os.fork() == 0:
                call = yanagi.Call(policy)
                call.start()
                print(call.report(1, "transient").delay, next(backoff), flush=True)
                os._exit(0)
            os.wait()
    """)
    assert len(set(output.split())) == 10


def test_fork_releases_permits_of_parent_threads():
    output = run_python("""
        import os, threading, warnings, yanagi
        warnings.simplefilter("ignore", DeprecationWarning)
        call = yanagi.Policy(concurrency={"max": 1, "queue": 0}).protect(on=OSError)(lambda work: work())
        held = threading.Event()
        threading.Thread(target=call, args=[lambda: held.set() or threading.Event().wait()], daemon=True).start()
        held.wait()
        if os.fork() == 0:
            print(call(lambda: "admitted"), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output == "admitted\n"


@pytest.mark.parametrize("_round", range(3))
def test_process_exits_cleanly_with_daemon_threads_in_user_code(_round):
    assert run_python(Path(__file__).with_name("daemon_threads.py").read_text()) == "exiting\n"
