import assert from "node:assert/strict";
import test, { afterEach } from "node:test";
import { DeadlineExceeded, deadline, ending, Policy, remainingMs, TimeoutError } from "yanagi";
import { reset, virtualClock } from "yanagi/testing";
import { captureRejection, FlakyError, hangForever, RETRY_FLAKY, throwFlakyError } from "./support.js";

afterEach(reset);

const nestPolicies = (documents, operation, options) =>
  documents.reduceRight((inner, document) => {
    const policy = new Policy(document);
    return ({ signal } = {}) => policy.run(inner, { ...options, signal });
  }, operation);

test("three nested policies make 4 attempts, or 64 with retry.nested", async () => {
  for (const [document, expected] of [
    [{}, 4],
    [{ retry: { nested: true }, breaker: false, timeout: false }, 64],
  ]) {
    const clock = virtualClock();
    let attempts = 0;
    await captureRejection(
      clock.run(
        nestPolicies([document, document, document], () => throwFlakyError(attempts++), RETRY_FLAKY)(),
      ),
    );
    assert.equal(attempts, expected);
  }
});

test("spent propagates through an error's causes, but not from an older call", async () => {
  const clock = virtualClock();
  const [outer, inner] = [new Policy({ breaker: false }), new Policy()];
  const runAndWrapError = () =>
    inner
      .run(throwFlakyError, RETRY_FLAKY)
      .catch((cause) => Promise.reject(new FlakyError("wrapped", { cause })));
  const error = await captureRejection(clock.run(outer.run(runAndWrapError, RETRY_FLAKY)));
  assert.deepEqual([ending(error).reason, ending(error).attempts], ["spent", 1]);
  await captureRejection(clock.run(outer.run(() => Promise.reject(error), RETRY_FLAKY)));
  assert.equal(ending(error).attempts, 4);
});

test("an outer timeout does not retry an inner call that may have taken effect", async () => {
  const clock = virtualClock();
  let effects = 0;
  const inner = new Policy();
  const outer = new Policy({ timeout: { attempt: "1s" } });
  const outerCall = outer.run(({ signal }) => inner.run(() => hangForever(effects++), { on: [], signal }), {
    on: () => true,
  });
  assert.equal(ending(await captureRejection(clock.run(outerCall))).reason, "outcome_unknown");
  assert.deepEqual([effects, inner.stats().endings.outcome_unknown], [1, 1]);
});

test("a deadline propagates through the signal and can only be shortened", async () => {
  const clock = virtualClock();
  const policy = new Policy();
  const getAttemptTimeout = (signal) => policy.run(({ timeoutMs }) => timeoutMs, { ...RETRY_FLAKY, signal });
  const timeouts = await clock.run(
    deadline("2s", async (outer) => {
      await clock.sleep(500);
      return [
        remainingMs(outer),
        await getAttemptTimeout(outer),
        await deadline("1h", getAttemptTimeout, { signal: outer }),
        await deadline({ ms: 20 }, getAttemptTimeout, { signal: outer }),
      ];
    }),
  );
  assert.deepEqual(
    [timeouts, remainingMs(undefined), clock.pendingTimerCount],
    [[1500, 1500, 1500, 20], Infinity, 0],
  );
});

test("at the deadline, an attempt times out, and a queued or new call is rejected", async () => {
  const clock = virtualClock();
  const policy = new Policy({ concurrency: { max: 1 } });
  const errors = await clock.run(
    deadline("1s", async (signal) => {
      const runCall = () =>
        captureRejection(policy.run(hangForever, { ...RETRY_FLAKY, idempotent: true, signal }));
      return [...(await Promise.all([runCall(), runCall()])), await runCall()];
    }),
  );
  assert.deepEqual(
    errors.map((error) => error.constructor),
    [TimeoutError, DeadlineExceeded, DeadlineExceeded],
  );
  assert.deepEqual(
    errors.map((error) => ending(error).reason),
    ["deadline", "deadline", "deadline"],
  );
  assert.deepEqual([clock.now(), clock.pendingTimerCount, policy.stats().inProgress], [1000, 0, 0]);
});

test("a signal has no deadline after its scope has closed", async () => {
  const clock = virtualClock();
  const policy = new Policy();
  const signals = [
    await deadline("1s", (signal) => signal),
    await policy.run(({ signal }) => signal, RETRY_FLAKY),
  ];
  await clock.advance("1min");
  for (const signal of signals)
    assert.equal(await policy.run(({ timeoutMs }) => timeoutMs, { ...RETRY_FLAKY, signal }), 10_000);
});

test("a deadline without a unit is rejected", () =>
  assert.rejects(deadline(2, assert.fail), /deadline: 2 is not allowed/));

test("rejections by an inner breaker open the outer breaker, and are not retried", async () => {
  virtualClock();
  const inner = new Policy({ name: "inner" });
  const outer = new Policy({ name: "outer", breaker: { consecutive_failures: 3 } });
  inner.open();
  const rejectedBy = [];
  for (let index = 0; index < 5; index++)
    rejectedBy.push(
      (await captureRejection(outer.run(() => inner.run(assert.fail, RETRY_FLAKY), RETRY_FLAKY))).policy,
    );
  assert.deepEqual(rejectedBy, ["inner", "inner", "inner", "outer", "outer"]);
  assert.deepEqual([outer.state, outer.stats().attempts], ["open", 3]);
});
