import assert from "node:assert/strict";
import test from "node:test";
import { Backoff, deadline, ending, Policy, TimeoutError } from "yanagi";
import { listener } from "yanagi/node";
import { handler } from "yanagi/server";
import { injectFaults } from "yanagi/testing";
import {
  captureRejection,
  createVirtualPolicy,
  hangForever,
  RETRY_FLAKY,
  throwFlakyError,
} from "./support.js";

const policy = new Policy({}, { fetch: () => assert.fail("the request must not be sent") });
const failTest = () => assert.fail("the function must not be called");

const MISSPELLED_CALLS = {
  run: ["idempotant", (options) => policy.run(failTest, { on: [], ...options })],
  protect: ["idempotant", (options) => policy.protect(failTest, { on: [], ...options })],
  fetch: ["idempotant", (options) => policy.fetch("http://127.0.0.1/", {}, options)],
  start: ["idempotant", (options) => policy.start(options)],
  Policy: ["endpoint", (options) => new Policy({}, options)],
  derive: ["endpoint", (options) => policy.derive("copy", {}, options)],
  "an endpoint": ["wieght", (options) => new Policy({}, { endpoints: [{ address: "a", ...options }] })],
  Backoff: ["sead", (options) => new Backoff({}, options)],
  deadline: ["singal", (options) => deadline("1s", failTest, options)],
  "a report": [
    "hint",
    (fields) => policy.run(() => 1, { classify: () => ({ outcome: "throttled", ...fields }) }),
  ],
  handler: ["onerror", (options) => handler(failTest, options)],
  listener: ["onerror", (options) => listener(failTest, options)],
  injectFaults: ["hangs", (options) => injectFaults({ rate: 0, ...options })],
};

for (const [name, [option, call]] of Object.entries(MISSPELLED_CALLS)) {
  test(`${name} names an unknown option`, async () => {
    await assert.rejects(async () => call({ [option]: 1 }), {
      name: "TypeError",
      message: new RegExp(`^unknown option "${option}"`),
    });
  });
}

test("a fallback that is not a function is rejected before the first attempt", async () => {
  await assert.rejects(policy.run(failTest, { on: [], fallback: "cached" }), /fallback must be a function/);
});

test("an async classify is rejected by name", async () => {
  await assert.rejects(
    policy.run(() => 1, { classify: async () => "success" }),
    /`classify` must not be async/,
  );
});

test("an async listener runs, and its rejection is logged", async (t) => {
  const logged = new Promise((resolve) => t.mock.method(console, "error", (_, error) => resolve(error)));
  const observed = new Policy();
  observed.listen(async ({ to }) => {
    await null;
    throw new Error(to);
  });
  observed.open();
  assert.equal((await logged).message, "open");
});

test("a generator function is rejected as a listener", () => {
  assert.throws(() => policy.listen(function* () {}), /listener must not be a generator/);
  assert.throws(() => policy.listen(async function* () {}), /listener must not be a generator/);
});

test("timeout shortens a call, and cannot extend it", async () => {
  for (const [timeout, expectedMs] of [
    ["300ms", 300],
    ["1min", 2000],
  ]) {
    const { clock, policy } = createVirtualPolicy({ timeout: { total: "2s", attempt: "2s" } });
    const error = await captureRejection(clock.run(policy.run(hangForever, { on: [], timeout })));
    assert.ok(error instanceof TimeoutError);
    assert.equal(clock.now(), expectedMs);
  }
});

test("timeout bounds the retries of a call", async () => {
  const { clock, policy } = createVirtualPolicy({ retry: { base: "1s", jitter: "none" } });
  const call = policy.run(throwFlakyError, { ...RETRY_FLAKY, timeout: "2s" });
  const { reason, attempts } = ending(await captureRejection(clock.run(call)));
  assert.deepEqual([reason, attempts], ["deadline", 2]);
});

test("a timeout with no unit is rejected by name", async () => {
  await assert.rejects(policy.run(failTest, { on: [], timeout: 5 }), { name: "ConfigError", key: "timeout" });
});

test("a call that is not idempotent retries its own timeout only if on lists TimeoutError", async () => {
  for (const [on, expected] of [
    [Error, 1],
    [() => true, 1],
    [[Error, TimeoutError], 4],
  ]) {
    const { clock, policy } = createVirtualPolicy({ timeout: { attempt: "1s" }, breaker: false });
    assert.equal(
      ending(await captureRejection(clock.run(policy.run(hangForever, { on })))).attempts,
      expected,
    );
  }
});
