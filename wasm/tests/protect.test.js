import assert from "node:assert/strict";
import test from "node:test";
import { currentAttempt, deadline, Policy } from "yanagi";
import {
  captureRejection,
  createVirtualPolicy,
  FlakyError,
  hangForever,
  RETRY_FLAKY,
  throwFlakyError,
} from "./support.js";

test("every attempt receives the call's arguments and this", async () => {
  const { clock, policy } = createVirtualPolicy();
  const calls = [];
  const store = {
    read: policy.protect(async function readStock(sku, count) {
      if (calls.push([this, sku, count, currentAttempt().number]) < 2) throw new FlakyError();
      return count;
    }, RETRY_FLAKY),
  };
  assert.equal(await clock.run(store.read("tea", 12)), 12);
  assert.deepEqual(calls, [
    [store, "tea", 12, 1],
    [store, "tea", 12, 2],
  ]);
  assert.deepEqual([store.read.name, store.read.length], ["readStock", 2]);
});

test("the fallback receives the cause, the ending and the arguments of its own call", async () => {
  const { clock, policy } = createVirtualPolicy({ breaker: false });
  const fallback = (cause, { reason }, ...args) => [cause.message, reason, ...args];
  const read = policy.protect(throwFlakyError, { ...RETRY_FLAKY, fallback });
  assert.deepEqual(await clock.run(Promise.all([read("tea", 1), read("rice")])), [
    ["down", "attempts", "tea", 1],
    ["down", "attempts", "rice"],
  ]);
});

test("options are computed from each call's arguments", async () => {
  const { policy, events } = createVirtualPolicy();
  const getTimeoutMs = policy.protect(() => currentAttempt().timeoutMs, {
    on: [],
    timeout: ({ timeout }) => timeout,
    requestId: ({ id }) => id,
  });
  assert.equal(await getTimeoutMs({ id: "first", timeout: "250ms" }), 250);
  assert.equal(await getTimeoutMs({ id: "second" }), 10_000);
  assert.deepEqual([...new Set(events.map(({ requestId }) => requestId))], ["first", "second"]);
});

test("a signal in the arguments cancels the call and passes its deadline", async () => {
  const policy = new Policy();
  const options = { on: [], signal: (signal) => signal };
  assert.ok(
    (await deadline(
      "2s",
      policy.protect(() => currentAttempt().timeoutMs, options),
    )) <= 2000,
  );
  const controller = new AbortController();
  const call = policy.protect(hangForever, options)(controller.signal);
  controller.abort();
  assert.equal(await captureRejection(call), controller.signal.reason);
});

test("an error from a computed option rejects the call", async () => {
  const read = new Policy().protect(() => 1, { on: [], route: (order) => order.route });
  await assert.rejects(read(), TypeError);
});

test("currentAttempt is restored after a nested call, and throws after an await", async () => {
  const policy = new Policy();
  const inner = policy.protect(currentAttempt, { on: [] });
  const outer = policy.protect(
    async () => {
      const attempt = currentAttempt();
      const innerCall = inner();
      assert.equal(currentAttempt(), attempt);
      assert.notEqual(await innerCall, attempt);
      currentAttempt();
    },
    { on: [] },
  );
  await assert.rejects(outer(), /before its first await/);
});

test("invalid arguments throw when the function is wrapped", () => {
  const policy = new Policy();
  assert.throws(() => policy.protect(RETRY_FLAKY), /must be a function, got Object/);
  assert.throws(() => policy.protect(() => 1), /`on`/);
});
