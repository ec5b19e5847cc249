import assert from "node:assert/strict";
import test from "node:test";
import { Backoff, DeadlineExceeded, Overloaded, RateLimited } from "yanagi";
import {
  captureRejection,
  collectGarbage,
  createShortDelayPolicy,
  createVirtualPolicy,
  hangForever,
  RETRY_FLAKY,
  startScriptedServer,
  waitUntil,
} from "./support.js";

const IDEMPOTENT = { ...RETRY_FLAKY, idempotent: true };

test("the queue is FIFO and bounded", async () => {
  const { clock, policy } = createVirtualPolicy({ concurrency: { max: 2, queue: 3 } });
  const starts = [];
  const runCall = (index) =>
    policy.run(() => starts.push([index, clock.now()]) && clock.sleep(100), RETRY_FLAKY);
  const calls = [0, 1, 2, 3, 4].map(runCall);
  assert.ok((await captureRejection(runCall(5))) instanceof Overloaded);
  assert.deepEqual([policy.stats().inProgress, policy.stats().queued, policy.stats().limit], [2, 3, 2]);
  await clock.run(Promise.all(calls));
  assert.deepEqual(starts, [
    [0, 0],
    [1, 0],
    [2, 100],
    [3, 100],
    [4, 200],
  ]);
});

test("a queued call that times out does not leak a permit", async () => {
  const { clock, policy } = createVirtualPolicy({ concurrency: { max: 1 } });
  const first = policy.run(() => clock.sleep(100), RETRY_FLAKY);
  assert.ok(
    (await captureRejection(
      clock.run(policy.run(assert.fail, { ...RETRY_FLAKY, deadlineMs: 50 })),
    )) instanceof DeadlineExceeded,
  );
  await clock.run(first);
  assert.equal(await policy.run(() => "admitted", RETRY_FLAKY), "admitted");
});

test("an abandoned call releases its permit when it is garbage-collected, even with no timeout", async () => {
  const { policy } = createVirtualPolicy({ concurrency: { max: 1 }, timeout: false });
  policy.start();
  const next = policy.run(() => "admitted", RETRY_FLAKY);
  await collectGarbage();
  assert.equal(await next, "admitted");
});

test("a rate-limited call waits if it can be admitted before its deadline, and is otherwise rejected", async () => {
  const { clock, policy } = createVirtualPolicy({
    rate: { limit: 10, burst: 2 },
    timeout: { total: "250ms" },
  });
  const calls = Array.from({ length: 5 }, () =>
    policy.run(() => clock.now(), RETRY_FLAKY).catch((error) => error),
  );
  const results = await clock.run(Promise.all(calls));
  assert.ok(results.pop() instanceof RateLimited);
  assert.deepEqual(results, [0, 0, 100, 200]);
});

test("only a slow idempotent call is hedged, and the losing attempt is aborted and its result discarded", async () => {
  const { clock, policy } = createVirtualPolicy({ hedge: { after: "50ms" } });
  const [signals, discarded] = [[], []];
  const operation = ({ number, signal }) =>
    signals.push(signal) && clock.sleep(number === 1 ? 1000 : 10).then(() => number);
  assert.equal(
    await clock.run(policy.run(operation, { ...IDEMPOTENT, discard: (result) => discarded.push(result) })),
    2,
  );
  assert.deepEqual([clock.now(), signals.map(({ aborted }) => aborted)], [60, [true, false]]);
  assert.equal(await clock.run(policy.run(operation, RETRY_FLAKY)), 1);
  assert.deepEqual([discarded, policy.stats().hedges, clock.pendingTimerCount], [[1], 1, 0]);
});

test("attempts that finish simultaneously are each returned or discarded", async () => {
  const { clock, policy } = createVirtualPolicy({ hedge: { after: "10ms", max: 2 } });
  const [barrier, discarded] = [clock.sleep(100), []];
  const options = {
    idempotent: true,
    classify: (number) => (number === 1 ? "transient" : "success"),
    discard: (result) => discarded.push(result),
  };
  assert.equal(await clock.run(policy.run(({ number }) => barrier.then(() => number), options)), 2);
  assert.deepEqual([discarded, clock.now(), clock.pendingTimerCount], [[1, 3], 100, 0]);
});

test("an empty budget skips the hedge without failing the call", async () => {
  const { clock, policy } = createVirtualPolicy({ hedge: true, budget: { burst: 0 } });
  assert.equal(
    await clock.run(
      policy.run(
        ({ number }) => (number > 1 ? hangForever() : clock.sleep(500).then(() => "slow")),
        IDEMPOTENT,
      ),
    ),
    "slow",
  );
  assert.equal(policy.stats().hedges, 0);
});

