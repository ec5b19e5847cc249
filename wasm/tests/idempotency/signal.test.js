import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import test from "node:test";
import { setImmediate as waitForImmediate } from "node:timers/promises";
import {
  deadline,
  ending,
  Idempotency,
  MemoryStore,
  OutcomeUnknown,
  Policy,
  remainingMs,
  StoreUnavailable,
  TimeoutError,
} from "yanagi";
import { withIdempotencyKey } from "yanagi/idempotency-key";
import { handler as withDeadline } from "yanagi/server";
import { reset, virtualClock } from "yanagi/testing";
import { MapStore } from "./map-store.js";
import { createDeferred, DeclinedError, failIfCalled, rejectWith } from "./support.js";

/** Creates an `Idempotency` whose swaps, from number `firstBlockedSwap` on, wait for `resumeStore`. */
function createFixture(options, firstBlockedSwap = 1) {
  const [store, resumed] = [new MapStore(), createDeferred()];
  let swapCount = 0;
  const swap = (request) =>
    ++swapCount < firstBlockedSwap ? store.swap(request) : resumed.then(() => store.swap(request));
  return {
    store,
    once: new Idempotency("s", { store: { swap }, ...options }),
    getSwapCount: () => swapCount,
    resumeStore: () => waitForImmediate(resumed.resolve()),
  };
}

const createInMemory = (options) =>
  new Idempotency("s", { store: new MemoryStore({ capacity: 9 }), ...options });
const isStoreTimeout = (error) => error instanceof StoreUnavailable && error.cause instanceof TimeoutError;

async function catchUnknownOutcome(signal) {
  const error = await new Policy()
    .run(failIfCalled, { classify: () => "ambiguous", signal })
    .catch((cause) => cause);
  assert.equal(ending(error).unknown, true);
}

test("with a hung store, run fails at the caller's deadline and rolls back the late claim", async (t) => {
  t.after(reset);
  const clock = virtualClock();
  const { once, store, getSwapCount, resumeStore } = createFixture();
  const call = deadline("60s", (signal) => once.run("k", failIfCalled, { signal }));
  const failedAt = assert.rejects(call, isStoreTimeout).then(() => clock.now());
  await clock.advance("61s");
  assert.equal(await failedAt, 60_000);
  await resumeStore();
  assert.deepEqual([getSwapCount(), store.values.size], [2, 0]);
  assert.equal(await once.run("k", () => 1), 1);
});

test("an abort during the claim throws its reason and rolls back the late claim", async () => {
  const [{ once, store, getSwapCount, resumeStore }, controller] = [createFixture(), new AbortController()];
  const call = once.run("k", failIfCalled, { signal: controller.signal });
  controller.abort(new DeclinedError());
  await assert.rejects(call, DeclinedError);
  await resumeStore();
  assert.deepEqual([getSwapCount(), store.values.size], [2, 0]);
});

test("a claim that is applied after storeTimeout and after the first rollback is rolled back", async () => {
  const [store, resumed] = [new MapStore(), createDeferred()];
  const swap = (request) => (request.value ? resumed.then(() => store.swap(request)) : store.swap(request));
  const once = new Idempotency("s", { store: { swap }, storeTimeout: "5ms" });
  await assert.rejects(once.run("k", failIfCalled), isStoreTimeout);
  await new Promise((resolve) => setTimeout(resolve, 10));
  await waitForImmediate(resumed.resolve());
  assert.equal(await new Idempotency("s", { store }).run("k", () => 1), 1);
});

test("an already aborted signal claims nothing", async () => {
  const { once, getSwapCount } = createFixture();
  const [store, signal] = [new MemoryStore({ capacity: 1 }), AbortSignal.abort(new DeclinedError())];
  for (const idempotency of [once, new Idempotency("s", { store })]) {
    await assert.rejects(idempotency.run("k", failIfCalled, { signal }), DeclinedError);
  }
  assert.deepEqual([getSwapCount(), store.size], [0, 0]);
  await assert.rejects(
    once.run("k", failIfCalled, { signal: 100 }),
    /signal must be an AbortSignal, got number/,
  );
});

