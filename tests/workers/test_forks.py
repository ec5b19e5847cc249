"""Probes in a child that is forked by Python, or from C with none of Python's hooks."""

import subprocess
import sys
import textwrap

import pytest

SETUP = """
import asyncio, ctypes, os, time, warnings, yanagi
warnings.simplefilter("ignore", DeprecationWarning)
parent_pid, probe_pids = os.getpid(), set()
policy = yanagi.Policy({"endpoints": {"probe_every": "20ms"}}, endpoints=["a", "b"])
get_endpoint = policy.protect(on=OSError)(lambda: yanagi.current_attempt().endpoint)

def check(address):
    probe_pids.add(os.getpid())
    return address == "b" or os.getpid() == parent_pid

async def acheck(address):
    await asyncio.sleep(0)
    return check(address)

def run_child(fork):
    if fork() == 0:
        time.sleep(0.3)
        print("probed before use:", os.getpid() in probe_pids)
        for _ in range(1000):
            if (endpoints := {get_endpoint() for _ in range(50)}) == {"b"}:
                break
            time.sleep(0.02)
        print(*sorted(endpoints), flush=True)
        os._exit(0)
    os.wait()
"""
PROGRAMS = {
    "with": """
        with policy.probing(check):
            run_child(os.fork)
    """,
    "async with": """
        async def main():
            async with policy.probing(acheck):
                run_child(os.fork)

        asyncio.run(main())
    """,
    # With `async with`, the parent has no other thread that could be waiting for the GIL during the fork.
    "fork from C": """
        async def main():
            async with policy.probing(check):
                run_child(ctypes.PyDLL(None).fork)

        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_child_probes_once_it_uses_policy(program):
    command = [sys.executable, "-c", SETUP + textwrap.dedent(PROGRAMS[program])]
    assert subprocess.check_output(command, text=True, timeout=100) == "probed before use: False\nb\n"
