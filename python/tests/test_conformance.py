"""Replays the shared scenarios through the step loop and through each driver."""

import asyncio
import os
from collections import deque
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import pytest

import yanagi

ROOT = Path(__file__).parents[2]
CONFORMANCE_DIRECTORY = ROOT / "tests/conformance"
DEFAULT_FILES = [
    *sorted(CONFORMANCE_DIRECTORY.glob("scenarios/*.txt")),
    *sorted(CONFORMANCE_DIRECTORY.glob("limits/*.txt")),
    ROOT / "build/conformance/generated.txt",
]
FILES = [Path(name) for name in os.environ.get("YANAGI_SCENARIOS", "").split()] or DEFAULT_FILES


def load_scenarios(path):
    scenarios = []
    for line in path.read_text().splitlines():
        keyword, _, rest = line.partition(" ")
        if keyword == "scenario":
            scenarios.append(SimpleNamespace(name=rest, drivers=False, endpoints=[], lines=[]))
        elif keyword == "drivers":
            scenarios[-1].drivers = True
        elif keyword == "endpoint":
            weight, priority, zone, read_only = rest.split()
            endpoints = scenarios[-1].endpoints
            endpoints.append(yanagi.Endpoint(len(endpoints), int(weight) or 1, int(priority), zone, read_only == "1"))
        elif keyword == "policy":
            seed, scenarios[-1].document = rest.split(" ", 1)
            scenarios[-1].seed = int(seed)
        elif keyword.isdigit():
            scenarios[-1].lines.append((int(keyword), *rest.split(" => ")))
    return scenarios


def to_ms(seconds):
    return "unlimited" if seconds is None else round(seconds * 1000)


def parse_options(tokens):
    options = {name: f"{value}ms" if value else True for name, _, value in (token.partition("=") for token in tokens)}
    for name in options.keys() & {"route", "cost"}:
        options[name] = int(options[name].removesuffix("ms"))
    if "key" in options:
        options["limit_key"] = options.pop("key").removesuffix("ms")
    return options


def format_ending(ending):
    hint = "" if ending.retry_after is None else f" retry_after={to_ms(ending.retry_after)}"
    return f"end {ending.reason} {ending.attempts}{hint}" + " spent" * ending.spent + " unknown" * ending.unknown


def format_attempt(number, timeout, endpoint):
    return f"attempt {number} {to_ms(timeout)}" + ("" if endpoint is None else f" endpoint={endpoint}")


def format_step(step):
    if step.kind == "attempt":
        hedge = "" if step.hedge_after is None else f" hedge={to_ms(step.hedge_after)}"
        return format_attempt(step.attempt, step.timeout, step.endpoint) + hedge
    return f"wait {to_ms(step.delay)} {step.cause}" if step.kind == "wait" else format_ending(step.ending)


class StepLoop:
    def __init__(self, scenario):
        self.scenario, self.document, self.time, self.events = scenario, scenario.document, 0, []
        self.create_policy(scenario.seed)

    def now(self):
        return Fraction(self.time, 1000)

    def create_policy(self, seed):
        self.policy = yanagi.Policy(self.document, seed=seed, clock=self, endpoints=self.scenario.endpoints)
        self.policy.listen(lambda e: e.kind == "breaker" and self.events.append(f"breaker {e.previous} {e.state}"))
        self.calls = {str(name): self.create_call(name) for name in range(16)}

    def create_call(self, name):
        return yanagi.Call(self.policy, on_wake=lambda: self.events.append(f"wake {name}"))

    def feed_input(self, time, text):
        self.time, self.events = time, []
        return " | ".join([self.apply_input(text), *self.events])

    def apply_input(self, text):
        match text.split():
            case ["start", call, *tokens]:
                self.calls[call] = self.create_call(call)
                return format_step(self.calls[call].start(**parse_options(tokens)))
            case ["report", call, attempt, outcome, *tokens]:
                return format_step(
                    self.calls[call].report(int(attempt), yanagi.Report(outcome, **parse_options(tokens)))
                )
            case [("resume" | "cancel") as command, call]:
                return format_step(getattr(self.calls[call], command)())
            case ["correct", call, cost]:
                self.calls[call].correct_cost(int(cost))
            case ["release", call]:
                self.calls[call].release_permit()
            case [("open" | "reset") as command]:
                getattr(self.policy, command)()
            case ["probe", endpoint, health]:
                self.policy.record_probe(int(endpoint), health == "up")
            case ["reconfigure", *_]:
                self.document = text.removeprefix("reconfigure ")
                self.policy.reconfigure(self.document)
            case ["restart", elapsed]:
                snapshot = self.policy.snapshot()
                self.time, self.events = 0, []
                self.create_policy(0)
                self.policy.restore(snapshot, f"{elapsed}ms")
            case tokens:
                assert tokens == ["state"]
        return self.policy.state


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_step_loop_matches_scenarios(path):
    steps = 0
    for scenario in load_scenarios(path):
        loop = StepLoop(scenario)
        for time, text, expected in scenario.lines:
            # A wake event for a dropped call has no callback.
            assert loop.feed_input(time, text) == expected.replace(" | wake ?", ""), f"{scenario.name}: {time} {text}"
            steps += 1
    assert steps > (100_000 if path.name == "generated.txt" else 0)