test("an abort during the final write returns the result, and the write continues", async () => {
  const [{ once, resumeStore }, controller] = [createFixture({}, 2), new AbortController()];
  const call = once.run("k", () => 1, { signal: controller.signal });
  await waitForImmediate();
  controller.abort();
  assert.equal(await call, 1);
  await resumeStore();
  assert.equal(await once.run("k", failIfCalled), 1);
});

test("a hung final write is reported after storeTimeout, and the caller gets its result", async () => {
  const errors = [];
  const { once, resumeStore } = createFixture(
    { storeTimeout: "200ms", onError: (error) => errors.push(error) },
    2,
  );
  assert.equal(await once.run("k", () => 1), 1);
  assert.ok(isStoreTimeout(errors[0]));
  await resumeStore();
  assert.equal(await once.run("k", failIfCalled), 1);
});

test("the handler's signal inherits the deadline and the abort, and a late result is stored", async (t) => {
  t.after(reset);
  const [clock, once] = [virtualClock(), createInMemory()];
  const handler = async ({ signal, beginEffect }) => {
    const timeLeftMs = remainingMs(signal);
    await clock.sleep(150);
    assert.ok(signal.reason instanceof TimeoutError);
    assert.throws(beginEffect, TimeoutError);
    return timeLeftMs;
  };
  assert.equal(await clock.run(deadline("100ms", (signal) => once.run("k", handler, { signal }))), 100);
  assert.equal(await once.run("k", failIfCalled), 100);
});

test("an abort before beginEffect releases the key", async () => {
  const [once, controller] = [createInMemory({ marksEffect: true }), new AbortController()];
  const handler = ({ beginEffect }) => beginEffect(controller.abort(new DeclinedError()));
  await assert.rejects(once.run("k", handler, { signal: controller.signal }), DeclinedError);
  assert.equal(await once.run("k", () => 1), 1);
});

test("finished calls leave no listener on the caller's signal", async () => {
  const [once, { signal }] = [createInMemory(), new AbortController()];
  await Promise.all([1, 2, 2].map((key) => once.run(key, () => key, { signal })));
  assert.deepEqual(getEventListeners(signal, "abort"), []);
});

test("a caught unknown outcome prevents releaseOn from releasing the key", async () => {
  const inner = createInMemory();
  await assert.rejects(inner.run("k", rejectWith(new DeclinedError())), DeclinedError);
  const catchInnerRecord = (signal) =>
    assert.rejects(inner.run("k", failIfCalled, { signal }), OutcomeUnknown);
  const catchInInnerHandler = (signal) =>
    inner.run("other", (run) => catchUnknownOutcome(run.signal), { signal });
  for (const makeNestedCall of [catchUnknownOutcome, catchInnerRecord, catchInInnerHandler]) {
    const once = createInMemory({ releaseOn: DeclinedError });
    const handler = ({ signal }) => makeNestedCall(signal).then(rejectWith(new DeclinedError()));
    await assert.rejects(once.run("k", handler), DeclinedError);
    await assert.rejects(once.run("k", failIfCalled), OutcomeUnknown);
  }
});

const createPost = (headers) =>
  new Request("http://localhost/", { method: "POST", headers: { "idempotency-key": "k", ...headers } });

test("an unknown outcome caught through request.signal prevents an error status from releasing the key", async () => {
  let runCount = 0;
  const handleRequest = async (request) => {
    await catchUnknownOutcome(request.signal);
    return new Response(`${++runCount}`, { status: 502 });
  };
  const handler = withDeadline(withIdempotencyKey(createInMemory({ marksEffect: true }), handleRequest));
  for (const _ of [1, 2]) assert.equal(await (await handler(createPost())).text(), "1");
});

test("storeTimeout limits the middleware's wait for a hung store", async () => {
  const { once, store, resumeStore } = createFixture({ storeTimeout: "100ms", onError: () => {} });
  const handler = withDeadline(withIdempotencyKey(once, failIfCalled));
  assert.equal((await handler(createPost())).status, 503);
  await resumeStore();
  assert.equal(store.values.size, 0);
});
