// A breaker must not reject calls that would have succeeded.

import assert from "node:assert/strict";
import test from "node:test";
import { CircuitOpen, ending, Policy } from "yanagi";
import { VirtualClock } from "yanagi/testing";
import {
  captureRejection,
  getClosedPortUrl,
  startScriptedServer,
  startServer,
  waitUntil,
} from "../support.js";
import { Client, countSuccesses, INTERFACE_NAMES } from "./clients.js";

for (const name of INTERFACE_NAMES) {
  test(`${name}: a 4 s outage in an 8 s run loses at most 5 of 160 calls`, async (t) => {
    const client = new Client(name);
    const isDown = () => client.now() >= 2000 && client.now() < 6000;
    const { url, receivedRequests } = await startScriptedServer(t, (response) =>
      response.writeHead(isDown() ? 503 : 200).end(),
    );
    const successCount = countSuccesses(await client.runUntilSettled(client.getPeriodically(url, 160, 50)));
    assert.ok(successCount >= 155, `${successCount} calls succeeded`);
    assert.ok(receivedRequests.length <= 224, `the server received ${receivedRequests.length} requests`);
  });

  for (const [failingRate, healthyRate] of [
    [45, 1],
    [20, 2],
    [1, 1],
    [1, 20],
  ]) {
    test(`${name}: a route that fails at ${failingRate}/s does not block a healthy one at ${healthyRate}/s`, async (t) => {
      const client = new Client(name);
      const { url } = await startServer(t, (request, response) =>
        response.writeHead(request.url === "/reports" ? 500 : 200).end(),
      );
      const getForFourSeconds = (path, rate) => client.getPeriodically(url + path, 4 * rate, 1000 / rate);
      const [, results] = await client.runUntilSettled(
        Promise.all([getForFourSeconds("/reports", failingRate), getForFourSeconds("/stock", healthyRate)]),
      );
      assert.equal(countSuccesses(results), 4 * healthyRate);
      if (failingRate > 1) assert.ok(client.policy.stats().breakerOpenings > 0);
    });
  }

  test(`${name}: a healthy route is served at once between calls to a failing one`, async (t) => {
    const client = new Client(name);
    const { url } = await startServer(t, (request, response) =>
      response.writeHead(request.url.startsWith("/reports") ? 500 : 200).end(),
    );
    for (let index = 0; index < 5; index++) {
      await client.runUntilSettled(Promise.all([1, 2].map((id) => client.get(`${url}/reports/${id}`))));
      assert.notEqual(client.policy.state, "closed");
      assert.equal(await client.get(`${url}/stock/${index}`), true);
    }
  });

  test(`${name}: a written schedule of 300 attempts outlasts a 14 s outage`, async (t) => {
    const client = new Client(name, { retry: { max_attempts: 300, backoff: "constant", base: "1s" } });
    const { url } = await startScriptedServer(t, (response) =>
      client.now() < 14_000 ? response.destroy() : response.end(),
    );
    assert.equal(await client.runUntilSettled(client.get(url)), true);
    assert.ok(client.now() < 18_000, `the call ended at ${client.now()} ms`);
  });

  test(`${name}: a backup serves while the first endpoint asks for a 50 s pause`, async (t) => {
    const primary = await startScriptedServer(t, [429, { "retry-after": "50" }]);
    const backup = await startScriptedServer(t, 200);
    const client = new Client(name, {}, { endpoints: [primary.url, { address: backup.url, priority: 1 }] });
    assert.equal(countSuccesses(await client.runUntilSettled(client.getPeriodically("/", 20, 100))), 20);
    assert.equal(primary.receivedRequests.length, 1);
  });

  test(`${name}: 2,000 batch jobs fall back from a dead primary within about timeout.total`, async (t) => {
    const [client, url] = [
      new Client(name, { preset: "batch", timeout: { total: "1min" } }),
      await getClosedPortUrl(t),
    ];
    const runWorker = async () => {
      const results = [];
      while (results.length < 100) results.push(await client.get(url, { fallback: () => "fallback" }));
      return results;
    };
    const results = await client.runUntilSettled(Promise.all(Array.from({ length: 20 }, runWorker)), 250);
    assert.deepEqual(results.flat(), Array(2000).fill("fallback"));
    assert.ok(client.now() <= 90_000, `the jobs ended at ${client.now()} ms`);
  });

  test(`${name}: a call waits for an open breaker unless it has a fallback`, async (t) => {
    const client = new Client(name);
    const { url } = await startScriptedServer(t, (response) =>
      response.writeHead(client.now() < 3000 ? 503 : 200).end(),
    );
    const earlierCalls = client.getPeriodically(url, 20, 100);
    await client.runUntilSettled(client.clock.sleep(2000));
    const requestCount = client.attemptTimes.length;
    assert.equal(client.policy.state, "open");
    assert.equal(await client.get(url, { fallback: () => "fallback" }), "fallback");
    assert.equal(client.attemptTimes.length, requestCount);
    assert.equal((await client.runUntilSettled(Promise.all([client.get(url), earlierCalls])))[0], true);
  });
}

