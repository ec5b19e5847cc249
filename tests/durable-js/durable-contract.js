// Contract tests for durable stores, in addition to those shared with `MemoryStore`.

import { InFlight, LeaseLost, OutcomeUnknown, Policy, ResultLost, StoreUnavailable } from "yanagi";
import { contract } from "../../wasm/tests/idempotency/contract.js";
import {
  collectAll,
  createDeferred,
  createFactory,
  DeclinedError,
  failIfCalled,
  rejectWith,
} from "../../wasm/tests/idempotency/support.js";
import { sleep, waitUntil } from "./polling.js";

/** Wraps `store` so that each swap goes through `interceptor(send, swapNumber)`. */
function interceptSwaps(store, interceptor) {
  let count = 0;
  return {
    swap: (swap) => interceptor(() => store.swap(swap), ++count),
    unfinished: () => store.unfinished(),
  };
}

const readValue = async (store, key) => (await store.swap({ key })).found;

const durableContract = {
  async "a new key costs two swaps, and a duplicate one"(assert, createIdempotency, store) {
    let swapCount = 0;
    const once = createIdempotency({ store: interceptSwaps(store, (send) => ++swapCount && send()) });
    await once.run("k", async () => 1);
    assert.equal(swapCount, 2);
    await once.run("k", failIfCalled);
    assert.equal(swapCount, 3);
  },

  async "a result that cannot be stored still completes the record"(assert, createIdempotency) {
    const once = createIdempotency();
    const largest = new Uint8Array(384 * 1024).fill(7);
    await once.run("largest", () => largest);
    assert.deepEqual(await once.run("largest", failIfCalled), largest);
    for (const [key, result, expectedMessage] of [
      ["map", { items: new Map() }, /instance of Map/],
      ["large", "x".repeat(384 * 1024), /larger than 384 KiB/],
    ]) {
      assert.equal(await once.run(key, () => result), result);
      await assert.rejects(
        once.run(key, failIfCalled),
        (error) => error instanceof ResultLost && expectedMessage.test(error.message),
      );
    }
  },

  async "the lease is renewed in the store while the handler runs"(assert, createIdempotency, store) {
    const finish = createDeferred();
    const leases = new Set();
    const running = createIdempotency({ lease: "90ms" }).run("k", async ({ stableKey }) => {
      await waitUntil(async () => leases.add(`${await readValue(store, stableKey)}`).size > 3);
      return finish.resolve();
    });
    await Promise.all([finish, running]);
    assert.equal(await createIdempotency().run("k", failIfCalled), undefined);
  },

  async "a stale owner's completion or release does not modify the new owner's record"(
    assert,
    createIdempotency,
    store,
  ) {
    for (const [key, finishHandler] of [() => "A", rejectWith(new DeclinedError())].entries()) {
      const [started, resumed, reported] = [createDeferred(), createDeferred(), []];
      const pausedStore = interceptSwaps(store, (send, number) =>
        number === 1 ? send() : resumed.then(send),
      );
      const onError = (error) => reported.push(error);
      const first = createIdempotency({
        store: pausedStore,
        lease: "150ms",
        releaseOn: DeclinedError,
        onError,
      });
      const paused = first.run(key, () => resumed.then(finishHandler, started.resolve())).catch(() => {});
      await started;
      const takeOver = () => createIdempotency({ onUnknown: "rerun" }).run(key, () => "B");
      await waitUntil(() => takeOver().catch((error) => assert.ok(error instanceof InFlight)));
      resumed.resolve();
      await paused;
      assert.equal(await createIdempotency().run(key, failIfCalled), "B");
      assert.ok(reported.some((error) => error instanceof LeaseLost));
    }
  },

  async "a write that the client sent twice is treated as successful"(assert, createIdempotency, store) {
    const reported = [];
    const duplicatingStore = interceptSwaps(store, (send) =>
      send()
        .then(() => sleep(2))
        .then(send),
    );
    assert.equal(
      await createIdempotency({ store: duplicatingStore, onError: (e) => reported.push(e) }).run(
        "k",
        () => 1,
      ),
      1,
    );
    assert.equal(await createIdempotency().run("k", failIfCalled), 1);
    assert.deepEqual(reported, []);
  },

  async "a claim whose reply is lost does not run the handler, and is rolled back"(
    assert,
    createIdempotency,
    store,
  ) {
    const lossyStore = interceptSwaps(store, (send, number) =>
      number === 1 ? send().then(rejectWith(new DeclinedError())) : send(),
    );
    await assert.rejects(createIdempotency({ store: lossyStore }).run("k", failIfCalled), StoreUnavailable);
    await waitUntil(() =>
      createIdempotency()
        .run("k", () => true)
        .catch((error) => assert.ok(error instanceof InFlight)),
    );
  },

  async "a failed final write is retried, even after the caller has its result and the lease has expired"(
    assert,
    createIdempotency,
    store,
  ) {
    const failSwap = rejectWith(new DeclinedError());
    const flakyStore = interceptSwaps(store, (send, n) => (n === 2 || n === 3 ? failSwap() : send()));
    assert.equal(await createIdempotency({ store: flakyStore }).run("saved", () => 1), 1);
    assert.equal(await createIdempotency().run("saved", failIfCalled), 1);

    const caller = new AbortController();
    let isDown = true;
    const failingStore = interceptSwaps(store, (send, n) => {
      if (n === 3) caller.abort();
      return n > 1 && isDown ? failSwap() : send();
    });
    const once = createIdempotency({ store: failingStore, lease: "1ms" });
    assert.equal(await once.run("late", () => 2, { signal: caller.signal }), 2);
    const readOutcome = () =>
      createIdempotency()
        .run("late", failIfCalled)
        .catch((error) => error);
    await waitUntil(async () => (await readOutcome()) instanceof OutcomeUnknown);
    isDown = false;
    await waitUntil(async () => (await readOutcome()) === 2);
  },

  async "a write with no signal is attributed to its own handler only"(assert, createIdempotency) {
    const [once, started, written] = [
      createIdempotency({ marksEffect: true }),
      createDeferred(),
      createDeferred(),
    ];
    const failHandler = rejectWith(new DeclinedError());
    const idle = once.run("idle", () => written.then(failHandler, started.resolve()));
    await started;
    const write = () => new Policy().run(() => 1, { on: DeclinedError });
    await assert.rejects(
      once.run("writer", () => sleep(1).then(write).then(failHandler)),
      DeclinedError,
    );
    written.resolve();
    await assert.rejects(idle, DeclinedError);
    const records = await collectAll(once.unknown());
    assert.deepEqual(
      records.map(({ key, effect }) => [key, effect]),
      [["writer", "observed"]],
    );
  },

  async "expired records are cleaned up, and unknown records are retained"(assert, createIdempotency, store) {
    const once = createIdempotency({ ttl: "20ms" });
    await once.run("unknown", rejectWith(new DeclinedError())).catch(() => {});
    const key = await once.run("done", ({ stableKey }) => stableKey);
    let otherKey = 0;
    await waitUntil(
      async () => (await createIdempotency().run(++otherKey, () => true)) && !(await readValue(store, key)),
    );
    await assert.rejects(once.run("unknown", failIfCalled), OutcomeUnknown);
    assert.equal(await once.run("done", () => "again"), "again");
  },

  async "an invalid record or a newer record version prevents the handler from running"(
    assert,
    createIdempotency,
    store,
  ) {
    const key = await createIdempotency().run("k", ({ stableKey }) => stableKey);
    for (const [version, expectedMessage] of [
      [31, /newer version/],
      [65, /not an idempotency record/],
    ]) {
      await store.swap({ key, expected: await readValue(store, key), value: Uint8Array.of(version, 0) });
      await assert.rejects(createIdempotency().run("k", failIfCalled), expectedMessage);
    }
    assert.deepEqual(await collectAll(createIdempotency().unknown()), []);
  },
};

/** Pairs of a test name and a function that takes `assert` and a store. */
export const cases = Object.entries({ ...contract, ...durableContract }).map(([name, runTest]) => [
  name,
  (assert, store) => runTest(assert, createFactory(store), store),
]);
