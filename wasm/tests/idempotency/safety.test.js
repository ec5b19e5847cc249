// Which failures release a key, which requests match, and what a MemoryStore evicts.

import assert from "node:assert/strict";
import test from "node:test";
import {
  CircuitOpen,
  deadline,
  FunctionMismatch,
  Idempotency,
  MemoryStore,
  OutcomeUnknown,
  Policy,
  StoreFull,
} from "yanagi";
import { BatchFailed, batchHandler } from "yanagi/batch";
import { ManualClock } from "./manual-clock.js";
import { MapStore } from "./map-store.js";
import {
  collectAll,
  createDeferred,
  createOpenPolicy,
  DeclinedError,
  failIfCalled,
  rejectWith,
} from "./support.js";

const MINUTE_MS = 60_000;
const MIB = 1024 * 1024;
const ignoreError = () => {};
const options = { on: DeclinedError };
const openPolicy = await createOpenPolicy();
const callRejected = () => openPolicy.run(failIfCalled, options);
const writeOnce = (signal) => new Policy().run(() => "written", { ...options, signal });
const listEffects = async (once) =>
  (await collectAll(once.unknown())).map(({ key, effect }) => [key, effect]);

for (const [name, createStore] of Object.entries({
  memory: () => new MemoryStore({ capacity: 99 }),
  durable: () => new MapStore(),
})) {
  const createOnce = (options) => new Idempotency("s", { store: createStore(), ...options });

  test(`${name}: a handler that is a protected function releases its key unless it may have written`, async () => {
    const once = createOnce({ onError: ignoreError });
    await assert.rejects(once.run("rejected", openPolicy.protect(failIfCalled, options)), CircuitOpen);
    const fail = () => Promise.reject(new RangeError());
    const failAfterWrite = new Policy().protect(() => writeOnce().then(fail), options);
    await assert.rejects(once.run("written", failAfterWrite), RangeError);
    const withFallback = openPolicy.protect(failIfCalled, { ...options, fallback: fail });
    await assert.rejects(once.run("fallback", withFallback), RangeError);
    assert.deepEqual((await listEffects(once)).map(([key]) => key).sort(), ["fallback", "written"]);
    assert.equal(await once.run("rejected", () => 1), 1);
  });

  test(`${name}: with marksEffect, a rejected call releases the key, even after a read`, async () => {
    const once = createOnce({ marksEffect: true });
    const read = () => new Policy().run(() => 1, { ...options, idempotent: true });
    await assert.rejects(
      once.run("k", () => read().then(callRejected)),
      CircuitOpen,
    );
    assert.equal(await once.run("k", () => 1), 1);
  });

  for (const [signalName, write] of Object.entries({
    "the handler's signal": (run) => writeOnce(run.signal),
    "no signal": () => writeOnce(),
    "an unrelated signal": () => writeOnce(new AbortController().signal),
    "a deadline of its own": () => deadline("1min", writeOnce),
    "an inner Idempotency": () => createOnce().run("inner", () => writeOnce()),
  })) {
    test(`${name}: with marksEffect, a write with ${signalName} keeps the key unknown`, async () => {
      const once = createOnce({ marksEffect: true });
      const handler = async (run) => {
        await Promise.resolve();
        await write(run);
        await callRejected();
      };
      await assert.rejects(once.run("k", handler), CircuitOpen);
      await assert.rejects(once.run("k", failIfCalled), OutcomeUnknown);
      assert.deepEqual(await listEffects(once), [["k", "observed"]]);
    });
  }

  test(`${name}: a write with an outer signal, or one still in progress, keeps the key unknown`, async () => {
    const [once, finish] = [createOnce({ marksEffect: true }), createDeferred()];
    await assert.rejects(
      deadline("1min", (signal) => once.run("outer", () => writeOnce(signal).then(callRejected))),
    );
    await assert.rejects(
      once.run("active", () => Promise.all([new Policy().run(() => finish, options), callRejected()])),
    );
    finish.resolve();
    assert.deepEqual(await listEffects(once), [
      ["outer", "observed"],
      ["active", "observed"],
    ]);
  });

  test(`${name}: a concurrent handler's write does not prevent a release`, async () => {
    const [once, written] = [createOnce({ marksEffect: true }), createDeferred()];
    const rejected = once.run("rejected", () => written.then(callRejected));
    await once.run("writer", () => writeOnce());
    written.resolve();
    await assert.rejects(rejected, CircuitOpen);
    assert.equal(await once.run("rejected", () => 1), 1);
  });

  test(`${name}: without marksEffect, a rejected call leaves the key unknown and names the option`, async () => {
    const messages = [];
    const once = createOnce({ onError: (error) => messages.push(error.message) });
    await assert.rejects(once.run("k", callRejected), CircuitOpen);
    assert.deepEqual(await listEffects(once), [["k", "not_observed"]]);
    assert.match(messages.join(), /marksEffect/);
  });

  test(`${name}: a refund does not return the result of a charge`, async () => {
    const store = createStore();
    const once = createOnce({ store });
    const named = { charge: () => "charged", refund: () => "refunded", renamed: () => "charged again" };
    await once.run("k", named.charge);
    await assert.rejects(
      once.run("k", named.refund),
      (error) => error instanceof FunctionMismatch && /charge.*refund/.test(error.message),
    );
    assert.equal(await createOnce({ store }).run("k", named.renamed), "charged");
    assert.equal(await once.run("k", () => "anonymous"), "charged");
  });

  test(`${name}: a result with dates is replayed as an equal copy`, async () => {
    const once = createOnce();
    const result = {
      at: [new Date(0), new Date(-8e15)],
      text: "1970-01-01T00:00:00.000Z",
      escape: '\\u005a"',
      id: 2n ** 60n,
      none: null,
    };
    await once.run("k", () => result);
    const replayed = await once.run("k", failIfCalled);
    assert.deepEqual(replayed, result);
    assert.notEqual(replayed, result);
  });
}

