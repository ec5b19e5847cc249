import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import test from "node:test";
import { ending, Idempotency, InFlight, LeaseLost, MemoryStore, OutcomeUnknown, StoreFull } from "yanagi";
import { reset } from "yanagi/testing";
import { contract } from "./contract.js";
import { ManualClock } from "./manual-clock.js";
import { createDeferred, createFactory, DeclinedError, failIfCalled, rejectWith } from "./support.js";

for (const [name, runTest] of Object.entries(contract)) {
  test(`memory: ${name}`, () => runTest(assert, createFactory(new MemoryStore({ capacity: 100 }))));
}

function createFixture(options, capacity = 10) {
  const clock = new ManualClock();
  const store = new MemoryStore({ capacity, clock });
  return { clock, store, once: new Idempotency("charge", { store, ...options }) };
}

test("the lease is renewed while the handler runs, and no timer outlives it", async () => {
  const [{ clock, once }, finish] = [createFixture(), createDeferred()];
  const running = once.run("k", () => finish);
  clock.advance(3_600_000);
  await assert.rejects(once.run("k", failIfCalled), InFlight);
  finish.resolve(1);
  assert.equal(await running, 1);
  assert.equal(clock.timers.size, 0);
});

test("after a takeover, the previous owner gets LeaseLost and cannot overwrite the result", async () => {
  const reported = [];
  const [{ clock, once }, finish] = [
    createFixture({ onError: (error) => reported.push(error) }),
    createDeferred(),
  ];
  let run;
  const paused = once.run("k", (currentRun) => {
    run = currentRun;
    return finish;
  });
  clock.time += 60_000;
  assert.equal(await once.run("k", () => "B", { onUnknown: "rerun" }), "B");
  const aborted = new Promise((resolve) => run.signal.addEventListener("abort", resolve));
  clock.advance(0);
  await aborted;
  assert.throws(run.beginEffect, LeaseLost);
  finish.resolve("A");
  assert.equal(await paused, "A");
  assert.equal(await once.run("k", failIfCalled), "B");
  assert.ok(reported.length === 1 && reported[0] instanceof LeaseLost);
});

test("a full store throws StoreFull with the needed capacity", async () => {
  const { clock, once } = createFixture({}, 2);
  await once.run("a", () => 1);
  clock.advance(60_000);
  await once.run("b", () => 2);
  await assert.rejects(
    once.run("c", failIfCalled),
    (error) => error instanceof StoreFull && error.neededCapacity === 10,
  );
  clock.advance(240_000);
  assert.equal(await once.run("c", () => 3), 3);
  assert.equal(await once.run("b", failIfCalled), 2);
});

test("scopes in one store have independent ttl values", async () => {
  const { clock, store, once } = createFixture();
  const shortLived = new Idempotency("short-lived", { store, ttl: "1s" });
  for (const idempotency of [once, shortLived]) await idempotency.run("k", async () => "first");
  clock.advance(1000);
  assert.equal(await shortLived.run("k", () => "second"), "second");
  assert.equal(await once.run("k", failIfCalled), "first");
});

test("a MemoryStore replays a non-serializable result by reference", async () => {
  const [{ once }, result] = [createFixture(), new Map([[1, new Date(0)]])];
  await once.run("k", () => result);
  assert.equal(await once.run("k", failIfCalled), result);
});

test("the stable key is the SHA-256 of the length-prefixed scope and key", async () => {
  const expected = createHash("sha256").update("\0\0\0\0\0\0\0\x06charge\0\0\0\0\0\0\0\x0242").digest("hex");
  assert.equal(await createFixture().once.run(42, ({ stableKey }) => stableKey), expected);
});

test("OutcomeUnknown has an ending with unknown set", async () => {
  const { once } = createFixture();
  await assert.rejects(once.run("k", rejectWith(new DeclinedError())));
  assert.equal(ending(await once.run("k", failIfCalled).catch((error) => error)).unknown, true);
});

test("a throwing or async releaseOn does not release the key, and errors in onError are ignored", async () => {
  for (const [releaseOn, onError] of [
    [failIfCalled, failIfCalled],
    [failIfCalled, async () => failIfCalled()],
    [async () => false, failIfCalled],
  ]) {
    const { once } = createFixture({ releaseOn, onError });
    await assert.rejects(once.run("k", rejectWith(new DeclinedError())), DeclinedError);
    await assert.rejects(once.run("k", failIfCalled), OutcomeUnknown);
  }
});

test("a handler that returns a generator is rejected", async () => {
  const { once } = createFixture();
  await assert.rejects(
    once.run("a", function* () {}),
    /consume it inside/,
  );
  await assert.rejects(
    once.run("b", async () => (async function* () {})()),
    /consume it inside/,
  );
});

test("reset() clears an existing MemoryStore", async () => {
  const { once } = createFixture();
  await once.run("k", () => 1);
  reset();
  assert.equal(await once.run("k", () => 2), 2);
});

test("invalid arguments throw a descriptive error before the key is claimed", async () => {
  const { once, store } = createFixture();
  for (const key of ["", undefined, null])
    await assert.rejects(once.run(key, failIfCalled), /empty or missing/);
  for (const key of [{}, 1.5, 2 ** 53, Number.NaN, true])
    await assert.rejects(once.run(key, failIfCalled), /must be a string/);
  await assert.rejects(once.run("\ud800", failIfCalled), /well-formed/);
  await assert.rejects(once.run("k", Promise.resolve()), /must be a function/);
  await assert.rejects(once.run("k", failIfCalled, { paylod: 1 }), /unknown option "paylod"/);
  await assert.rejects(once.run("k", failIfCalled, { payload: { cart: new Map() } }), /instance of Map/);
  await assert.rejects(once.transaction("k", failIfCalled), /must support transactions/);
  assert.equal(store.size, 0);

  assert.throws(() => new Idempotency("", { store }), /scope is empty/);
  assert.throws(() => new Idempotency(undefined, { store }), /scope must be a string/);
  assert.throws(() => new Idempotency("s"), /store must be/);
  assert.throws(() => new Idempotency("s", { store, ttl: 60 }), { name: "ConfigError", key: "ttl" });
  assert.throws(() => new Idempotency("s", { store, lease: "0s" }), /longer than zero/);
  assert.throws(() => new Idempotency("s", { store, onUnknown: "retry" }), /onUnknown must be/);
  assert.throws(() => new Idempotency("s", { store, releaseOn: ["ECONNREFUSED"] }), /releaseOn must be/);
});

test("a JSON payload of any size has the fingerprint of its UTF-8 bytes", async () => {
  const { once } = createFixture();
  for (const length of [1, 21_843, 21_844, 70_000]) {
    const payload = "€".repeat(length);
    await once.run(length, () => length, { payload });
    assert.equal(await once.run(length, failIfCalled, { payload: Buffer.from(`"${payload}"`) }), length);
  }
});
