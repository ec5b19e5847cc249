import assert from "node:assert/strict";
import test from "node:test";
import { Idempotency, MemoryStore, ResultLost, SnapshotError } from "yanagi";
import { ManualClock } from "./manual-clock.js";
import { collectAll } from "./support.js";

test("a running record is not evicted from a full store", () => {
  const store = new MemoryStore({ capacity: 2 });
  const answers = ["k1", "k2", "k3", "k1"].map((key) => store.claim("s", key).answer);
  assert.deepEqual(answers, ["fresh", "fresh", "full", "in_flight"]);
});

test("a ticket with an expired lease has no effect after a takeover", () => {
  const clock = new ManualClock();
  const store = new MemoryStore({ capacity: 2, lease: "1s", clock });
  const { ticket } = store.claim("s", "k");
  clock.advance(999);
  assert.equal(store.renew(ticket), true);
  clock.advance(999);
  assert.equal(store.claim("s", "k").answer, "in_flight");
  clock.advance(1);
  assert.equal(store.claim("s", "k").answer, "unknown");
  const second = store.takeOver("s", "k").ticket;
  assert.equal(store.complete(second, "B"), true);
  store.complete(second, "B again");
  assert.deepEqual(
    [store.complete(ticket, "A"), store.release(ticket), store.abandon(ticket)],
    [false, false, false],
  );
  assert.deepEqual(store.claim("s", "k"), { answer: "replay", result: "B" });
});

test("with slot reuse, a replay returns its own key's result and no key reruns within keepAtLeast", () => {
  const clock = new ManualClock();
  const store = new MemoryStore({ capacity: 16, keepAtLeast: "50ms", ttl: "400ms", clock });
  const [finished, seen] = [new Map(), new Set()];
  for (let step = 0, state = 1; step < 20_000; step++) {
    state = (state * 48271) % 2147483647;
    const key = state % 60;
    clock.advance(state % 7);
    const claim = store.claim("s", key);
    seen.add(claim.answer);
    if (claim.answer === "replay") assert.equal(claim.result, finished.get(key).step);
    if (claim.answer !== "fresh") continue;
    assert.ok(clock.time - (finished.get(key)?.at ?? -50) >= 50);
    if (state % 11 === 0) store.release(claim.ticket);
    else if (store.complete(claim.ticket, step)) finished.set(key, { step, at: clock.time });
  }
  assert.deepEqual([...seen].sort(), ["fresh", "full", "replay"]);
});

function createPopulatedStore() {
  const store = new MemoryStore({ capacity: 8, ttl: "1h" });
  const results = { json: { a: "\n" }, bytes: Uint8Array.of(10, 0), more: Uint8Array.of(3), none: undefined };
  for (const [key, result] of Object.entries({ ...results, map: new Map() })) {
    store.complete(store.claim("s", key, [key]).ticket, result);
  }
  return { store, results, running: store.claim("s", "running").ticket };
}

test("a snapshot restores records and results, and running records become unknown", async () => {
  const { store, results, running } = createPopulatedStore();
  for (const restored of [new MemoryStore({ capacity: 8 }), store]) {
    restored.restore(Buffer.from(store.snapshot()));
    for (const [key, result] of Object.entries(results)) {
      assert.deepEqual(restored.claim("s", key, [key]), { answer: "replay", result });
    }
    assert.equal(restored.claim("s", "json", "other").answer, "mismatch");
    assert.throws(() => restored.claim("s", "map", ["map"]), ResultLost);
    const unknown = await collectAll(new Idempotency("s", { store: restored }).unknown());
    assert.deepEqual(
      unknown.map(({ key }) => key),
      ["running"],
    );
  }
  assert.equal(store.complete(running), false);
});

test("elapsedMs counts toward the ttl of restored records", () => {
  const { store } = createPopulatedStore();
  store.restore(store.snapshot(), { elapsedMs: 3_600_000 });
  assert.equal(store.claim("s", "json", ["json"]).answer, "fresh");
});

test("a corrupt or oversized snapshot leaves the store unchanged", () => {
  const bytes = createPopulatedStore().store.snapshot();
  const store = new MemoryStore({ capacity: 2 });
  store.complete(store.claim("s", "k").ticket, 1);
  assert.throws(() => store.restore(bytes), /too small/);
  for (const corrupt of [
    bytes.subarray(1),
    bytes.subarray(0, -1),
    bytes.with(40, ~bytes[40]),
    new Uint8Array(0),
  ]) {
    assert.throws(() => store.restore(corrupt), SnapshotError);
  }
  assert.equal(store.claim("s", "k").result, 1);
});

test("invalid options are rejected", () => {
  for (const capacity of [undefined, 0, -1, 1.5, "10", 2 ** 32]) {
    assert.throws(() => new MemoryStore({ capacity }), /capacity must be/);
  }
  assert.throws(() => new MemoryStore({ capacity: 1, ttl: "1s", keepAtLeast: "2s" }), /longer than ttl/);
  assert.throws(() => new MemoryStore({ capacity: 1 }).claim("", "k"), /scope is empty/);
});