function createMemoryFixture(storeOptions, options) {
  const [clock, warnings] = [new ManualClock(), []];
  const store = new MemoryStore({ capacity: 100, clock, ...storeOptions });
  const once = new Idempotency("s", { store, onError: (error) => warnings.push(error.message), ...options });
  /** Runs `handler` for 100 new keys, 10 s apart. */
  async function fillStore(handler) {
    for (let key = 0; key < 100; key++) {
      await once.run(key, handler).catch(ignoreError);
      clock.advance(10_000);
    }
  }
  return { clock, store, once, warnings, fillStore };
}

test("a written ttl holds in a full MemoryStore", async () => {
  for (const args of [[{ ttl: "24h" }], [{}, { ttl: "24h" }]]) {
    const { clock, once, fillStore } = createMemoryFixture(...args);
    await fillStore(() => "first");
    await assert.rejects(once.run("new", failIfCalled), StoreFull);
    assert.equal(await once.run(0, failIfCalled), "first");
    clock.advance(24 * 60 * MINUTE_MS);
    assert.equal(await once.run("new", () => 1), 1);
  }
});

test("with no ttl written, early evictions are counted, and logged once a minute", async () => {
  const { store, once, warnings, fillStore } = createMemoryFixture();
  await fillStore(() => "first");
  for (const key of ["a", "b", "c"]) await once.run(key, () => 1);
  assert.deepEqual(store.stats(), { bytes: 97 * 7 + 3, earlyEvictions: 3, unknownEvictions: 0 });
  assert.equal(warnings.length, 1);
  assert.match(warnings[0], /before their ttl.*capacity \(100\)/);
});

test("after an outage fills a MemoryStore with unknown records, new keys run", async () => {
  const { clock, store, once, warnings, fillStore } = createMemoryFixture();
  await fillStore(rejectWith(new DeclinedError()));
  assert.equal(await once.run("new", () => 1), 1);
  assert.match(warnings.join(), /unknown/);
  clock.advance(5 * MINUTE_MS);
  await once.run("newer", () => 2);
  assert.deepEqual(store.stats(), { bytes: 1, earlyEvictions: 1, unknownEvictions: 1 });
});

test("results are limited to 256 MiB by default, and are freed when they expire", async () => {
  const { clock, store, once } = createMemoryFixture({ capacity: 1000 });
  const result = new Uint8Array(MIB);
  for (let key = 0; key < 256; key++) await once.run(key, () => result);
  await assert.rejects(once.run("new", failIfCalled), {
    name: "StoreFull",
    message: /maxBytes \(268435456\)/,
  });
  clock.advance(48 * 60 * MINUTE_MS);
  await once.run("new", () => "small");
  assert.deepEqual([store.size, store.stats().bytes], [1, 7]);
});

