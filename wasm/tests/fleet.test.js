// Policies that share a store, on a virtual clock. tests/durable-js has the real stores.

import assert from "node:assert/strict";
import test from "node:test";
import { build } from "esbuild";
import { CircuitOpen, Overloaded, Policy, RateLimited } from "yanagi";
import { toPolicyStore } from "yanagi/fleet";
import { VirtualClock } from "yanagi/testing";
import { MapStore } from "./idempotency/map-store.js";
import { captureRejection, FlakyError, hangForever, RETRY_FLAKY, throwFlakyError } from "./support.js";

const STRICT_BREAKER = { retry: false, breaker: { consecutive_failures: 2, open: "1s", jitter: false } };

/** Returns a store whose requests take 2 ms, and a function that creates the policy of one more process. */
function createFleet(t, document, options = {}) {
  const [clock, records] = [new VirtualClock(1_000_000), new MapStore()];
  const store = {
    requestCount: 0,
    intercept: undefined,
    async swap(swap) {
      store.requestCount++;
      await clock.sleep(2);
      return (await store.intercept?.(swap)) ?? records.swap(swap);
    },
  };
  const warn = t.mock.method(console, "warn", () => {});
  return {
    clock,
    store,
    listWarnings: () => warn.mock.calls.map((call) => call.arguments[0]),
    createPolicy: () =>
      new Policy({ name: "stock", ...document }, { clock, store: toPolicyStore(store), ...options }),
    runCall: (policy, options, operation = () => "done") =>
      clock.run(policy.run(operation, { ...RETRY_FLAKY, ...options })),
  };
}

async function openBreaker({ runCall }, policy) {
  for (let count = 0; count < 2; count++)
    await assert.rejects(runCall(policy, {}, throwFlakyError), FlakyError);
}

test("a store needs a name, and must bring the protocol", () => {
  assert.throws(() => new Policy({}, { store: toPolicyStore(new MapStore()) }), /must have a name/);
  for (const store of [new MapStore(), null, "redis://"])
    assert.throws(() => new Policy({ name: "stock" }, { store }), /toPolicyStore/);
  assert.throws(() => toPolicyStore({}), /store.swap must be a function/);
});

test("a new process learns that the breaker is open before its first call, and sends one probe", async (t) => {
  const fleet = createFleet(t, STRICT_BREAKER);
  await openBreaker(fleet, fleet.createPolicy());
  const policies = Array.from({ length: 5 }, fleet.createPolicy);
  await assert.rejects(fleet.runCall(policies[0], {}, assert.fail), CircuitOpen);
  assert.equal(policies[0].state, "open");

  await fleet.clock.advance("1100ms");
  let probeCount = 0;
  const probe = () => fleet.clock.sleep(100 * ++probeCount);
  await fleet.clock.run(Promise.allSettled(policies.map((policy) => policy.run(probe, RETRY_FLAKY))));
  assert.equal(probeCount, 1);
  assert.equal(await fleet.runCall(fleet.createPolicy()), "done");
  assert.deepEqual(fleet.listWarnings(), []);
});

test("healthy calls do not wait for the store, and an idle policy has no timer", async (t) => {
  const { clock, store, createPolicy, runCall } = createFleet(t, {});
  const policy = createPolicy();
  await runCall(policy);
  for (let count = 0; count < 500; count++) {
    const startTime = clock.now();
    assert.equal(await policy.run(() => clock.now(), RETRY_FLAKY), startTime);
    await clock.advance(4);
  }
  assert.ok(store.requestCount < 15, `${store.requestCount} requests`);
  await clock.advance(10);
  assert.equal(clock.pendingTimerCount, 0);
});

test("processes share one rate limit", async (t) => {
  const { clock, createPolicy } = createFleet(t, { rate: { limit: 20 } });
  const [startTimes, endTime] = [[], clock.now() + 10_000];
  const sendCalls = async (policy) => {
    while (clock.now() < endTime) await policy.run(() => startTimes.push(clock.now()), RETRY_FLAKY);
  };
  await clock.run(Promise.all(Array.from({ length: 4 }, () => sendCalls(createPolicy()))));
  const countStarts = (from, ms) => startTimes.filter((time) => time >= from && time < from + ms).length;
  assert.ok(startTimes.every((time) => countStarts(time, 1000) <= 20));
  assert.ok(countStarts(endTime - 10_000, 10_000) >= 180, `${startTimes.length} calls`);
});

