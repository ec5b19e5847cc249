import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { execFileSync } from "node:child_process";
import { getEventListeners } from "node:events";
import test from "node:test";
import { CircuitOpen, ending, Policy, Rejected, TimeoutError } from "yanagi";
import {
  captureRejection,
  collectGarbage,
  createShortDelayPolicy,
  createVirtualPolicy,
  FlakyError,
  hangForever,
  RETRY_FLAKY,
  throwFlakyError,
} from "./support.js";

test("a listed error is retried, and the last one is thrown unchanged", async () => {
  const { clock, policy } = createVirtualPolicy();
  const thrown = [];
  const error = await captureRejection(
    clock.run(
      policy.run(() => {
        thrown.push(new FlakyError());
        throw thrown.at(-1);
      }, RETRY_FLAKY),
    ),
  );
  assert.equal(error, thrown[3]);
  assert.deepEqual(ending(error), {
    reason: "attempts",
    attempts: 4,
    retryAfterMs: undefined,
    spent: true,
    unknown: false,
  });
  assert.equal(ending(new Error("wrapped", { cause: error })).reason, "attempts");
  const { calls, attempts, retries, failures, endings } = policy.stats();
  assert.deepEqual([calls, attempts, retries, failures, endings.attempts], [1, 4, 3, 1, 1]);
});

test("`on` takes a class, a predicate or a list, and any other error is permanent", async () => {
  const countAttempts = async (on, error) => {
    const { clock, policy } = createVirtualPolicy();
    assert.equal(await captureRejection(clock.run(policy.run(() => Promise.reject(error), { on }))), error);
    return policy.stats().attempts;
  };
  function hasErrorCode(error) {
    return error.code === 7;
  }
  assert.equal(await countAttempts(Error, new FlakyError()), 4);
  assert.equal(await countAttempts(DOMException, new DOMException()), 4);
  assert.equal(await countAttempts([RangeError, hasErrorCode], { code: 7 }), 4);
  assert.equal(await countAttempts((error) => error === undefined, undefined), 4);
  assert.equal(await countAttempts([RangeError, hasErrorCode], new FlakyError()), 1);
  assert.equal(await countAttempts([], new FlakyError()), 1);
});

test("`classify` receives results too, its hint is a minimum delay, and retried results are discarded", async () => {
  const { clock, policy } = createVirtualPolicy({ retry: { max_attempts: 2 } });
  const discarded = [];
  const classify = ({ busy }) => busy && { outcome: "throttled", hintMs: 4999.5 };
  const result = await clock.run(
    policy.run(({ number }) => ({ busy: true, number }), {
      classify,
      discard: (result) => discarded.push(result.number),
    }),
  );
  assert.deepEqual([result.number, discarded, ending(result).retryAfterMs], [2, [1], 5000]);
  assert.ok(clock.now() >= 5000);
});

test("a timeout aborts the signal, and is retried only if the call is idempotent or lists TimeoutError", async () => {
  for (const [options, reason] of [
    [RETRY_FLAKY, "outcome_unknown"],
    [{ ...RETRY_FLAKY, idempotent: true }, "attempts"],
    [{ on: TimeoutError }, "attempts"],
  ]) {
    const { clock, policy } = createVirtualPolicy({ timeout: { attempt: "1s" }, breaker: false });
    let last;
    const error = await captureRejection(
      clock.run(
        policy.run((attempt) => {
          last = attempt;
          return hangForever();
        }, options),
      ),
    );
    assert.ok(error instanceof TimeoutError);
    assert.equal(last.signal.reason, error);
    assert.equal(ending(error).reason, reason);
  }
});

test("on the real clock, attempts that start together each time out, and never early", async () => {
  const policy = new Policy({ timeout: { attempt: "30ms" }, retry: false, breaker: false });
  const started = performance.now();
  const calls = Array.from({ length: 200 }, (_, index) =>
    policy.run(index % 3 ? async () => "ok" : hangForever, RETRY_FLAKY).catch((error) => {
      assert.ok(performance.now() - started >= 29);
      return error.name;
    }),
  );
  assert.deepEqual(
    await Promise.all(calls),
    calls.map((_, index) => (index % 3 ? "ok" : "TimeoutError")),
  );
});

