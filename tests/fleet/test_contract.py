"""Replays the conformance scenarios on every store."""

import re
from datetime import timedelta
from pathlib import Path

from fleet_support import ManualClock, await_exchanges

import yanagi

SCENARIOS = (Path(__file__).parents[1] / "conformance/fleet/scenarios.txt").read_text()


async def run_call(policy, outcome, *words):
    options = {key: int(value) for key, _, value in (word.partition("=") for word in words)}
    hint = options.pop("hint", None)
    report = outcome if hint is None else yanagi.Report(outcome, hint=timedelta(milliseconds=hint))

    async def run_attempt():
        if outcome != "success":
            raise OSError(outcome)

    try:
        await policy.arun(run_attempt, classify=lambda result: result and report, **options)
    except (OSError, yanagi.Rejected) as error:
        return f"{yanagi.ending(error).reason} {yanagi.ending(error).attempts}"
    return "success 1"


def refuse_request(*_arguments):
    raise ConnectionRefusedError


async def test_scenarios_give_the_expected_results(store, name):
    for number, line in enumerate(SCENARIOS.splitlines(), 1):
        if line.startswith("scenario "):
            clock, policies, policy_name = ManualClock(), {}, f"{name}-{number}"
        elif match := re.fullmatch(r"process (\S+) (.*)", line):
            policies[match[1]] = yanagi.Policy(
                match[2], name=policy_name, store=store, store_timeout="10s", clock=clock
            )
        elif line and not line.startswith("#"):
            command, _, expected = line.partition(" => ")
            time_ms, process, action, *arguments = command.split()
            clock.seconds, actual = int(time_ms) / 1000, "ok"
            if action == "down":
                store.swap = refuse_request
            elif action == "up":
                del store.swap
            elif action == "call":
                actual = await run_call(policies[process], *arguments)
            else:
                if action != "state":
                    getattr(policies[process], action)()
                actual = policies[process].state
            await await_exchanges(*policies.values())
            assert (actual, clock.seconds) == (expected, int(time_ms) / 1000), f"line {number}: {line}"


async def test_fleet_records_are_separate_from_idempotency_records(store, name):
    policy = yanagi.Policy(name=name, store=store, store_timeout="10s")
    policy.for_origin("https://pay.test").open()
    policy.open()
    await await_exchanges(policy)
    once = yanagi.Idempotency(name, store=store)

    async def charge():
        return "charged"

    assert await once.arun("https://pay.test", charge) == "charged"
    assert await once.aunknown() == []
    page = store.unfinished(None)
    assert (await page if store.asynchronous else page)[0] == []
    assert await run_call(yanagi.Policy(name=name, store=store, store_timeout="10s"), "success") == "circuit_open 0"