test("processes share the cost limit of each key, and its corrections", async (t) => {
  const { clock, createPolicy, runCall } = createFleet(t, { rate: { cost_limit: 1000, per: "1h" } });
  await runCall(createPolicy(), { cost: 1000, limitKey: "a" });
  await runCall(createPolicy(), { cost: 10, limitKey: "b" }, (attempt) => attempt.correctCost(1000));
  await clock.advance(10);
  for (const limitKey of "ab")
    await assert.rejects(runCall(createPolicy(), { cost: 500, limitKey }), RateLimited);
  assert.equal(await runCall(createPolicy(), { cost: 500, limitKey: "c" }), "done");
});

test("a key with debt is not evicted, and an idle one is", async (t) => {
  const { clock, createPolicy, runCall } = createFleet(t, { rate: { limit: 5 }, max_limit_keys: 1 });
  const policy = createPolicy();
  await runCall(policy, { limitKey: "a" });
  await assert.rejects(runCall(policy, { limitKey: "b" }), Overloaded);
  await clock.advance("10s");
  assert.equal(await runCall(policy, { limitKey: "b" }), "done");
});

test("a Retry-After pause applies to the other processes' requests to that origin only", async (t) => {
  const fetch = async (url) =>
    new Response(null, url.endsWith("/busy") ? { status: 429, headers: { "retry-after": "60" } } : {});
  const { clock, createPolicy } = createFleet(t, { retry: { share_hint: true } }, { fetch });
  assert.equal((await clock.run(createPolicy().fetch("http://a.invalid/busy"))).status, 429);
  const other = createPolicy();
  await assert.rejects(clock.run(other.fetch("http://a.invalid/")), RateLimited);
  assert.equal((await clock.run(other.fetch("http://b.invalid/"))).status, 200);
});

test("open and reset act on every process and origin, including an origin that is new", async (t) => {
  const { clock, createPolicy } = createFleet(t, {}, { fetch: async () => new Response() });
  const [operator, worker] = [createPolicy(), createPolicy()];
  const send = (policy, host) => clock.run(policy.fetch(`http://${host}.invalid/`));
  await send(worker, "old");
  operator.open();
  assert.equal(operator.state, "open");
  await clock.advance("6s");
  for (const host of ["old", "new"]) await assert.rejects(send(worker, host), CircuitOpen);
  worker.reset();
  await clock.advance("6s");
  for (const host of ["old", "new"]) assert.equal((await send(operator, host)).status, 200);
});

test("a command that the store lost is sent again by a later request", async (t) => {
  const { clock, store, createPolicy } = createFleet(t, {}, { fetch: async () => new Response() });
  const policy = createPolicy();
  store.intercept = throwFlakyError;
  policy.open();
  await clock.advance("1s");
  store.intercept = undefined;
  await assert.rejects(clock.run(policy.fetch("http://a.invalid/")), CircuitOpen);
  await clock.advance("1s");
  await assert.rejects(clock.run(createPolicy().fetch("http://b.invalid/")), CircuitOpen);
});

for (const [fault, intercept] of [
  ["fails", throwFlakyError],
  ["hangs", hangForever],
]) {
  test(`a store that ${fault} fails no call, delays one by 50 ms at most, is logged once, and is rejoined`, async (t) => {
    const fleet = createFleet(t, STRICT_BREAKER);
    const { clock, store, listWarnings, runCall } = fleet;
    const policy = fleet.createPolicy();
    store.intercept = intercept;
    let totalDelayMs = 0;
    for (let count = 0; count < 100; count++) {
      const startTime = clock.now();
      assert.equal(await runCall(policy), "done");
      totalDelayMs += clock.now() - startTime;
      await clock.advance(100);
    }
    assert.ok(totalDelayMs <= 50, `${totalDelayMs} ms`);
    assert.match(listWarnings().join("\n"), /^yanagi: policy "stock": .*continuing with the last share$/);

    store.intercept = undefined;
    await clock.advance("6s");
    await runCall(policy);
    await clock.advance(10);
    assert.deepEqual(listWarnings().slice(1), ['yanagi: policy "stock": the store is available again']);
    await openBreaker(fleet, policy);
    await assert.rejects(runCall(fleet.createPolicy()), CircuitOpen);
  });
}