test("maxBytes counts text and unserialized results, and evicts those older than keepAtLeast", async () => {
  for (const result of ["\u20ac".repeat(MIB / 2), new Map([[1, { data: new Uint8Array(MIB) }]])]) {
    const { clock, store, once } = createMemoryFixture({ maxBytes: 2 * MIB });
    for (const key of [1, 2]) await once.run(key, () => result);
    await assert.rejects(once.run(3, failIfCalled), StoreFull);
    clock.advance(5 * MINUTE_MS);
    await once.run(3, () => result);
    assert.deepEqual([store.size, store.stats().earlyEvictions], [2, 1]);
  }
  assert.throws(() => new MemoryStore({ capacity: 1, maxBytes: "1mb" }), /maxBytes must be/);
});

test("a snapshot keeps result sizes, handler names and observed effects", async () => {
  const { store, once } = createMemoryFixture();
  const handlers = { charge: () => "charged", refund: () => "refunded" };
  await once.run("done", handlers.charge);
  await assert.rejects(once.run("failed", () => writeOnce().then(callRejected)));
  const { bytes } = store.stats();
  store.restore(store.snapshot());
  assert.equal(store.stats().bytes, bytes);
  await assert.rejects(once.run("done", handlers.refund), FunctionMismatch);
  assert.deepEqual(await listEffects(once), [["failed", "observed"]]);
});

const createEvent = (...bodies) => ({
  Records: bodies.map((body) => ({ messageId: crypto.randomUUID(), body })),
});

test("batch: a failure is thrown unless reportBatchItemFailures is set, and the redelivery skips the rest", async () => {
  const processed = [];
  const once = new Idempotency("s", { store: new MapStore(), marksEffect: true });
  let isAvailable = false;
  const processRecord = ({ body }) => (body === "b" && !isAvailable ? callRejected() : processed.push(body));
  const handler = batchHandler(once, processRecord, { onError: ignoreError });
  const event = createEvent("a", "b", "c");
  const error = await handler(event).catch((error) => error);
  assert.ok(error instanceof BatchFailed && error.cause instanceof CircuitOpen);
  assert.deepEqual(error.itemIdentifiers, [event.Records[1].messageId]);
  isAvailable = true;
  assert.deepEqual(await handler(event), { batchItemFailures: [] });
  assert.deepEqual(processed, ["a", "c", "b"]);
  assert.throws(
    () => batchHandler(once, processRecord, { reportBatchItemFailures: "no" }),
    /must be a boolean/,
  );
});

test("batch: a rejected handler that is a protected function leaves no unknown record", async () => {
  const once = new Idempotency("s", { store: new MapStore() });
  const handler = batchHandler(once, openPolicy.protect(failIfCalled, options), { onError: ignoreError });
  await assert.rejects(handler(createEvent("a")), BatchFailed);
  assert.deepEqual(await listEffects(once), []);
});

test("batch: with key, an order that is published twice through SNS is a duplicate", async () => {
  const publish = (MessageId, order) =>
    JSON.stringify({
      Type: "Notification",
      MessageId,
      TopicArn: "arn:aws:sns:us-east-1:000000000000:orders",
      Message: JSON.stringify(order),
      Timestamp: `2026-01-0${MessageId}T00:00:00.000Z`,
    });
  let runCount = 0;
  const key = ({ body }) => JSON.parse(JSON.parse(body).Message).id;
  const once = new Idempotency("s", { store: new MapStore() });
  const handler = batchHandler(once, () => runCount++, { key, onError: ignoreError });
  await handler(createEvent(publish("1", { id: 7, cents: 1 }), publish("2", { id: 7, cents: 1 })));
  assert.equal(runCount, 1);
  const changed = createEvent(publish("3", { id: 7, cents: 2 }));
  await assert.rejects(handler(changed), (error) => error.cause.name === "PayloadMismatch");
});

test("batch: two consumers of one Idempotency do not acknowledge each other's messages", async () => {
  const once = new Idempotency("s", { store: new MapStore() });
  const options = { key: ({ body }) => body, onError: ignoreError };
  const [charge, refund] = [
    batchHandler(once, () => "charged", options),
    batchHandler(once, () => "refunded", options),
  ];
  await charge(createEvent("order"));
  await assert.rejects(refund(createEvent("order")), (error) => error.cause instanceof FunctionMismatch);
});

test("if the store stays down after the handler, the caller gets the result and onError one StoreUnavailable", async () => {
  const [store, reported] = [new MapStore(), []];
  const swap = (request) => (request.expected ? Promise.reject(new DeclinedError()) : store.swap(request));
  const once = new Idempotency("s", {
    store: { swap },
    storeTimeout: "300ms",
    onError: (error) => reported.push(error.name),
  });
  assert.equal(await once.run("k", () => 1), 1);
  assert.deepEqual(reported, ["StoreUnavailable"]);
});