class ScriptedError(Exception):
    pass


class Script:
    """Acts as a driver's clock and operation, and checks each use against the scenario."""

    def __init__(self, scenario):
        self.lines, self.time, self.expected = deque(scenario.lines), 0, None
        self.policy = yanagi.Policy(scenario.document, seed=scenario.seed, clock=self, endpoints=scenario.endpoints)

    def pop_line(self, command=None):
        self.time, text, output = self.lines.popleft()
        self.expected = output.split(" | ")[0]
        assert command in (None, text.split()[0])
        return text.split()

    def skip_empty_waits(self):
        while self.expected.startswith("wait 0 "):
            self.pop_line("resume")

    def now(self):
        return Fraction(self.time, 1000)

    def sleep(self, seconds):
        self.skip_empty_waits()
        assert self.expected.startswith(f"wait {to_ms(seconds)} ")
        self.pop_line("resume")

    async def asleep(self, seconds):
        self.sleep(seconds)

    def run_operation(self):
        self.skip_empty_waits()
        attempt = yanagi.current_attempt()
        assert format_attempt(attempt.number, attempt.timeout, attempt.endpoint) == self.expected
        _, _, _, outcome, *tokens = self.pop_line("report")
        if outcome != "success":
            raise ScriptedError(yanagi.Report(outcome, **parse_options(tokens)))

    async def arun_operation(self):
        await asyncio.sleep(0)
        self.run_operation()

    async def replay_calls(self, driver):
        endings = []
        self.policy.listen(lambda event: event.kind == "end" and endings.append(event.ending))
        while self.lines:
            command, *tokens = self.pop_line()
            if command != "start":
                command == "state" or getattr(self.policy, command)()
                assert self.policy.state == self.expected
                continue
            start_options = parse_options(tokens[1:])
            protect_options = {"classify": classify, "idempotent": "idempotent" in start_options}
            try:
                if "deadline" in start_options:
                    with yanagi.deadline(start_options["deadline"]):
                        await driver(self, protect_options)
                else:
                    await driver(self, protect_options)
            except (ScriptedError, yanagi.Rejected) as error:
                assert yanagi.ending(error) == endings[-1]
                assert isinstance(error, yanagi.Rejected) == (endings[-1].attempts == 0)
            else:
                assert endings[-1].reason == "success"
            self.skip_empty_waits()
            assert format_ending(endings.pop()) == self.expected


def classify(value):
    return value.args[0] if isinstance(value, ScriptedError) else None


async def run_decorator(script, protect_options):
    script.policy.protect(**protect_options)(script.run_operation)()


async def run_suspending_decorator(script, protect_options):
    await script.policy.protect(**protect_options)(script.arun_operation)()


async def run_block(script, protect_options):
    for attempt in script.policy.attempts(**protect_options):
        with attempt:
            script.run_operation()


async def run_async_block(script, protect_options):
    async for attempt in script.policy.attempts(**protect_options):
        with attempt:
            await script.arun_operation()


@pytest.mark.parametrize("driver", [run_decorator, run_suspending_decorator, run_block, run_async_block])
async def test_driver_matches_scenarios(driver):
    replayed = [scenario for path in FILES for scenario in load_scenarios(path) if scenario.drivers]
    assert len(replayed) > 10
    for scenario in replayed:
        script = Script(scenario)
        with yanagi.testing._use_clock(script, 0):
            await script.replay_calls(driver)


DOCUMENTS = [
    line.rsplit(" => ", 1)
    for line in (CONFORMANCE_DIRECTORY / "documents.txt").read_text().splitlines()
    if " => " in line
]


@pytest.mark.parametrize(("document", "expected"), DOCUMENTS)
def test_document_has_expected_fingerprint_or_error(document, expected):
    try:
        outcome = f"ok {yanagi.Policy(document).fingerprint}"
    except yanagi.ConfigError as error:
        outcome = str(error)
    assert outcome == expected