test("a failing store is logged once for all origins and limit keys", async (t) => {
  const { clock, store, createPolicy, listWarnings } = createFleet(
    t,
    { rate: { limit: 10 } },
    { fetch: async () => new Response() },
  );
  const policy = createPolicy();
  const sendRequests = async () => {
    for (const limitKey of ["a", "b", "c"])
      await clock.run(policy.fetch(`http://${limitKey}.invalid/`, undefined, { limitKey }));
    await clock.advance("1s");
  };
  store.intercept = throwFlakyError;
  await sendRequests();
  assert.equal(listWarnings().length, 1);
  store.intercept = undefined;
  await sendRequests();
  assert.match(listWarnings().slice(1).join("\n"), /^.*the store is available again$/);
});

test("a request that fails once is retried, so a new process still learns the state", async (t) => {
  const fleet = createFleet(t, STRICT_BREAKER);
  await openBreaker(fleet, fleet.createPolicy());
  fleet.store.intercept = () => {
    fleet.store.intercept = undefined;
    return throwFlakyError();
  };
  await assert.rejects(fleet.runCall(fleet.createPolicy()), CircuitOpen);
  assert.deepEqual(fleet.listWarnings(), []);
});

test("a wait for the store is not an event", async (t) => {
  const { createPolicy, runCall } = createFleet(t, {});
  const [policy, types] = [createPolicy(), []];
  policy.listen(({ type }) => types.push(type));
  await runCall(policy);
  assert.deepEqual(types, ["attempt", "outcome", "end"]);
});

test("storeTimeout sets how long a call waits for the store", async (t) => {
  const { clock, store, createPolicy, runCall } = createFleet(t, {}, { storeTimeout: "300ms" });
  store.intercept = hangForever;
  const startTime = clock.now();
  assert.equal(await runCall(createPolicy(), {}, () => clock.now() - startTime), 300);
});

test("a conflict that reports the expected value is not taken for a write", async (t) => {
  const fleet = createFleet(t, STRICT_BREAKER);
  let swapCount = 0;
  fleet.store.intercept = ({ expected }) =>
    swapCount++ % 2 ? undefined : { swapped: false, found: expected };
  await openBreaker(fleet, fleet.createPolicy());
  await assert.rejects(fleet.runCall(fleet.createPolicy()), CircuitOpen);
});

test("the step loop is woken when the store has replied", async (t) => {
  const { clock, createPolicy } = createFleet(t, {});
  let call;
  const woken = new Promise((onWake) => {
    call = createPolicy().start({ onWake });
  });
  assert.deepEqual(call.step, { kind: "wait", ms: 50, cause: "store" });
  await clock.run(woken);
  assert.equal(call.resume().kind, "attempt");
});

test("a call that is cancelled while it waits for the store ends at once", async (t) => {
  const { store, createPolicy } = createFleet(t, {});
  const controller = new AbortController();
  store.intercept = hangForever;
  const call = createPolicy().run(assert.fail, { ...RETRY_FLAKY, signal: controller.signal });
  controller.abort();
  assert.equal(await captureRejection(call), controller.signal.reason);
});

test("a new document keeps the policy's records, and a derived policy has its own", async (t) => {
  const fleet = createFleet(t, STRICT_BREAKER, { fetch: async () => new Response(null, { status: 503 }) });
  const send = (policy) => fleet.clock.run(policy.fetch("http://a.invalid/"));
  const policy = fleet.createPolicy();
  policy.reconfigure(STRICT_BREAKER);
  for (let count = 0; count < 2; count++) await send(policy);
  await assert.rejects(send(fleet.createPolicy()), CircuitOpen);
  assert.equal((await send(policy.derive("other"))).status, 503);
});

test("only a bundle with a store includes the protocol", async () => {
  const includesProtocol = async (contents) => {
    const options = { bundle: true, write: false, metafile: true, platform: "node", format: "esm" };
    const { metafile } = await build({ ...options, stdin: { contents, resolveDir: process.cwd() } });
    const [{ inputs }] = Object.values(metafile.outputs);
    return Object.entries(inputs).some(
      ([path, { bytesInOutput }]) => /fleet/.test(path) && bytesInOutput > 0,
    );
  };
  assert.equal(await includesProtocol('export * from "yanagi"'), false);
  assert.equal(await includesProtocol('export { RedisStore } from "yanagi/redis"'), true);
});
