import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { applyEnvironment, ConfigError, getHealth, Policy } from "yanagi";
import { registerGauges } from "yanagi/opentelemetry";
import { parseToml } from "yanagi/toml";

const readText = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");
const HEALTH = JSON.parse(readText("tests/conformance/operations/health.json"));
const ENVIRONMENT = JSON.parse(readText("tests/conformance/operations/environment.json"));

function createManualClock() {
  const clock = { ms: 0, now: () => clock.ms, timer: () => () => {} };
  return clock;
}

for (const [name, steps] of Object.entries(HEALTH.scenarios)) {
  test(`health: ${name}`, () => {
    const clock = createManualClock();
    const policy = new Policy(HEALTH.policy, { clock });
    for (const [action, ...values] of steps) {
      if (action === "call") {
        const [outcome, origin] = values;
        const call = (origin ? policy.forOrigin(origin) : policy).start();
        assert.equal(call.step.kind, "attempt");
        if (outcome) call.report(1, outcome);
      } else if (action === "advance") {
        clock.ms += values[0];
      } else if (action === "expect") {
        const { healthy, policies } = getHealth(policy);
        assert.deepEqual([healthy, ...policies[0].unhealthyOrigins], values);
      } else {
        policy[action]();
      }
    }
  });
}

test("getHealth lists each policy, and rejects other arguments", () => {
  const [stock, mail] = ["stock", "mail"].map((name) => new Policy({ name }));
  mail.open();
  assert.deepEqual(getHealth(stock, mail, stock), {
    healthy: false,
    policies: [
      { name: "stock", healthy: true, state: "closed", unhealthyOrigins: [] },
      { name: "mail", healthy: false, state: "open", unhealthyOrigins: [] },
    ],
  });
  assert.throws(() => getHealth(), /policies: expected at least one Policy/);
  assert.throws(() => getHealth(stock, "mail"), /policies\[1\]: expected a Policy, not string/);
});

for (const [name, { document, variables, expected, error }] of Object.entries(ENVIRONMENT)) {
  test(`environment: ${name}`, () => {
    const text = JSON.stringify(document);
    for (const source of [document, `\uFEFF${text}`, Buffer.from(text)]) {
      const getSettings = () => new Policy(applyEnvironment(source, "APP_", variables)).settings();
      if (expected) assert.deepEqual(getSettings(), new Policy(expected).settings());
      else
        assert.throws(
          getSettings,
          (thrown) => thrown instanceof ConfigError && thrown.message.startsWith(error),
        );
    }
    assert.equal(JSON.stringify(document), text);
  });
}

test("applyEnvironment reads process.env by default, and requires a prefix", (t) => {
  process.env.STOCK_POLICY_RETRY_BASE = "1s";
  t.after(() => delete process.env.STOCK_POLICY_RETRY_BASE);
  assert.deepEqual(applyEnvironment({}, "STOCK_POLICY"), { retry: { base: "1s" } });
  assert.throws(() => applyEnvironment({}, ""), /prefix: expected a prefix/);
});

test("a TOML document equals its JSON form", () => {
  const text = '\uFEFFname = "stock"\r\nbreaker = false\r\n[http] # comment\r\nstatuses = [429, "5xx"]\r\n';
  const expected = new Policy({ name: "stock", breaker: false, http: { statuses: [429, "5xx"] } }).settings();
  for (const source of [text, Buffer.from(text)])
    assert.deepEqual(new Policy(parseToml(source)).settings(), expected);
});

test("invalid TOML throws a ConfigError", () => {
  const createPolicy = (source) => () => new Policy(parseToml(source));
  assert.throws(createPolicy("[retry]\nbase = 1s\n"), (error) => {
    assert.match(error.message, /^invalid TOML at line 2, column \d+: [^\n]+$/);
    return error instanceof ConfigError && error.position.line === 2;
  });
  assert.throws(createPolicy("retry.factor = inf"), { name: "ConfigError", key: "retry.factor" });
  assert.throws(createPolicy(Buffer.from([255])), { name: "ConfigError", message: /not UTF-8/ });
  assert.throws(createPolicy(`a = ${"[".repeat(9000)}`), { name: "ConfigError" });
  assert.throws(createPolicy("#".repeat(70_000)), { name: "ConfigError", message: /at most 64 KiB/ });
});

test("registerGauges observes the documented gauges, and combines policies with one name", async () => {
  const reader = new (class extends MetricReader {
    async onForceFlush() {}
    async onShutdown() {}
  })();
  const clock = createManualClock();
  const [busy, open] = [1, 5].map((max) => new Policy({ name: "stock", concurrency: { max } }, { clock }));
  const calls = [1, 2, 3].map(() => busy.start());
  open.open();
  const policies = [busy, open, new Policy({ name: "mail", budget: false })];
  const unregister = registerGauges(policies, { meterProvider: new MeterProvider({ readers: [reader] }) });
  const collectMetrics = async () => (await reader.collect()).resourceMetrics.scopeMetrics[0].metrics;
  const formatPoints = (metrics) =>
    metrics.flatMap(({ descriptor, dataPoints }) =>
      dataPoints.map(({ attributes, value }) =>
        [descriptor.name, ...Object.values(attributes), value].join(" "),
      ),
    );
  const metrics = await collectMetrics();
  assert.deepEqual(formatPoints(metrics), [
    "yanagi.breaker.state stock closed 1",
    "yanagi.breaker.state stock open 1",
    "yanagi.breaker.state stock half_open 0",
    "yanagi.breaker.state mail closed 1",
    "yanagi.breaker.state mail open 0",
    "yanagi.breaker.state mail half_open 0",
    "yanagi.healthy stock 0",
    "yanagi.healthy mail 1",
    "yanagi.budget.tokens stock 300",
    "yanagi.permits.used stock 1",
    "yanagi.permits.limit stock 6",
    "yanagi.queue.depth stock 2",
  ]);
  for (const { name, unit, description } of metrics.map(({ descriptor }) => descriptor))
    assert.ok(
      readText("docs/reference/telemetry.md").includes(`| ${description} | \`${name}\` | \`${unit}\` |`),
      name,
    );
  unregister();
  for (const call of calls) call.cancel();
  const { scopeMetrics } = (await reader.collect()).resourceMetrics;
  assert.ok(!formatPoints(scopeMetrics[0]?.metrics ?? []).includes("yanagi.queue.depth stock 0"));
});