test("every attempt and listener runs in its own caller's async context", async () => {
  const storage = new AsyncLocalStorage();
  const policy = createShortDelayPolicy({
    timeout: { attempt: "5ms" },
    concurrency: { max: 2 },
    breaker: false,
    retry: { max_attempts: 20 },
  });
  const mismatches = [];
  policy.listen((event) => storage.getStore() !== event.requestId && mismatches.push(event));
  const operation = ({ number }) => (number < 3 ? hangForever() : storage.getStore());
  const ids = ["a", "b", "c", "d", "e"];
  const calls = ids.map((requestId) =>
    storage.run(requestId, () => policy.run(operation, { on: TimeoutError, requestId })),
  );
  assert.deepEqual(await Promise.all(calls), ids);
  assert.deepEqual(mismatches, []);
});

test("the call that opens the breaker throws its own error, and the next call is rejected", async () => {
  const { policy } = createVirtualPolicy({
    name: "stock",
    retry: false,
    breaker: { consecutive_failures: 1, jitter: false },
  });
  assert.ok((await captureRejection(policy.run(throwFlakyError, RETRY_FLAKY))) instanceof FlakyError);
  const error = await captureRejection(policy.run(assert.fail, RETRY_FLAKY));
  assert.ok(error instanceof CircuitOpen && error instanceof Rejected);
  assert.deepEqual([error.policy, error.retryAfterMs, ending(error).attempts], ["stock", 500, 0]);
  assert.match(error.stack, /^CircuitOpen: stock: /);
});

test("cancellation during an attempt or a wait propagates immediately, and is not counted as a failure", async () => {
  for (const [operation, failureCount] of [
    [hangForever, 0],
    [throwFlakyError, 1],
  ]) {
    const { clock, policy } = createVirtualPolicy({ breaker: { consecutive_failures: failureCount + 1 } });
    const controller = new AbortController();
    let signal;
    const call = policy.run(
      (attempt) => {
        ({ signal } = attempt);
        return operation();
      },
      { on: () => true, signal: controller.signal, fallback: assert.fail },
    );
    await clock.advance(10);
    controller.abort(new Error("cancelled"));
    assert.equal(await captureRejection(call), controller.signal.reason);
    assert.equal(signal.aborted, operation === hangForever);
    assert.deepEqual(
      [policy.stats().attempts, policy.stats().budget, policy.state, clock.pendingTimerCount],
      [1, 300, "closed", 0],
    );
  }
});

test("a call ends if its signal aborts before it starts, in a listener or in the operation", async () => {
  const reason = new Error("cancelled");
  assert.equal(
    await captureRejection(
      new Policy().run(assert.fail, { ...RETRY_FLAKY, signal: AbortSignal.abort(reason) }),
    ),
    reason,
  );
  for (const abortPoint of ["operation", "attempt", "outcome", "wait"]) {
    const { clock, policy, events } = createVirtualPolicy({ concurrency: { max: 1 } });
    const controller = new AbortController();
    policy.listen(({ type }) => type === abortPoint && controller.abort(reason));
    const operation = () => {
      if (abortPoint === "operation") controller.abort(reason);
      return throwFlakyError();
    };
    assert.equal(
      await captureRejection(policy.run(operation, { ...RETRY_FLAKY, signal: controller.signal })),
      reason,
      abortPoint,
    );
    assert.deepEqual(
      [
        clock.pendingTimerCount,
        policy.stats().inProgress,
        events.filter(({ type }) => type === "end").length,
      ],
      [0, 0, 1],
      abortPoint,
    );
  }
});

test("a call ends before its total timeout if the next wait would exceed it", async () => {
  const { clock, policy } = createVirtualPolicy({
    timeout: { total: "5s" },
    retry: { base: "1s", jitter: "none", max_attempts: 9 },
  });
  const error = await captureRejection(clock.run(policy.run(throwFlakyError, RETRY_FLAKY)));
  assert.deepEqual([ending(error).reason, ending(error).attempts, clock.now()], ["deadline", 3, 3000]);
});

