// Rate and concurrency limits must hold.

import assert from "node:assert/strict";
import { setMaxListeners } from "node:events";
import test from "node:test";
import { ending, Overloaded, Policy, RateLimited } from "yanagi";
import { VirtualClock } from "yanagi/testing";
import { collectGarbage, startScriptedServer, startServer, waitUntil } from "../support.js";
import { Client, countSuccesses, createDeferred, INTERFACE_NAMES } from "./clients.js";

/** Returns the highest number of `times` in any interval of `windowMs`. */
const getPeakCount = (times, windowMs) =>
  Math.max(...times.map((start) => times.filter((time) => time >= start && time < start + windowMs).length));

// This test must run first, before any limit in the process has been approached.
test("nested calls finish if a limit fills up for the first time", async () => {
  const [policy, started] = [new Policy({ concurrency: { max: 10 } }), createDeferred()];
  const callNested = () => started.promise.then(() => policy.run(() => true, { on: [] }));
  const calls = Array.from({ length: 30 }, () => policy.run(callNested, { on: [] }));
  started.resolve();
  assert.equal(countSuccesses(await Promise.all(calls)), 30);
});

for (const name of INTERFACE_NAMES) {
  test(`${name}: a rate limit with no burst holds in every interval`, async (t) => {
    const client = new Client(name, { rate: { limit: 50, per: "1min" } });
    const { url } = await startScriptedServer(t, 200);
    await client.runUntilSettled(client.getPeriodically(url, 180, 500), 500);
    assert.equal(getPeakCount(client.attemptTimes, 60_000), 50);
    assert.ok(client.attemptTimes.length >= 100);
  });

  test(`${name}: a 3 s stall of the event loop does not release a burst`, async (t) => {
    const client = new Client(name, { rate: { limit: 50, burst: 1 } });
    const { url } = await startScriptedServer(t, 200);
    client.clock.timer(100, () => client.stall(3000));
    assert.equal(countSuccesses(await client.runUntilSettled(client.getPeriodically(url, 120, 0), 100)), 120);
    assert.ok(getPeakCount(client.attemptTimes, 1000) <= 51);
  });

  test(`${name}: 40 cancelled waiters do not delay the next call`, async (t) => {
    const [client, controller] = [new Client(name, { rate: { limit: 5 } }), new AbortController()];
    const { url } = await startScriptedServer(t, 200);
    setMaxListeners(40, controller.signal);
    await client.runUntilSettled(client.getPeriodically(url, 5, 0), 1);
    for (let index = 0; index < 40; index++) client.get(url, { signal: controller.signal });
    controller.abort();
    assert.equal(await client.runUntilSettled(client.get(url)), true);
    assert.equal(client.attemptTimes.length, 6);
    assert.ok(client.attemptTimes[5] <= 1200, `the call started at ${client.attemptTimes[5]} ms`);
  });

  for (const [retryAfter, maxAttempts] of [
    ["60", 4],
    ["5", 1],
  ]) {
    test(`${name}: share_hint pauses later calls after a ${retryAfter} s hint ends a call of ${maxAttempts} attempts`, async (t) => {
      const client = new Client(name, { retry: { share_hint: true, max_attempts: maxAttempts } });
      const { url, receivedRequests } = await startScriptedServer(
        t,
        [429, { "retry-after": retryAfter }],
        200,
      );
      assert.equal(await client.get(url), false);
      const laterCalls = client.getPeriodically(url, 20, 50);
      await client.runUntilSettled(client.clock.sleep(4000));
      assert.equal(receivedRequests.length, 1);
      await client.runUntilSettled(laterCalls);
    });
  }

  for (const passesSignal of [true, false]) {
    test(`${name}: calls nested under a full concurrency limit finish ${passesSignal ? "with" : "without"} the signal`, async (t) => {
      const { url } = await startScriptedServer(t, 200);
      const client = new Client(name, { concurrency: { max: 2, queue: 4 } }, { endpoints: [url] });
      let [activeCount, peakCount] = [0, 0];
      const callNested = async ({ signal }) => {
        peakCount = Math.max(peakCount, ++activeCount);
        await fetch(url).then((response) => response.text());
        return client.get("/", passesSignal ? { signal } : {}).finally(() => activeCount--);
      };
      const results = await Promise.all(
        Array.from({ length: 6 }, () => client.policy.run(callNested, { on: [] })),
      );
      assert.deepEqual([countSuccesses(results), peakCount], [6, 2]);
    });
  }
}

test("work that outlives its attempt needs its own permit", async () => {
  const [policy, released] = [new Policy({ concurrency: { max: 1, queue: 0 } }), createDeferred()];
  const { laterCall } = await policy.run(
    ({ signal }) => ({ laterCall: released.promise.then(() => policy.run(assert.fail, { on: [], signal })) }),
    { on: [] },
  );
  const holder = policy.start();
  released.resolve();
  await assert.rejects(laterCall, Overloaded);
  holder.cancel();
});

/** Starts a server that sends each response's first chunk, and leaves the response in `openResponses`. */
async function startStreamingServer(t, firstChunk = "a") {
  const openResponses = new Set();
  const { url } = await startServer(t, (_, response) => {
    openResponses.add(response.on("close", () => openResponses.delete(response)));
    response.write(firstChunk);
  });
  return { url, openResponses };
}

