import assert from "node:assert/strict";
import test from "node:test";
import { CircuitOpen, correctCost, currentAttempt, Overloaded, Policy, RateLimited } from "yanagi";
import {
  captureRejection,
  createVirtualPolicy,
  RETRY_FLAKY,
  startScriptedServer,
  throwFlakyError,
} from "./support.js";

const HOURLY_QUOTA = { rate: { cost_limit: 100, per: "1h" } };
const runWithCost = (policy, cost, limitKey) => policy.run(() => "done", { ...RETRY_FLAKY, cost, limitKey });

test("a protected function computes its cost and key from its arguments", async () => {
  const { policy } = createVirtualPolicy(HOURLY_QUOTA);
  const complete = policy.protect((_tenant, prompt) => prompt.length, {
    ...RETRY_FLAKY,
    cost: (_tenant, prompt) => prompt.length / 4,
    limitKey: (tenant) => tenant,
  });
  assert.equal(await complete("a", "x".repeat(397)), 397);
  await assert.rejects(complete("a", "x"), RateLimited);
  assert.equal(await complete("b", "x"), 1);
});

test("an integer key and its text are the same key", async () => {
  const { policy } = createVirtualPolicy(HOURLY_QUOTA);
  await runWithCost(policy, 100, 7);
  for (const key of ["7", 7n]) await assert.rejects(runWithCost(policy, 1, key), RateLimited);
  assert.equal(await runWithCost(policy, 100, null), "done");
});

test("a cost that can never fit is an error, which no fallback hides", async () => {
  const { policy } = createVirtualPolicy(HOURLY_QUOTA);
  await assert.rejects(policy.run(assert.fail, { ...RETRY_FLAKY, cost: 101, fallback: () => "fallback" }), {
    name: "RangeError",
    message: "cost 101 can never fit in rate.cost_limit, which is 100",
  });
  assert.equal(policy.stats().calls, 0);
});

test("an invalid cost or key is an error, even under a policy with no limits", async () => {
  const policy = new Policy();
  for (const cost of [-1, Number.NaN, Infinity]) await assert.rejects(runWithCost(policy, cost), RangeError);
  for (const cost of ["1", null, () => 1]) await assert.rejects(runWithCost(policy, cost), TypeError);
  for (const key of [{}, 1.5, true]) await assert.rejects(runWithCost(policy, 1, key), /limitKey must be/);
});

test("an attempt corrects its own cost, after an await and with a reused options object", async () => {
  const { policy } = createVirtualPolicy(HOURLY_QUOTA);
  const options = { ...RETRY_FLAKY, cost: 100 };
  const call = policy.run(async ({ correctCost }) => correctCost(await 30), options);
  options.cost = 1;
  await call;
  await policy.protect(() => currentAttempt().correctCost(10), RETRY_FLAKY)();
  await assert.rejects(runWithCost(policy, 61), RateLimited);
  assert.equal(await runWithCost(policy, 60), "done");
});

test("a response's cost is corrected after its body is read", async (t) => {
  const { url } = await startScriptedServer(t, 200);
  const policy = new Policy({ ...HOURLY_QUOTA, concurrency: { max: 1 } });
  const send = (cost) => policy.fetch(url, undefined, { cost, limitKey: "a" });
  const response = await send(100);
  await response.text();
  await assert.rejects(send(1), RateLimited);
  assert.equal(correctCost(40, response), true);
  await (await send(60)).text();
  await assert.rejects(send(1), RateLimited);
  assert.equal(correctCost(0, new Response()), false);
});

test("a backlog of overestimates uses the quota, and emits one wait event for each call", async () => {
  const { clock, policy, events } = createVirtualPolicy({ rate: { cost_limit: 10_000 } });
  const startTimes = [];
  const operation = async (attempt) => {
    startTimes.push(clock.now());
    await clock.sleep(10);
    attempt.correctCost(100);
  };
  await clock.run(
    Promise.all(Array.from({ length: 500 }, () => policy.run(operation, { ...RETRY_FLAKY, cost: 400 }))),
  );
  const countStarts = (from, ms) => startTimes.filter((time) => time >= from && time < from + ms).length;
  assert.ok(startTimes.every((time) => countStarts(time, 1000) <= 100));
  assert.ok(countStarts(0, 4000) >= 360, `${countStarts(0, 4000)} calls in 4 s`);
  assert.equal(events.filter(({ type }) => type === "wait").length, 475);
});

test("each key queues alone, and statistics count every key", async () => {
  const { clock, policy } = createVirtualPolicy({ concurrency: { max: 1 }, max_limit_keys: 2 });
  const starts = [];
  const runCall = (limitKey) =>
    policy.run(() => starts.push(`${limitKey} ${clock.now()}`) && clock.sleep(100), {
      ...RETRY_FLAKY,
      limitKey,
    });
  const calls = ["a", "a", "a", "b", "b"].map(runCall);
  assert.deepEqual([policy.stats().inProgress, policy.stats().queued], [2, 3]);
  assert.ok((await captureRejection(runCall("c"))) instanceof Overloaded);
  await clock.run(Promise.all(calls));
  assert.deepEqual(starts.sort(), ["a 0", "a 100", "a 200", "b 0", "b 100"]);
  assert.deepEqual([policy.stats().inProgress, policy.stats().queued], [0, 0]);
});

test("a response holds its key's permit until its body ends", async (t) => {
  let finishBody;
  const { url } = await startScriptedServer(
    t,
    (response) => {
      response.write("start");
      finishBody = () => response.end();
    },
    200,
  );
  const policy = new Policy({ concurrency: { max: 1, queue: 0 } });
  const send = (limitKey) => policy.fetch(url, undefined, { limitKey });
  const streaming = await send("a");
  await assert.rejects(send("a"), Overloaded);
  await (await send("b")).text();
  finishBody();
  await streaming.text();
  await (await send("a")).text();
});

test("failures under any key open the shared breaker", async () => {
  const { policy } = createVirtualPolicy({ retry: false, breaker: { consecutive_failures: 2 }, rate: true });
  for (const limitKey of "ab")
    await captureRejection(policy.run(throwFlakyError, { ...RETRY_FLAKY, limitKey }));
  await assert.rejects(runWithCost(policy, 1, "c"), CircuitOpen);
});

test("an origin whose key has debt is not evicted", async () => {
  const policy = new Policy(
    { ...HOURLY_QUOTA, http: { max_origins: 1 } },
    { fetch: async () => new Response() },
  );
  const send = (host) => policy.fetch(`http://${host}.invalid/`, undefined, { cost: 100, limitKey: "a" });
  for (const host of ["one", "two", "three"]) await send(host);
  await assert.rejects(send("one"), RateLimited);
});
