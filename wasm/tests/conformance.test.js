import assert from "node:assert/strict";
import test from "node:test";
import { ending, Policy, recordProbe } from "yanagi";
import { formatStep, parseScenarios, readLines, SCENARIO_FILES } from "./scenarios.js";

async function replayThroughStepLoop({ name, document, seed, endpoints, lines }) {
  let [now, events, calls, policy] = [0, [], []];
  const createPolicy = (seed) => {
    policy = new Policy(document, { seed, endpoints, clock: { now: () => now } });
    policy.listen(({ type, from, to }) => type === "breaker" && events.push(` | breaker ${from} ${to}`));
    calls = [];
  };
  const applyInput = ({ command, operands, hasFlag, getValue }) => {
    const [first, second, outcome] = [Number(operands[0]), Number(operands[1]), operands[2]];
    if (command === "start") {
      const call = policy.start({
        idempotent: hasFlag("idempotent"),
        readOnly: hasFlag("read_only"),
        overlap: hasFlag("overlap"),
        asynchronous: hasFlag("asynchronous"),
        hasFallback: hasFlag("has_fallback"),
        reentrant: hasFlag("reentrant"),
        keepsPermit: hasFlag("keeps_permit"),
        route: getValue("route"),
        clientTimeoutMs: getValue("client_timeout"),
        deadlineMs: getValue("deadline"),
        cost: getValue("cost"),
        limitKey: operands.find((operand) => operand.startsWith("key="))?.slice("key=".length),
        onWake: () => events.push(` | wake ${calls[first] === call ? first : "?"}`),
      });
      calls[first] = call;
      return formatStep(call.step);
    }
    if (command === "report") {
      const flags = {
        spent: hasFlag("spent"),
        unknown: hasFlag("unknown"),
        timedOut: hasFlag("timed_out"),
        clientSide: hasFlag("client_side"),
      };
      return formatStep(calls[first].report(second, { outcome, hintMs: getValue("hint"), ...flags }));
    }
    if (command === "resume" || command === "cancel") return formatStep(calls[first][command]());
    if (command === "open" || command === "reset") policy[command]();
    else if (command === "release") calls[first].releasePermit();
    else if (command === "correct") calls[first].correctCost(second);
    else if (command === "probe") recordProbe(policy, first, hasFlag("up"));
    else if (command === "reconfigure") {
      document = operands.join(" ");
      policy.reconfigure(document);
    } else if (command === "restart") {
      const snapshot = policy.snapshot();
      now = 0;
      createPolicy(0);
      policy.restore(snapshot, first);
    } else assert.equal(command, "state");
    return policy.state;
  };
  createPolicy(seed);
  for (const line of lines) {
    [now, events] = [line.time, []];
    assert.equal((await applyInput(line)) + events.join(""), line.output, `${name}: ${line.line}`);
  }
}

async function replayThroughRun({ name, document, seed, endpoints, lines }) {
  const pendingLines = [...lines];
  let [now, current] = [0];
  const mismatches = [];
  const takeLine = () => {
    current = pendingLines.shift();
    now = current.time;
    return current;
  };
  const checkOutput = (actual, ignoredSuffix = /$/) => {
    const expected = current.output.split(" | ")[0].replace(ignoredSuffix, "");
    if (actual !== expected) mismatches.push(`${name}: ${current.line}: got ${actual}`);
  };
  const timer = (ms, callback, purpose) => {
    if (purpose === "wait") {
      checkOutput(`wait ${ms}`, / \w+$/);
      takeLine();
      queueMicrotask(callback);
    }
    return () => {};
  };
  const policy = new Policy(document, { seed, endpoints, clock: { now: () => now, timer } });
  const operation = async ({ number, timeoutMs, endpoint }) => {
    checkOutput(formatStep({ kind: "attempt", number, timeoutMs, endpoint }));
    const { operands, getValue } = takeLine();
    const report = { outcome: operands[2], hintMs: getValue("hint") };
    if (report.outcome === "success") return report;
    throw Object.assign(new Error(), report);
  };
  while (pendingLines.length > 0) {
    const { command, hasFlag, getValue } = takeLine();
    if (command === "start") {
      const options = {
        idempotent: hasFlag("idempotent"),
        deadlineMs: getValue("deadline"),
        classify: (report) => report,
      };
      const result = await policy.run(operation, options).catch((error) => error);
      checkOutput(formatStep(ending(result) ?? { reason: result.outcome, attempts: 1 }));
    } else {
      if (command !== "state") policy[command]();
      checkOutput(policy.state);
    }
    assert.deepEqual(mismatches, []);
  }
}

const scenarios = SCENARIO_FILES.flatMap(parseScenarios);
const countSteps = (subset) => subset.reduce((sum, { lines }) => sum + lines.length, 0);

test(`${countSteps(scenarios)} steps match the scenarios through the step loop`, async () => {
  assert.ok(countSteps(scenarios) > 100_000);
  for (const scenario of scenarios) await replayThroughStepLoop(scenario);
});

const driverScenarios = scenarios.filter(({ drivers }) => drivers);
test(`${countSteps(driverScenarios)} steps match the scenarios through run`, async () => {
  assert.ok(countSteps(driverScenarios) > 1000);
  for (const scenario of driverScenarios) await replayThroughRun(scenario);
});

test("each document produces the same error message or fingerprint as in other languages", () => {
  const lines = readLines("tests/conformance/documents.txt");
  assert.ok(lines.length > 40);
  for (const line of lines) {
    const [document, expected] = line.split(" => ");
    if (expected.startsWith("ok ")) {
      for (const form of [document, JSON.parse(document), new Policy(document).settings()]) {
        assert.equal(`ok ${new Policy(form).fingerprint}`, expected, line);
      }
    } else assert.throws(() => new Policy(document), { name: "ConfigError", message: expected }, line);
  }
});
