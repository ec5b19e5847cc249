import assert from "node:assert/strict";
import test from "node:test";
import {
  Backoff,
  Breaker,
  Budget,
  CircuitOpen,
  ConfigError,
  deadline,
  Policy,
  Reconnect,
  SnapshotError,
} from "yanagi";
import { VirtualClock } from "yanagi/testing";
import { captureRejection, createVirtualPolicy, RETRY_FLAKY, throwFlakyError } from "./support.js";

test("a document loads from text or bytes with a BOM and CRLF line endings", () => {
  const text = '\uFEFF{\r\n  "retry": { "max_attempts": 2 }\r\n}\r\n';
  const { fingerprint } = new Policy({ retry: { maxAttempts: 2 }, hedge: undefined });
  for (const form of [text, Buffer.from(text)]) assert.equal(new Policy(form).fingerprint, fingerprint);
  assert.throws(() => new Policy(Buffer.from(text, "utf16le")), /expected UTF-8/);
});

test("ConfigError has the invalid key or the syntax error's position", () => {
  assert.throws(() => new Policy({ retry: { base: 200 } }), {
    constructor: ConfigError,
    key: "retry.base",
    position: undefined,
  });
  assert.throws(() => new Policy('{\n "retry": ,}'), { key: undefined, position: { line: 2, column: 11 } });
  assert.throws(() => new Policy({ "a\nb": 1 }), /a\?b: unknown key/);
});

test("values that JSON cannot represent are rejected", () => {
  for (const value of [Infinity, NaN, () => 3, new Map(), Symbol("three")]) {
    assert.throws(() => new Policy({ retry: { max_attempts: value } }), { key: "retry.max_attempts" });
  }
  for (const document of [null, 5, [], new Map(), Promise.resolve({})])
    assert.throws(() => new Policy(document), /must be an object/);
});

test("a document over 64 KiB is rejected, and one at the limit loads", () => {
  assert.equal(new Policy("{}".padEnd(65_536)).name, "default");
  for (const length of [65_537, 200_000_000])
    assert.throws(() => new Policy("{}".padEnd(length)), /at most 64 KiB/);
});

test("an oversized snapshot or duration is rejected without a copy to linear memory", async () => {
  const [bytes, text] = [new Uint8Array(100e6), "1s".padEnd(100e6)];
  const before = process.memoryUsage().external;
  for (const target of [new Policy(), new Reconnect()]) {
    bytes.set(target.snapshot());
    bytes[10] ^= 1;
    assert.throws(() => target.restore(bytes, 0), SnapshotError);
  }
  await assert.rejects(deadline(text, assert.fail), ConfigError);
  assert.ok(process.memoryUsage().external - before < 50e6);
});

test("the error for an invalid option names the option", () => {
  assert.throws(() => new Policy({}, { seed: 0.5 }), /seed/);
  assert.throws(() => new Policy({}, { endpoints: [] }), /endpoints\.length/);
  assert.throws(() => new Policy({}, { endpoints: Array(33).fill("a") }), /from 1 to 32/);
  assert.throws(
    () => new Policy({}, { endpoints: [{ url: "a" }] }),
    /endpoints\[0\] must be .* with an address/,
  );
  assert.throws(() => new Policy({}, { endpoints: [{ address: "a", weight: 65_536 }] }), /weight/);
  assert.throws(() => new Policy().start().report(1, "fine"), /outcome must be one of .*, got fine/);
  assert.equal(new Policy().start().report(2, "success").reason, "misuse");
});

test("derive copies the settings but not the state", () => {
  const parent = new Policy({ name: "a", retry: { max_attempts: 2 } });
  parent.open();
  const same = parent.derive("b");
  assert.deepEqual([same.name, same.state, same.fingerprint], ["b", "closed", parent.fingerprint]);
  const { retry, timeout } = parent.derive("c", { timeout: { total: "90s" } }).settings();
  assert.deepEqual([retry.max_attempts, timeout.attempt], [2, "30s"]);
});

test("an invalid document or snapshot leaves the policy unchanged", () => {
  const { policy } = createVirtualPolicy({ name: "kept" });
  const closed = policy.snapshot();
  policy.open();
  assert.throws(() => policy.reconfigure({ name: "lost", retry: 3 }), ConfigError);
  assert.throws(() => policy.restore(closed.with(20, closed[20] ^ 1), 0), SnapshotError);
  assert.throws(() => policy.restore(new Reconnect().snapshot(), 0), /different type of object/);
  assert.throws(() => policy.restore(closed), /elapsedMs/);
  assert.throws(() => policy.restore("YNG", 0), /Uint8Array/);
  assert.deepEqual([policy.name, policy.state], ["kept", "open"]);
  policy.restore(closed, 0);
  assert.equal(policy.state, "closed");
});

