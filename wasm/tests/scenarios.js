// Parses the conformance scenarios, and formats steps in their syntax.

import { readdirSync, readFileSync } from "node:fs";

const root = new URL("../../", import.meta.url);
const readText = (path) => readFileSync(new URL(path, root), "utf8");
export const readLines = (path) =>
  readText(path)
    .split("\n")
    .filter((line) => line && !line.startsWith("#"));

const SCENARIO_DIRECTORIES = ["tests/conformance/scenarios/", "tests/conformance/limits/"];
export const SCENARIO_FILES = [
  ...SCENARIO_DIRECTORIES.flatMap((path) => readdirSync(new URL(path, root)).map((name) => path + name)),
  "build/conformance/generated.txt",
];

export function parseScenarios(path) {
  const scenarios = [];
  for (const line of readLines(path)) {
    const [keyword, ...tokens] = line.split(" ");
    const scenario = scenarios.at(-1);
    if (keyword === "scenario") scenarios.push({ name: tokens.join(" "), lines: [] });
    else if (keyword === "drivers") scenario.drivers = true;
    else if (keyword === "policy")
      Object.assign(scenario, { seed: BigInt(tokens[0]), document: tokens.slice(1).join(" ") });
    else if (keyword === "endpoint") {
      const [weight, priority, zone, readOnly] = tokens.map(Number);
      scenario.endpoints ??= [];
      scenario.endpoints.push({
        address: scenario.endpoints.length,
        weight,
        priority,
        zone,
        readOnly: readOnly === 1,
      });
    } else {
      const [input, output] = tokens.join(" ").split(" => ");
      const [command, ...operands] = input.split(" ");
      const hasFlag = (flag) => operands.includes(flag);
      const getValue = (key) => {
        const found = operands.find((operand) => operand.startsWith(`${key}=`));
        return found && Number(found.slice(key.length + 1));
      };
      scenario.lines.push({ line, time: Number(keyword), command, operands, hasFlag, getValue, output });
    }
  }
  return scenarios;
}

const formatTime = (ms) => (ms === Infinity ? "unlimited" : ms);
const formatOptional = (key, value) => (value === undefined ? "" : ` ${key}=${value}`);
const formatFlag = (name, isSet) => (isSet ? ` ${name}` : "");

export function formatStep(step) {
  if (step.kind === "wait") return `wait ${formatTime(step.ms)} ${step.cause}`;
  if (step.kind === "attempt") {
    return `attempt ${step.number} ${formatTime(step.timeoutMs)}${formatOptional("endpoint", step.endpoint)}${formatOptional("hedge", step.hedgeAfterMs)}`;
  }
  const flags = formatFlag("spent", step.spent) + formatFlag("unknown", step.unknown);
  return `end ${step.reason} ${step.attempts}${formatOptional("retry_after", step.retryAfterMs)}${flags}`;
}
