"""The scenarios of tests/conformance/classification, through `Policy.protect`."""

import json
from pathlib import Path

import pytest

import yanagi

SCENARIOS = json.loads((Path(__file__).parents[2] / "tests/conformance/classification/scenarios.json").read_text())


class OperationError(Exception):
    pass


ON = {True: (Exception, TimeoutError), "broadly": Exception, None: ()}


def run_without_loop(coroutine):
    """Runs a coroutine that never suspends, so that blocking calls can use the same `run_steps`."""
    with pytest.raises(StopIteration):
        coroutine.send(None)


class Host:
    def __init__(self, clock, blocking):
        self.clock, self.blocking = clock, blocking

    def create_policy(self, script):
        policy = yanagi.Policy(script.get("policy", {}))
        if script.get("rejects") == "circuit_open":
            policy.open()
        elif script.get("rejects") == "rate_limited":
            yanagi.Call(policy).start()
        return policy

    async def run_call(self, script, policy):
        def classify(result):
            return script["classify"] if isinstance(result, Exception) else None

        rule = {"classify": classify} if "classify" in script else {"on": ON[script.get("listed")]}
        protect = policy.protect(idempotent=script.get("idempotent", False), **rule)

        async def run_attempt():
            await self.run_steps(script["attempts"][: yanagi.current_attempt().number][-1])

        if self.blocking:
            protect(lambda: run_without_loop(run_attempt()))()
        else:
            await protect(run_attempt)()

    async def run_steps(self, steps):
        for step in steps:
            if step == "raise":
                raise OperationError
            if step == "hang" and not self.blocking:
                await self.clock.asleep(3600)
            elif step in ("hang", "overrun"):
                self.clock.advance(yanagi.remaining())
                if step == "hang":
                    raise TimeoutError
            else:
                [(action, nested)] = step.items()
                try:
                    await self.run_call(nested, self.create_policy(nested))
                except Exception as error:
                    if action == "propagate":
                        raise
                    if action == "wrap":
                        raise OperationError from error

    async def replay_call(self, script):
        """Returns the call's ending, and whether its breaker opened."""
        policy, events = self.create_policy(script), []
        with policy.listen(events.append):
            try:
                await self.run_call(script, policy)
            except (OperationError, TimeoutError, yanagi.Rejected) as error:
                assert yanagi.ending(error) == events[-1].ending
        return events[-1].ending, any(event.kind == "breaker" for event in events)


@pytest.mark.parametrize("blocking", [True, False], ids=["blocking", "asyncio"])
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
async def test_scenario_has_expected_ending(scenario, blocking, yanagi_clock):
    host, script = Host(yanagi_clock, blocking), scenario["call"]
    ending, _ = await host.replay_call(script)
    sensitive_policy = script.get("policy", {}) | {"breaker": {"consecutive_failures": 1}}
    _, opens_breaker = await host.replay_call(script | {"policy": sensitive_policy})
    actual = {name: getattr(ending, name) for name in ("reason", "attempts", "spent", "unknown")}
    defaults = {"spent": False, "unknown": False, "opens_breaker": False}
    assert actual | {"opens_breaker": opens_breaker} == defaults | scenario["expected"]