test("a breaker that was opened manually rejects every route at once", async (t) => {
  const [policy, { url }] = [new Policy(), await startScriptedServer(t, 200)];
  policy.open();
  await assert.rejects(policy.fetch(`${url}/stock`), CircuitOpen);
  await assert.rejects(policy.run(assert.fail, { on: [], route: "stock" }), CircuitOpen);
});

test("an invalid route or clientTimeoutMs is rejected before the call starts", async () => {
  const policy = new Policy();
  await assert.rejects(policy.run(assert.fail, { on: [], route: 0 }), /route must be .* 65535, got 0/);
  assert.throws(() => policy.start({ clientTimeoutMs: "1s" }), /clientTimeoutMs must be .*, got 1s/);
  assert.equal(policy.stats().calls, 0);
});

const createStalledStream = () =>
  new ReadableStream({ start: (controller) => controller.enqueue(Buffer.from("a")) });
async function* createStalledIterable() {
  yield "a";
  await new Promise(() => {});
}
const createPut = (body) => ({ method: "PUT", duplex: "half", body });

/** Sends six requests 300 ms apart, each once `isReady` returns true for the last. Returns their endings. */
async function sendUntilTimeout(policy, clock, sendRequest, isReady) {
  const errors = [];
  for (let count = 1; count <= 6; count++) {
    errors.push(captureRejection(sendRequest()));
    await waitUntil(() => isReady(count));
    await clock.advance(300);
  }
  await clock.advance("12s");
  const { breakerOpenings } = policy.stats();
  await clock.advance("1min");
  return { breakerOpenings, endings: (await Promise.all(errors)).map(ending) };
}

for (const createBody of [createStalledStream, createStalledIterable]) {
  test(`six stalled request bodies from ${createBody.name} leave the breaker closed`, async (t) => {
    let chunkCount = 0;
    const { url } = await startServer(t, (request) => request.on("data", () => chunkCount++));
    const clock = new VirtualClock();
    const policy = new Policy({}, { clock });
    const sendRequest = () => policy.fetch(url, createPut(createBody()));
    const { breakerOpenings } = await sendUntilTimeout(
      policy,
      clock,
      sendRequest,
      (count) => chunkCount === count,
    );
    assert.equal(breakerOpenings, 0);
  });
}

test("a POST whose Request body stalls is not sent, and neither opens the breaker nor ends as unknown", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, 200);
  const clock = new VirtualClock();
  const policy = new Policy({}, { clock });
  const sendRequest = () =>
    policy.fetch(new Request(url, { ...createPut(createStalledStream()), method: "POST" }));
  const { breakerOpenings, endings } = await sendUntilTimeout(policy, clock, sendRequest, () => true);
  assert.deepEqual(
    [breakerOpenings, endings.some(({ unknown }) => unknown), receivedRequests],
    [0, false, []],
  );
});

test("a server that hangs after it has read a streamed body still opens the breaker", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, "hang");
  const clock = new VirtualClock();
  const policy = new Policy({}, { clock });
  const sendRequest = () => policy.fetch(url, createPut(new Blob(["a"]).stream()));
  const isReady = (count) => receivedRequests.length === count;
  assert.equal((await sendUntilTimeout(policy, clock, sendRequest, isReady)).breakerOpenings, 1);
});

test("a request body whose source fails does not count against the server", async (t) => {
  const { url } = await startScriptedServer(t, 200);
  const policy = new Policy({ breaker: { consecutive_failures: 1 } });
  const body = new ReadableStream({ pull: (controller) => controller.error(new Error("read failed")) });
  await assert.rejects(policy.fetch(url, createPut(body)));
  assert.equal(policy.state, "closed");
});

test("a classifier can report that a failure is on the client's side", async () => {
  for (const [clientSide, expected] of [
    [true, "closed"],
    [false, "open"],
  ]) {
    const policy = new Policy({ retry: false, breaker: { consecutive_failures: 1, open: "1h" } });
    await policy.run(() => {}, { classify: () => ({ outcome: "transient", clientSide }) });
    assert.equal(policy.state, expected);
  }
});
