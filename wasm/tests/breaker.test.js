import assert from "node:assert/strict";
import test from "node:test";
import { CircuitOpen, deadline } from "yanagi";
import { reset, useClock } from "yanagi/testing";
import {
  captureRejection,
  createVirtualPolicy,
  hangForever,
  RETRY_FLAKY,
  throwFlakyError,
} from "./support.js";

const OPEN_ON_FIRST_FAILURE = { retry: false, breaker: { consecutive_failures: 1, jitter: false } };
const getTransitions = (events) => events.filter(({ type }) => type === "breaker").map(({ to }) => to);

async function createHalfOpenPolicy(document = OPEN_ON_FIRST_FAILURE) {
  const fixture = createVirtualPolicy(document);
  await captureRejection(fixture.policy.run(throwFlakyError, RETRY_FLAKY));
  await fixture.clock.advance(500);
  assert.equal(fixture.policy.state, "half_open");
  return fixture;
}

test("after a probe that hangs, is abandoned or throws an unlisted error, a later call probes", async () => {
  const probes = [
    (policy) => policy.run(hangForever, RETRY_FLAKY).catch(() => {}),
    (policy) => policy.start(),
    (policy) => captureRejection(policy.run(() => null.field, RETRY_FLAKY)),
  ];
  for (const probe of probes) {
    const { clock, policy } = await createHalfOpenPolicy();
    probe(policy);
    await clock.advance("2s");
    assert.equal(await policy.run(() => "up", RETRY_FLAKY), "up");
    assert.equal(policy.state, "closed");
  }
});

test("a half-open breaker admits `probes` of 50 concurrent calls, and rejects the rest immediately", async () => {
  const { clock, policy } = await createHalfOpenPolicy({
    ...OPEN_ON_FIRST_FAILURE,
    breaker: { ...OPEN_ON_FIRST_FAILURE.breaker, probes: 3 },
  });
  const calls = Array.from({ length: 50 }, () => policy.run(() => clock.sleep(100), RETRY_FLAKY));
  for (const call of calls.slice(3)) assert.ok((await captureRejection(call)) instanceof CircuitOpen);
  assert.equal(clock.now(), 500);
  await clock.run(Promise.all(calls.slice(0, 3)));
});

test("a success admitted before the breaker opened does not close it", async () => {
  const { clock, policy, events } = createVirtualPolicy(OPEN_ON_FIRST_FAILURE);
  const slow = policy.run(() => clock.sleep(100), RETRY_FLAKY);
  await captureRejection(policy.run(throwFlakyError, RETRY_FLAKY));
  await clock.run(slow);
  assert.deepEqual([policy.state, getTransitions(events)], ["open", ["open"]]);
});

test("hung attempts that an outer 5 s timeout cancels still open the breaker", async (t) => {
  t.after(reset);
  const outerTimeouts = [
    (policy) => deadline("5s", (signal) => policy.run(hangForever, { ...RETRY_FLAKY, signal })),
    (policy, clock) => {
      const controller = new AbortController();
      clock.timer(5000, () => controller.abort());
      return policy.run(hangForever, { ...RETRY_FLAKY, signal: controller.signal });
    },
  ];
  for (const runWithTimeout of outerTimeouts) {
    const { clock, policy } = createVirtualPolicy();
    useClock(clock);
    for (let call = 0; call < 5; call++) await captureRejection(clock.run(runWithTimeout(policy, clock)));
    assert.equal(policy.state, "open");
  }
});

test("short caller deadlines do not open the breaker of a healthy service with 3 s latency", async () => {
  const { clock, policy, events } = createVirtualPolicy();
  const runCall = (deadlineMs) =>
    policy.run(({ signal }) => clock.sleep("3s", signal), { ...RETRY_FLAKY, deadlineMs });
  await clock.run(runCall());
  const callsWithoutDeadline = [];
  for (let index = 1; index <= 400; index++) {
    if (index % 20) runCall(2500).catch(() => {});
    else callsWithoutDeadline.push(runCall());
    await clock.advance(100);
  }
  await clock.run(Promise.all(callsWithoutDeadline));
  assert.deepEqual(getTransitions(events), []);
});

test("100 calls that start during a 200 ms outage all succeed", async () => {
  const { clock, policy } = createVirtualPolicy();
  await policy.run(() => 1, RETRY_FLAKY);
  await clock.advance("5s");
  const calls = Array.from({ length: 100 }, () =>
    policy.run(() => (clock.now() < 5200 ? throwFlakyError() : 1), RETRY_FLAKY),
  );
  assert.equal((await clock.run(Promise.all(calls))).length, 100);
});

test("calls run concurrently, and a listener can re-enter the policy", async () => {
  const { clock, policy } = createVirtualPolicy();
  const inner = [];
  const removeListener = policy.listen(({ type }) => {
    if (type !== "attempt") return;
    removeListener();
    inner.push(
      policy.run(({ number }) => number, RETRY_FLAKY),
      policy.state,
    );
  });
  await clock.run(
    Promise.all(Array.from({ length: 20 }, () => policy.run(() => clock.sleep(100), RETRY_FLAKY))),
  );
  assert.deepEqual(
    [clock.now(), await Promise.all(inner), policy.stats().successes],
    [100, [1, "closed"], 21],
  );
});

test("open() holds the breaker open until reset()", async () => {
  const { clock, policy, events } = createVirtualPolicy();
  policy.open();
  await clock.advance("1h");
  assert.equal((await captureRejection(policy.run(assert.fail, RETRY_FLAKY))).reason, "circuit_open");
  policy.reset();
  assert.deepEqual(getTransitions(events), ["open", "closed"]);
});