test("fetch: 20 streamed responses are in progress two at a time", async (t) => {
  const [policy, { url, openResponses }] = [
    new Policy({ concurrency: { max: 2 } }),
    await startStreamingServer(t),
  ];
  let responseCount = 0;
  const texts = Array.from({ length: 20 }, async () => {
    const response = await policy.fetch(url);
    responseCount++;
    return response.text();
  });
  for (let count = 2; count <= 20; count += 2) {
    await waitUntil(() => responseCount >= count);
    assert.deepEqual([responseCount, policy.stats().attempts], [count, count]);
    for (const response of openResponses) response.end("b");
  }
  assert.deepEqual(await Promise.all(texts), Array(20).fill("ab"));
});

const BODY_ENDINGS = {
  "is cancelled": ({ responses }) => responses[0].body.cancel(),
  "is aborted": async ({ responses, controller }) => {
    await collectGarbage();
    controller.abort();
    await assert.rejects(responses[0].text(), { name: "AbortError" });
  },
  fails: ({ responses, openResponses }) => {
    for (const response of openResponses) response.destroy();
    return assert.rejects(responses[0].text(), TypeError);
  },
  "is garbage-collected": async ({ responses, openResponses }) => {
    responses.pop();
    await waitUntil(() => collectGarbage().then(() => openResponses.size === 0));
  },
};

for (const [description, endBody] of Object.entries(BODY_ENDINGS)) {
  for (const size of [1, 1_000_000]) {
    test(`fetch: a permit is held until a body with ${size} unread bytes ${description}`, async (t) => {
      const { url, openResponses } = await startStreamingServer(t, "a".repeat(size));
      const [policy, controller] = [new Policy({ concurrency: { max: 1, queue: 0 } }), new AbortController()];
      const responses = [];
      await policy
        .fetch(url, { signal: controller.signal })
        .then((response) => void responses.push(response));
      await assert.rejects(policy.fetch(url), Overloaded);
      await endBody({ responses, openResponses, controller });
      await (await policy.fetch(url)).body.cancel();
      await waitUntil(() => openResponses.size === 0);
    });
  }
}

test("fetch: a body that is being read keeps its permit after its Response is collected", async (t) => {
  const { url, openResponses } = await startStreamingServer(t);
  const policy = new Policy({ concurrency: { max: 1, queue: 0 } });
  const text = policy.fetch(url).then(({ body }) => new Response(body).text());
  await waitUntil(() => policy.stats().successes === 1);
  await collectGarbage();
  await assert.rejects(policy.fetch(url), Overloaded);
  for (const response of openResponses) response.end("b");
  assert.equal(await text, "ab");
});

test("fetch: a short or absent body that is never read, or a fallback, does not keep its permit", async (t) => {
  const { url } = await startScriptedServer(
    t,
    200,
    204,
    999,
    (response) => response.writeHead(503).write("a"),
    200,
  );
  const policy = new Policy({ retry: false, concurrency: { max: 1 } });
  const responses = [];
  while (responses.length < 3) responses.push(await policy.fetch(url));
  responses.push(await policy.fetch(url, {}, { fallback: () => new Response() }), await policy.fetch(url));
  assert.deepEqual(
    responses.map(({ status }) => status),
    [200, 204, 999, 200, 200],
  );
});

test("fetch: a response that holds a permit has the properties of the original", async (t) => {
  const { url } = await startScriptedServer(
    t,
    [302, { location: "/next" }],
    [201, "Made", { "set-cookie": ["a=1", "b=2"] }],
  );
  const response = await new Policy({ concurrency: { max: 1 } }).fetch(url);
  assert.equal(ending(response).reason, "success");
  for (const copy of [response.clone(), response]) {
    assert.deepEqual(
      [copy.url, copy.redirected, copy.type, copy.status, copy.statusText, copy.headers.getSetCookie()],
      [`${url}/next`, true, "basic", 201, "Made", ["a=1", "b=2"]],
    );
    const reader = copy.body.getReader({ mode: "byob" });
    assert.equal(`${Buffer.from((await reader.read(new Uint8Array(99))).value)}`, "reply 2");
    assert.equal((await reader.read(new Uint8Array(99))).done, true);
  }
});

test("start: keepsPermit holds the permit until releasePermit, or until the call is collected", async () => {
  const policy = new Policy({ concurrency: { max: 1, queue: 0 } });
  const startAndFinish = (options) => {
    const call = policy.start(options);
    return { call, reason: call.report(1, "success").reason };
  };
  const { call } = startAndFinish({ keepsPermit: true });
  assert.equal(startAndFinish().reason, "overloaded");
  call.releasePermit();
  assert.equal(startAndFinish({ keepsPermit: true }).reason, "success");
  call.releasePermit();
  assert.equal(startAndFinish().reason, "overloaded");
  for (let round = 0; round < 50 && policy.stats().inProgress !== 0; round++) await collectGarbage();
  assert.equal(startAndFinish().reason, "success");
});

for (const [limit, Rejection] of [
  [{ concurrency: { max: 1, queue: 0 } }, Overloaded],
  [{ rate: { limit: 1, per: "1min" } }, RateLimited],
]) {
  test(`fetch: more origins than http.max_origins do not reset ${JSON.stringify(limit)}`, async (t) => {
    const servers = await Promise.all(Array.from({ length: 4 }, () => startStreamingServer(t)));
    const clock = new VirtualClock();
    const policy = new Policy({ ...limit, http: { max_origins: 2 } }, { clock });
    const responses = [];
    for (const { url } of servers) responses.push(await policy.fetch(url));
    for (const { url } of servers) await assert.rejects(policy.fetch(url), Rejection);

    const firstOriginPolicy = policy.forOrigin(servers[0].url);
    for (const { body } of responses) await body.cancel();
    await clock.advance("2min");
    for (const port of [1, 2]) policy.forOrigin(`http://127.0.0.1:${port}`);
    assert.notEqual(policy.forOrigin(servers[0].url), firstOriginPolicy);
  });
}
