// The scenarios of tests/conformance/polling, and the options of `pollUntil`.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { deadline, ending, Policy, TimeoutError } from "yanagi";
import { reset, virtualClock } from "yanagi/testing";
import {
  captureRejection,
  createVirtualPolicy,
  FlakyError,
  RETRY_FLAKY,
  throwFlakyError,
} from "./support.js";

const scenarios = JSON.parse(
  readFileSync(new URL("../../tests/conformance/polling/scenarios.json", import.meta.url)),
);

for (const scenario of scenarios) {
  test(scenario.name, async (t) => {
    const clock = virtualClock();
    t.after(reset);
    const policy = new Policy(scenario.policy, { seed: 1 });
    const starts = [];
    const readStatus = async ({ signal }) => {
      const status = scenario.attempts.slice(0, starts.push(clock.now())).at(-1);
      if (scenario.latency) await clock.sleep(scenario.latency, signal);
      if (status === "transient") throw new FlakyError();
      if (status === "permanent") throw new Error();
      return status;
    };
    const options = { ...RETRY_FLAKY, interval: `${scenario.interval}ms`, timeout: `${scenario.timeout}ms` };
    const poll = (signal) =>
      policy.pollUntil(readStatus, (status) => status === "done", { ...options, signal });
    const result = await clock
      .run(scenario.deadline === undefined ? poll() : deadline({ ms: scenario.deadline }, poll))
      .catch((error) => (/polling timed out/.test(error.message) ? "timeout" : ending(error).reason));
    assert.deepEqual({ starts, result }, scenario.expected);
  });
}

const isNever = () => false;

test("an outer call does not repeat polling that has timed out", async () => {
  const { clock, policy } = createVirtualPolicy();
  const poll = () => policy.pollUntil(() => "pending", isNever, { timeout: "3s" });
  const error = await captureRejection(clock.run(policy.run(poll, { idempotent: true })));
  assert.ok(error instanceof TimeoutError);
  assert.deepEqual([ending(error).reason, clock.now()], ["spent", 2900]);
});

test("an abort ends the wait between polls", async () => {
  const { clock, policy } = createVirtualPolicy();
  const controller = new AbortController();
  clock.timer(1500, () => controller.abort());
  const polling = policy.pollUntil(() => "pending", isNever, { timeout: "1h", signal: controller.signal });
  assert.equal(await captureRejection(clock.run(polling)), controller.signal.reason);
  assert.deepEqual([clock.now(), clock.pendingTimerCount], [1500, 0]);
});

test("an async predicate is awaited, and sees a fallback's result", async () => {
  const { clock, policy } = createVirtualPolicy({ retry: false });
  let fallbackCount = 0;
  const options = { ...RETRY_FLAKY, timeout: "1min", fallback: () => ++fallbackCount };
  assert.equal(await clock.run(policy.pollUntil(throwFlakyError, async (count) => count === 3, options)), 3);
});

test("invalid arguments are rejected by name", async () => {
  const poll = (...parameters) => new Policy().pollUntil(assert.fail, ...parameters);
  await assert.rejects(poll(isNever, {}), { key: "timeout" });
  await assert.rejects(poll(isNever, { timeout: "1s", interval: 5 }), { key: "interval" });
  await assert.rejects(poll(isNever, { timeout: "1s", intervall: "1s" }), /unknown option "intervall"/);
  await assert.rejects(poll({ timeout: "1s" }), /predicate must be a function/);
});