test("a 30-day wait does not overflow setTimeout", async () => {
  const policy = new Policy({ timeout: false, retry: { base: "30d", jitter: "none" } });
  const warnings = [];
  process.on("warning", (warning) => warnings.push(warning));
  await captureRejection(policy.run(throwFlakyError, { ...RETRY_FLAKY, signal: AbortSignal.timeout(50) }));
  assert.deepEqual([policy.stats().attempts, warnings], [1, []]);
});

test("a fallback receives the cause, and is not called for a permanent error", async () => {
  const { clock, policy } = createVirtualPolicy();
  const options = { ...RETRY_FLAKY, fallback: (cause, { reason }) => `${cause.constructor.name} ${reason}` };
  assert.equal(await clock.run(policy.run(throwFlakyError, options)), "FlakyError attempts");
  await assert.rejects(
    policy.run(() => null.field, options),
    TypeError,
  );
  policy.open();
  assert.equal(await policy.run(throwFlakyError, options), "CircuitOpen circuit_open");
});

test("invalid operations and options are rejected with a descriptive error, and leak no permit", async () => {
  const policy = new Policy({ concurrency: { max: 1, queue: 0 } });
  await assert.rejects(policy.run(Promise.resolve(), RETRY_FLAKY), /must be a function/);
  await assert.rejects(
    policy.run(async function* () {}, { on: Error }),
    /generator/,
  );
  for (const options of [undefined, {}, { on: "ECONNRESET" }, { on: FlakyError, classify() {} }]) {
    await assert.rejects(policy.run(assert.fail, options), /one of `on` .* and `classify`/);
  }
  await assert.rejects(policy.run(throwFlakyError, { on: async () => false }), /must not be async/);
  await assert.rejects(
    policy.run(throwFlakyError, { classify: () => "retry" }),
    /outcome must be one of .*, got retry/,
  );
  await assert.rejects(
    policy.run(throwFlakyError, { classify: () => ({ outcome: "throttled", hintMs: NaN }) }),
    /hintMs/,
  );
  await assert.rejects(policy.run(throwFlakyError, { ...RETRY_FLAKY, deadlineMs: "2s" }), /deadlineMs/);
  await assert.rejects(
    policy.run(assert.fail, { ...RETRY_FLAKY, signal: new AbortController() }),
    /AbortSignal/,
  );
  assert.equal(await policy.run(() => "admitted", RETRY_FLAKY), "admitted");
});

test("10,000 calls on one signal share one listener, and leak no listener or timer", async () => {
  const { clock, policy } = createVirtualPolicy();
  const { signal } = new AbortController();
  const calls = Array.from({ length: 10_000 }, () => policy.run(async () => 1, { ...RETRY_FLAKY, signal }));
  assert.equal(getEventListeners(signal, "abort").length, 1);
  await Promise.all(calls);
  assert.deepEqual([getEventListeners(signal, "abort").length, clock.pendingTimerCount], [0, 0]);
});

test("timers keep the process alive during a call, but not after it", () => {
  const script = `import { Policy } from "yanagi";
    await new Policy({ timeout: { attempt: "1h" } }).run(() => new Promise((done) => setTimeout(done, 20)), { on: [] });
    await new Policy({ timeout: { attempt: "20ms" } }).run(() => new Promise(() => {}), { on: [] }).catch((e) => console.log(e.name));`;
  assert.equal(
    execFileSync(process.execPath, ["--input-type=module", "-e", script], {
      encoding: "utf8",
      timeout: 60_000,
    }),
    "TimeoutError\n",
  );
});

test("a policy whose listener references its owner is garbage-collected", async () => {
  const createOwnerReference = async () => {
    const owner = { policy: new Policy() };
    owner.policy.listen(() => owner);
    await owner.policy.run(() => 1, RETRY_FLAKY);
    return new WeakRef(owner);
  };
  const owner = await createOwnerReference();
  await collectGarbage();
  assert.equal(owner.deref(), undefined);
});
