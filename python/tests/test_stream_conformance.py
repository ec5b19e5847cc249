"""The scenarios of tests/conformance/streams, through protected generators."""

import contextlib
import json
from pathlib import Path

import pytest

import yanagi

SCENARIOS = json.loads((Path(__file__).parents[2] / "tests/conformance/streams/scenarios.json").read_text())


class StepError(Exception):
    pass


def classify(value):
    return value.args[0] if isinstance(value, StepError) else None


@pytest.mark.parametrize("blocking", [True, False], ids=["blocking", "asyncio"])
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
async def test_scenario_has_expected_items_and_ending(scenario, blocking, yanagi_clock):
    policy = yanagi.Policy(scenario.get("policy", {}))
    protect = policy.protect(classify=classify, idempotent=scenario.get("idempotent", False))

    def get_steps():
        return scenario["attempts"][: yanagi.current_attempt().number][-1]

    @protect
    def generate():
        for step in get_steps():
            if step == "item":
                yield step
            elif isinstance(step, str):
                raise StepError(step)
            elif (timeout := yanagi.remaining()) is not None and timeout <= step / 1000:
                yanagi_clock.sleep(timeout)
                raise TimeoutError
            else:
                yanagi_clock.sleep(step / 1000)

    @protect
    async def agenerate():
        for step in get_steps():
            if step == "item":
                yield step
            elif isinstance(step, str):
                raise StepError(step)
            else:
                await yanagi_clock.asleep(step / 1000)

    async def iterate_blocking():
        for item in generate():
            yield item

    actual = {"items": 0, "spent": False, "unknown": False}
    with yanagi.deadline(f"{scenario['deadline']}ms") if "deadline" in scenario else contextlib.nullcontext():
        try:
            async for _ in iterate_blocking() if blocking else agenerate():
                actual["items"] += 1
                await yanagi_clock.asleep(scenario.get("consumer", 0) / 1000)
        except (StepError, TimeoutError) as error:
            actual |= {name: getattr(yanagi.ending(error), name) for name in ("reason", "spent", "unknown")}
    actual |= {"attempts": policy.stats()["attempts"], "opens_breaker": policy.stats()["breaker_openings"] > 0}
    assert actual == {"spent": False, "unknown": False, "opens_breaker": False} | scenario["expected"]
