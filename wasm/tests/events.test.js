import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { context, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
import { BasicTracerProvider } from "@opentelemetry/sdk-trace-base";
import { listen } from "yanagi";
import { openTelemetry } from "yanagi/opentelemetry";
import {
  createShortDelayPolicy,
  createVirtualPolicy,
  RETRY_FLAKY,
  startScriptedServer,
  throwFlakyError,
} from "./support.js";

const succeedOnRetry = ({ number }) => (number === 1 ? throwFlakyError() : "ok");

test("listeners receive an event for each step, with the policy name and one request id", async (t) => {
  const { clock, policy, events } = createVirtualPolicy({ name: "stock", retry: { jitter: "none" } });
  const globalEvents = [];
  t.after(listen((event) => globalEvents.push(event)));
  await clock.run(policy.run(succeedOnRetry, RETRY_FLAKY));
  const summaries = events.map(
    (event) => `${event.type} ${event.outcome ?? event.number ?? event.ms ?? event.durationMs}`,
  );
  assert.deepEqual(summaries, [
    "attempt 1",
    "outcome transient",
    "wait 200",
    "attempt 2",
    "outcome success",
    "end 200",
  ]);
  assert.deepEqual(
    new Set(events.flatMap(({ policy, requestId }) => [policy, requestId.length])),
    new Set(["stock", 36]),
  );
  assert.equal(new Set(events.map(({ requestId }) => requestId)).size, 1);
  assert.deepEqual(globalEvents, events);
});

test("a listener's error is logged, and affects neither the call nor other listeners", async (t) => {
  const logged = t.mock.method(console, "error", () => {});
  const { clock, policy } = createVirtualPolicy();
  let eventCount = 0;
  for (const listener of [assert.fail, throwFlakyError, () => eventCount++]) policy.listen(listener);
  assert.equal(await clock.run(policy.run(succeedOnRetry, RETRY_FLAKY)), "ok");
  assert.deepEqual([eventCount, logged.mock.callCount()], [6, 12]);
});

function createMetricCollector(policy) {
  const reader = new (class extends MetricReader {})();
  policy.listen(openTelemetry({ meterProvider: new MeterProvider({ readers: [reader] }) }));
  return async () => (await reader.collect()).resourceMetrics.scopeMetrics[0].metrics;
}

test("OpenTelemetry records metrics and span events without URL paths or queries", async (t) => {
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  const policy = createShortDelayPolicy({ name: "stock" });
  const collectMetrics = createMetricCollector(policy);
  const { url } = await startScriptedServer(t, 200, 503, 200);
  const span = new BasicTracerProvider().getTracer("test").startSpan("request");
  await context.with(trace.setSpan(context.active(), span), async () => {
    await policy.fetch(url);
    await policy.fetch(`${url}/private?token=secret`);
    await assert.rejects(policy.fetch(url.replace("//", "//user:secret@")));
  });
  policy.forOrigin(url).open();
  const points = (await collectMetrics()).flatMap(({ descriptor, dataPoints }) =>
    dataPoints.map(({ attributes, value }) =>
      [descriptor.name, ...Object.values(attributes), value.count ?? value].join(" "),
    ),
  );
  assert.deepEqual(points.sort(), [
    `yanagi.attempts stock ${url} 4`,
    `yanagi.breaker.changes stock ${url} open 1`,
    `yanagi.call.duration stock ${url} permanent 1`,
    `yanagi.call.duration stock ${url} success 2`,
    `yanagi.calls stock ${url} permanent 1`,
    `yanagi.calls stock ${url} success 2`,
    `yanagi.outcomes stock ${url} ambiguous 1`,
    `yanagi.outcomes stock ${url} permanent 1`,
    `yanagi.outcomes stock ${url} success 2`,
    `yanagi.waits stock ${url} backoff 1`,
  ]);
  assert.deepEqual(
    span.events.slice(0, 5).map(({ name }) => name),
    ["yanagi.outcome", "yanagi.wait", "yanagi.attempt", "yanagi.outcome", "yanagi.end"],
  );
  assert.equal(span.events[0].attributes["yanagi.origin"], url);
  assert.doesNotMatch(JSON.stringify(span.events), /secret|private/);
});

test("the OpenTelemetry metrics match docs/reference/telemetry.md", async () => {
  const { clock, policy } = createVirtualPolicy({ breaker: { consecutive_failures: 2 } });
  const collectMetrics = createMetricCollector(policy);
  await assert.rejects(clock.run(policy.run(throwFlakyError, RETRY_FLAKY)));
  const manual = readFileSync(new URL("../../docs/reference/telemetry.md", import.meta.url), "utf8");
  const metrics = (await collectMetrics()).filter(({ descriptor }) => descriptor.name !== "yanagi.outcomes");
  const rows = metrics.map(({ descriptor: { name, unit, description }, dataPoints }) => {
    const [, extraAttribute] = Object.keys(dataPoints[0].attributes);
    return `| \`${name}\` | \`${unit}\` | ${description} |${extraAttribute ? ` \`${extraAttribute}\`` : ""} |`;
  });
  assert.deepEqual(rows.sort(), manual.match(/^\| `yanagi.*/gm).sort());
  const { buckets } = metrics.find(({ descriptor }) => descriptor.unit === "s").dataPoints[0].value;
  assert.ok(manual.includes(`are ${buckets.boundaries.join(", ")}.\n`));
});

test("OpenTelemetry limits the number of distinct origin labels", async () => {
  const policy = createShortDelayPolicy();
  const collectMetrics = createMetricCollector(policy);
  for (let index = 0; index < 300; index++)
    await policy.forOrigin(`http://host-${index}.test`).run(() => 1, RETRY_FLAKY);
  const [{ dataPoints }] = await collectMetrics();
  const others = dataPoints.find(({ attributes }) => attributes["yanagi.origin"] === "other");
  assert.deepEqual([dataPoints.length, others.value], [257, 44]);
});
