// On the fast path, the policy counts a call only after it has ended. That must not be observable.

import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import test from "node:test";
import { Policy } from "yanagi";
import {
  captureRejection,
  createShortDelayPolicy,
  FlakyError,
  hangForever,
  RETRY_FLAKY,
  waitUntil,
} from "./support.js";

function createHealthyPolicy(document) {
  const clock = { time: 0, now: () => clock.time };
  const policy = new Policy(document, { clock, seed: 1 });
  for (let call = 0; call < 3; call++) policy.start().report(1, "success");
  return { clock, policy };
}

test("a call is counted once, from its start", () => {
  const { policy } = createHealthyPolicy();
  const getCounts = ({ calls, attempts, successes } = policy.stats()) => [calls, attempts, successes];
  const [succeeding, failing] = [policy.start(), policy.start()];
  assert.deepEqual(getCounts(), [5, 5, 3]);
  succeeding.report(1, "success");
  failing.report(1, "permanent");
  assert.deepEqual(getCounts(), [5, 5, 4]);
});

test("a call in progress keeps its deadline when the settings change", () => {
  const { clock, policy } = createHealthyPolicy({ timeout: { total: "1s" } });
  const call = policy.start();
  policy.reconfigure({ timeout: { total: "1h" } });
  clock.time = 1000;
  assert.equal(call.report(1, "transient").reason, "deadline");
});

test("a timestamp read on the fast path still applies after the clock goes backwards", () => {
  const { clock, policy } = createHealthyPolicy({ timeout: { total: "1s" } });
  const call = policy.start();
  clock.time = 1000;
  policy.start().report(1, "success");
  clock.time = 1;
  assert.equal(call.report(1, "transient").reason, "deadline");
});

// These use the system clock, on which an attempt gets its abort listener only after its first millisecond.

const countAbortListeners = (signal) => getEventListeners(signal, "abort").length;

/** Starts a call with a new signal. `abort` resolves once the call has rejected with the signal's reason. */
function startAbortableCall(policy, operation, options) {
  const controller = new AbortController();
  const { signal } = controller;
  const rejection = captureRejection(policy.run(operation, { ...RETRY_FLAKY, ...options, signal }));
  const abort = async () => {
    controller.abort(new Error("stop"));
    assert.equal(await rejection, signal.reason);
    assert.equal(countAbortListeners(signal), 0);
  };
  return { signal, abort };
}

for (const timeout of [false, { attempt: "1h", total: "1h" }]) {
  test(`an abort cancels an operation that ignores it, with timeouts ${timeout ? "on" : "off"}`, async () => {
    const policy = new Policy({ timeout });
    await Promise.all([1, 2, 3].map(() => startAbortableCall(policy, hangForever).abort()));
    const { signal, abort } = startAbortableCall(policy, hangForever);
    await waitUntil(() => countAbortListeners(signal) === 1);
    await abort();
    const { calls, attempts, successes } = policy.stats();
    assert.deepEqual([calls, attempts, successes], [4, 4, 0]);
  });
}

test("an attempt's signal aborts synchronously, whether it is read before or after the abort", async () => {
  for (const isReadBefore of [true, false]) {
    let attempt;
    const { signal, abort } = startAbortableCall(new Policy(), (started) => {
      attempt = started;
      if (isReadBefore) assert.equal(attempt.signal.aborted, false);
      return hangForever();
    });
    const aborted = abort();
    assert.deepEqual([attempt.signal.aborted, attempt.signal.reason], [true, signal.reason]);
    await aborted;
  }
});

test("a result that is not delivered before the abort is discarded", async () => {
  const discarded = [];
  await startAbortableCall(new Policy(), () => "late", {
    discard: (result) => discarded.push(result),
  }).abort();
  assert.deepEqual(discarded, ["late"]);
});

test("an abort releases the concurrency permit synchronously", async () => {
  const policy = new Policy({ concurrency: { max: 1, queue: 0 } });
  const aborted = startAbortableCall(policy, hangForever).abort();
  assert.equal(await policy.run(() => "admitted", RETRY_FLAKY), "admitted");
  await aborted;
});

test("an abort ends the wait after the first attempt", async () => {
  const policy = new Policy({ timeout: false, retry: { base: "1h", cap: "1h", jitter: "none" } });
  const waiting = new Promise((resolve) => policy.listen(({ type }) => type === "wait" && resolve()));
  const { abort } = startAbortableCall(policy, () => Promise.reject(new FlakyError()));
  await waiting;
  await abort();
});

test("a call that outlasts its first millisecond leaves no abort listener", async () => {
  const { signal } = new AbortController();
  await new Policy().run(() => waitUntil(() => countAbortListeners(signal) === 1), {
    ...RETRY_FLAKY,
    signal,
  });
  assert.equal(countAbortListeners(signal), 0);
});

test("an abort by a listener of the first attempt prevents the operation", async () => {
  const [policy, controller] = [new Policy(), new AbortController()];
  policy.listen(() => controller.abort());
  let callCount = 0;
  const call = policy.run(() => callCount++, { ...RETRY_FLAKY, signal: controller.signal });
  assert.deepEqual([await captureRejection(call), callCount], [controller.signal.reason, 0]);
});

test("the events of a call share one request id, whether or not it leaves the fast path", async () => {
  for (const [failureCount, expected] of [
    [0, "attempt outcome end"],
    [1, "attempt outcome wait attempt outcome end"],
  ]) {
    const [policy, events] = [createShortDelayPolicy({ retry: { jitter: "none" } }), []];
    policy.listen((event) => events.push(event));
    await policy.run(({ number }) => number > failureCount || Promise.reject(new FlakyError()), RETRY_FLAKY);
    assert.equal(events.map(({ type }) => type).join(" "), expected);
    assert.equal(new Set(events.map(({ requestId }) => requestId)).size, 1);
    assert.match(events[0].requestId, /^[\da-f-]{36}$/);
  }
});

test("each call's events have a different request id", async () => {
  const [policy, ids] = [new Policy(), new Set()];
  policy.listen(({ requestId }) => ids.add(requestId));
  for (let count = 0; count < 1000; count++) await policy.run(() => {}, RETRY_FLAKY);
  assert.equal(ids.size, 1000);
});