test("breaker timing is correct when the clock goes backwards, passes 2^32 or jumps an hour", async () => {
  let now;
  const policy = new Policy(
    { retry: false, timeout: false, breaker: { consecutive_failures: 1, jitter: false } },
    { clock: { now: () => now } },
  );
  for (const start of [1000, 2 ** 32 - 100]) {
    now = start;
    await captureRejection(policy.run(throwFlakyError, RETRY_FLAKY));
    const retryDelays = [];
    for (now of [start - 100, start + 1, start + 499])
      retryDelays.push((await captureRejection(policy.run(assert.fail, RETRY_FLAKY))).retryAfterMs);
    assert.deepEqual(retryDelays, [500, 499, 1]);
    now += 3_600_000;
    assert.deepEqual([await policy.run(() => 1, RETRY_FLAKY), policy.stats().budget], [1, 300]);
  }
});

test("delays do not overflow at high retry numbers, and are zero with a base of zero", () => {
  for (const retry of [64, 1025, 2 ** 32 - 1]) {
    assert.equal(new Backoff({ retry: { jitter: "none" } }).delayMs(retry), 20_000);
    assert.equal(new Backoff({ retry: { base: "0ms" } }).delayMs(retry), 0);
  }
  assert.throws(() => new Backoff().delayMs(2 ** 32), RangeError);
});

test("Backoff is iterable and can be reset", () => {
  const backoff = new Backoff({ retry: { jitter: "none" } });
  const [first, second, third] = backoff;
  backoff.reset();
  assert.deepEqual([first, second, third, backoff.nextMs()], [200, 400, 800, 200]);
});

test("unseeded instances draw different delays, and equally seeded ones draw the same", () => {
  const delays = Array.from({ length: 1000 }, () => new Backoff().delayMs(50));
  assert.ok(new Set(delays).size > 850);
  const drawFirstDelays = (seed) =>
    Array.from({ length: 100 }, () => new Policy({}, { seed }).start().report(1, "transient").ms);
  assert.ok(new Set(drawFirstDelays()).size > 30);
  assert.equal(new Set(drawFirstDelays(7n)).size, 1);
});

test("with a budget ratio of 0.6, ten successes allow exactly six retries", () => {
  const budget = new Budget({ budget: { ratio: 0.6, burst: 10, per_second: 0 } });
  while (budget.withdraw());
  for (let success = 0; success < 10; success++) budget.deposit();
  assert.deepEqual(
    Array.from({ length: 7 }, () => budget.withdraw()),
    [...Array(6).fill(true), false],
  );
  budget.refund();
  assert.equal(budget.tokens, 1);
});

test("a standalone Breaker opens, ignores stale tickets and closes", async () => {
  const clock = new VirtualClock();
  const breaker = new Breaker({ breaker: { consecutive_failures: 1, jitter: false } }, { clock });
  const staleTicket = breaker.admit();
  breaker.record(breaker.admit(), "transient");
  breaker.record(staleTicket, "success");
  assert.throws(() => breaker.admit(), { constructor: CircuitOpen, retryAfterMs: 500 });
  await clock.advance(500);
  breaker.record(breaker.admit(), "success");
  assert.equal(breaker.state, "closed");
  breaker.open();
  assert.equal(breaker.state, "open");
  breaker.reset();
  assert.equal(breaker.state, "closed");
});

test("reconnect delays grow across a snapshot, and reset after a stable connection", async () => {
  const clock = new VirtualClock();
  const createReconnect = () => new Reconnect({ retry: { jitter: "none" } }, { clock });
  const [before, after] = [createReconnect(), createReconnect()];
  const simulateConnection = async (reconnect, duration) => {
    reconnect.connected();
    await clock.advance(duration);
    return reconnect.disconnected();
  };
  const delays = [await simulateConnection(before, 5), await simulateConnection(before, 5)];
  after.restore(before.snapshot());
  assert.deepEqual(
    [...delays, await simulateConnection(after, 5), await simulateConnection(after, "1min")],
    [200, 400, 800, 200],
  );
});