test("with 2% of responses 50 times slower, hedging reduces p99 tenfold for at most 6% more requests", async (t) => {
  const measureLatency = async (hedge) => {
    const { clock, policy, events } = createVirtualPolicy({ hedge });
    const rng = new Backoff({ retry: { base: "999ms", cap: "999ms", jitter: "full" } }, { seed: 2 });
    const simulateRequest = ({ signal }) =>
      clock.sleep((rng.nextMs() < 20 ? 50 : 1) * (16 + (rng.nextMs() % 9)), signal);
    for (let call = 0; call < 4000; call++) await clock.run(policy.run(simulateRequest, IDEMPOTENT));
    const durations = events.filter(({ type }) => type === "end").map(({ durationMs }) => durationMs);
    return [durations.sort((a, b) => a - b)[3960], policy.stats().attempts / 4000];
  };
  const [[plain], [hedged, requests]] = [await measureLatency(false), await measureLatency({ after: "p95" })];
  t.diagnostic(`p99 ${plain} ms without, ${hedged} ms with, for ${requests} requests per call`);
  assert.ok(plain >= 10 * hedged && requests <= 1.06);
});

for (const capacity of [100, 60]) {
  test(`under the batch preset, 2,000 calls of 40 s to a server that admits ${capacity} all succeed`, async (t) => {
    const { clock, policy } = createVirtualPolicy({ preset: "batch" });
    let activeCount = 0;
    const simulateServer = async () => {
      await clock.sleep(20);
      if (activeCount === capacity) return 429;
      activeCount++;
      await clock.sleep("40s");
      activeCount--;
      return 200;
    };
    const classify = (status) => (status === 429 ? { outcome: "throttled", hintMs: 1000 } : undefined);
    const statuses = await clock.run(
      Promise.all(Array.from({ length: 2000 }, () => policy.run(simulateServer, { classify }))),
    );
    t.diagnostic(`${policy.stats().attempts / 2000} attempts per call`);
    assert.deepEqual(new Set(statuses), new Set([200]));
    assert.ok(policy.stats().attempts <= 2400);
  });
}

test("the winning hedge's body stays readable, and the losing request is closed", async (t) => {
  let winner;
  const { url, receivedRequests } = await startScriptedServer(t, "hang", (response) => {
    winner = response;
    response.write("won");
  });
  const response = await createShortDelayPolicy({ hedge: { after: "100ms" } }).fetch(url);
  await waitUntil(() => receivedRequests[0].closed);
  winner.end(" whole");
  assert.equal(await response.text(), "won whole");
});

test("random aborts under load leak no permit or timer, and each call ends once", async () => {
  const { clock, policy, events } = createVirtualPolicy({
    concurrency: { max: 8, queue: 50 },
    rate: { limit: 400 },
    hedge: { after: "5ms" },
    timeout: { attempt: "30ms" },
    retry: { base: "5ms" },
    breaker: { consecutive_failures: 6, open: "10ms" },
  });
  const rng = new Backoff({ retry: { base: "39ms", cap: "39ms", jitter: "full" } }, { seed: 3 });
  const [calls, unreleased] = [[], new Set()];
  const operation = async () => {
    await clock.sleep(rng.nextMs());
    const result = { isFailure: rng.nextMs() < 20 };
    unreleased.add(result);
    return result;
  };
  const releaseResult = (result) => assert.ok(unreleased.delete(result));
  for (let index = 0; index < 3000; index++) {
    const controller = new AbortController();
    clock.timer(rng.nextMs() * 4, () => controller.abort());
    const options = {
      idempotent: true,
      signal: controller.signal,
      classify: ({ isFailure }, threw) => (isFailure || threw ? "transient" : "success"),
      discard: releaseResult,
    };
    calls.push(policy.run(operation, options).then(releaseResult, () => {}));
    await clock.advance(index % 8);
  }
  await clock.run(Promise.all(calls));
  await clock.advance(160);
  const { inProgress, queued, endings, hedges, breakerOpenings } = policy.stats();
  assert.deepEqual(
    [inProgress, queued, clock.pendingTimerCount, unreleased.size, endings.misuse],
    [0, 0, 0, 0, 0],
  );
  assert.equal(events.filter(({ type }) => type === "end").length, 3000);
  assert.ok(endings.cancelled > 300 && endings.success > 300 && hedges > 100 && breakerOpenings > 0);
});
