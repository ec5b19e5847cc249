import assert from "node:assert/strict";
import test, { afterEach } from "node:test";
import { ending, Policy, TimeoutError } from "yanagi";
import { InjectedFault, injectFaults, noWait, reset, useSeed, virtualClock } from "yanagi/testing";
import { captureRejection, RETRY_FLAKY, startScriptedServer, throwFlakyError } from "./support.js";

const slow = new Policy({
  name: "slow",
  retry: { base: "1h" },
  timeout: { total: "1d", attempt: "10s" },
  breaker: false,
});
const single = new Policy({ name: "single", retry: false, breaker: false });

afterEach(reset);

test("a virtual clock and a seed apply to a policy created at import time", async () => {
  const measureElapsedMs = async (seed) => {
    const clock = virtualClock();
    useSeed(seed);
    await captureRejection(clock.run(slow.run(throwFlakyError, RETRY_FLAKY)));
    return clock.now();
  };
  const [first, again, other] = [
    await measureElapsedMs(1),
    await measureElapsedMs(1),
    await measureElapsedMs(2),
  ];
  assert.ok(first > 3_600_000 && first === again && first !== other);
});

test("noWait skips waits around real requests", async (t) => {
  noWait();
  const { url } = await startScriptedServer(t, 503, [429, { "retry-after": "7200" }], 200);
  assert.equal(ending(await slow.fetch(url)).attempts, 3);
});

test("reset clears health state and counters", async () => {
  await single.run(() => 1, RETRY_FLAKY);
  single.open();
  reset();
  assert.deepEqual([single.state, single.stats().calls], ["closed", 0]);
});

test("injected faults are deterministic, affect only the named policy, and can be stopped", async () => {
  const recordFaultPattern = async (faults) => {
    const stopInjection = injectFaults(faults);
    let pattern = "";
    for (let call = 0; call < 1000; call++)
      pattern += await single
        .run(() => ".", RETRY_FLAKY)
        .catch((error) => error instanceof InjectedFault && "x");
    stopInjection();
    return pattern;
  };
  const pattern = await recordFaultPattern({ rate: 0.3, seed: 5 });
  assert.ok(Math.abs(pattern.replaceAll(".", "").length - 300) < 50);
  assert.equal(await recordFaultPattern({ rate: 0.3, seed: 5 }), pattern);
  assert.notEqual(await recordFaultPattern({ rate: 0.3, seed: 6 }), pattern);
  assert.equal(await recordFaultPattern({ rate: 1, policy: "slow" }), ".".repeat(1000));
  assert.throws(() => injectFaults({ rate: 30 }), /rate must be from 0 to 1/);
});

test("an injected fault can be a status, a lost response or a hang", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, 200);
  const stopInjection = injectFaults({ rate: 1, status: 503, after: true });
  assert.deepEqual([(await single.fetch(url)).status, receivedRequests.length], [503, 1]);
  stopInjection();
  injectFaults({ rate: 1, hang: true });
  assert.ok(
    (await captureRejection(virtualClock().run(single.run(assert.fail, RETRY_FLAKY)))) instanceof
      TimeoutError,
  );
});
