// The scenarios of tests/conformance/streams, and what is specific to JavaScript's iterators.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { currentAttempt, deadline, ending, Policy, TimeoutError } from "yanagi";
import { reset, virtualClock } from "yanagi/testing";
import {
  captureRejection,
  collectGarbage,
  createVirtualPolicy,
  FlakyError,
  hangForever,
  RETRY_FLAKY,
  throwFlakyError,
} from "./support.js";

const scenarios = JSON.parse(
  readFileSync(new URL("../../tests/conformance/streams/scenarios.json", import.meta.url)),
);

for (const scenario of scenarios) {
  test(scenario.name, async (t) => {
    const clock = virtualClock();
    t.after(reset);
    const policy = new Policy(scenario.policy, { seed: 1 });
    const actual = { items: 0, attempts: 0, opens_breaker: false, spent: false, unknown: false };
    policy.listen(({ type }) => type === "breaker" && Object.assign(actual, { opens_breaker: true }));
    const readItems = policy.protect(
      async function* () {
        const { signal } = currentAttempt();
        for (const step of scenario.attempts.slice(0, ++actual.attempts).at(-1)) {
          if (step === "item") yield step;
          else if (typeof step === "number") await clock.sleep(step, signal);
          else throw Object.assign(new Error("read failed"), { outcome: step });
        }
      },
      { idempotent: scenario.idempotent, classify: (value) => value.outcome, signal: (signal) => signal },
    );
    const consume = async (signal) => {
      for await (const _ of readItems(signal)) {
        actual.items++;
        await clock.sleep(scenario.consumer ?? 0);
      }
    };
    await clock
      .run(scenario.deadline ? deadline({ ms: scenario.deadline }, consume) : consume())
      .catch((error) => {
        const { reason, spent, unknown } = ending(error);
        Object.assign(actual, { reason, spent, unknown });
      });
    assert.deepEqual(actual, { opens_breaker: false, spent: false, unknown: false, ...scenario.expected });
  });
}

async function collectItems(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

/** Returns a stream that never ends, and the state of its source. */
function createEndlessStream(policy, options = {}) {
  const source = { isClosed: false };
  const generate = function* () {
    source.signal = currentAttempt().signal;
    try {
      for (;;) yield "item";
    } finally {
      source.isClosed = true;
    }
  };
  return { source, stream: policy.protect(generate, { on: [], ...options })() };
}

const SINGLE_PERMIT = { concurrency: { max: 1, queue: 0 } };
const hasFreePermit = (policy) => policy.run(() => true, { on: [], fallback: () => false });

test("a sync generator is retried, receives sent values and returns its value", async () => {
  const { clock, policy } = createVirtualPolicy();
  const stream = policy.protect(function* (first) {
    if (currentAttempt().number === 1) throw new FlakyError();
    return yield first;
  }, RETRY_FLAKY)("tea");
  assert.deepEqual(await clock.run(stream.next()), { value: "tea", done: false });
  assert.deepEqual(await stream.next("rice"), { value: "rice", done: true });
});

test("policy.stream reads the iterable that a promise resolves with, from the first read", async () => {
  const { policy, events } = createVirtualPolicy();
  const stream = policy.stream(async () => new Blob(["tea"]).stream(), { idempotent: true });
  assert.deepEqual(events, []);
  assert.equal(Buffer.concat(await collectItems(stream)).toString(), "tea");
});

test("an operation that returns no iterable fails with a TypeError", async () => {
  await assert.rejects(
    new Policy().stream(() => 12, { on: [] }).next(),
    /must return an iterable, got number/,
  );
});

test("a fallback replaces a stream only before its first item", async () => {
  const { clock, policy } = createVirtualPolicy({ breaker: false });
  const readItems = policy.protect(
    async function* (items) {
      yield* items;
      await throwFlakyError();
    },
    { ...RETRY_FLAKY, fallback: (_cause, _ending, items) => ["cached", items.length] },
  );
  assert.deepEqual(await clock.run(collectItems(readItems([]))), ["cached", 0]);
  await assert.rejects(collectItems(readItems(["tea"])), FlakyError);
});

test("a source whose first item is classified as a failure is closed", async () => {
  const { clock, policy } = createVirtualPolicy();
  const closedNumbers = [];
  const generate = async function* ({ number }) {
    try {
      yield number < 2 ? "busy" : "tea";
    } finally {
      closedNumbers.push(number);
    }
  };
  const stream = policy.stream(generate, { classify: (item) => (item === "busy" ? "transient" : undefined) });
  assert.deepEqual([await clock.run(collectItems(stream)), closedNumbers], [["tea"], [1, 2]]);
});

test("a stream is never hedged", async () => {
  const { clock, policy } = createVirtualPolicy({ hedge: { after: "10ms" } });
  let startCount = 0;
  const open = () => clock.sleep(500).then(() => [++startCount]);
  assert.deepEqual(await clock.run(collectItems(policy.stream(open, { idempotent: true }))), [1]);
  await clock.advance(1000);
  assert.equal(startCount, 1);
});

test("leaving the loop closes the source and releases the permit", async () => {
  const policy = new Policy(SINGLE_PERMIT);
  const { source, stream } = createEndlessStream(policy);
  for await (const _ of stream) {
    assert.equal(await hasFreePermit(policy), false);
    break;
  }
  assert.deepEqual([source.isClosed, source.signal.aborted, await hasFreePermit(policy)], [true, true, true]);
});

test("a stream that is garbage-collected releases its permit", async () => {
  const policy = new Policy(SINGLE_PERMIT);
  await createEndlessStream(policy, { signal: new AbortController().signal }).stream.next();
  await collectGarbage();
  assert.equal(await hasFreePermit(policy), true);
});

test("an abort between reads releases the permit and fails the next read", async () => {
  const [policy, controller] = [new Policy(SINGLE_PERMIT), new AbortController()];
  const { source, stream } = createEndlessStream(policy, { signal: controller.signal });
  await stream.next();
  controller.abort();
  assert.deepEqual([source.isClosed, await hasFreePermit(policy)], [true, true]);
  const error = await captureRejection(stream.next());
  assert.deepEqual([error, ending(error).reason], [controller.signal.reason, "cancelled"]);
});

test("a later read shares the stream's permit with a nested call", async () => {
  const policy = new Policy(SINGLE_PERMIT);
  const generate = async function* () {
    yield true;
    yield await hasFreePermit(policy);
  };
  assert.deepEqual(await collectItems(policy.stream(generate, { on: [] })), [true, true]);
});

test("an idle timeout aborts the signal and releases the permit of a source that ignores it", async () => {
  const { clock, policy } = createVirtualPolicy({ ...SINGLE_PERMIT, timeout: { idle: "1s" } });
  let attemptSignal;
  const generate = async function* ({ signal }) {
    attemptSignal = signal;
    yield "tea";
    await hangForever();
  };
  const error = await captureRejection(clock.run(collectItems(policy.stream(generate, { on: [] }))));
  assert.ok(error instanceof TimeoutError);
  assert.deepEqual([clock.now(), attemptSignal.reason, await hasFreePermit(policy)], [1000, error, true]);
});
