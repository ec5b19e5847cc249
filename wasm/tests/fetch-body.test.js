import assert from "node:assert/strict";
import test from "node:test";
import { ending, TimeoutError } from "yanagi";
import {
  captureRejection,
  createShortDelayPolicy,
  createVirtualPolicy,
  startScriptedServer,
} from "./support.js";

const READ_BODY = { readBody: true };
const URL = "http://127.0.0.1/report";
const truncateBody = (response) =>
  response.writeHead(200, { "content-length": 9 }).write("tea", () => response.destroy());

/** Creates a virtual policy. The body of each attempt has a chunk after each of its `gapLists` entries. */
function createSlowServerPolicy(document, ...gapLists) {
  const server = { requestCount: 0, cancelCount: 0 };
  const fetch = async () => {
    const gaps = [...gapLists.slice(0, ++server.requestCount).at(-1)];
    const pull = async (controller) => {
      if (gaps.length === 0) return controller.close();
      await clock.sleep(gaps.shift());
      controller.enqueue(new TextEncoder().encode("a"));
    };
    return new Response(
      new ReadableStream({ pull, cancel: () => void server.cancelCount++ }, { highWaterMark: 0 }),
    );
  };
  const { clock, policy } = createVirtualPolicy(document, { fetch });
  return { clock, policy, server };
}

test("readBody retries a truncated body, and keeps the response's properties", async (t) => {
  const { url } = await startScriptedServer(t, truncateBody, [200, { etag: "7" }]);
  const response = await createShortDelayPolicy().fetch(url, {}, READ_BODY);
  assert.deepEqual(
    [await response.text(), response.url, response.headers.get("etag"), ending(response).attempts],
    ["reply 2", `${url}/`, "7", 2],
  );
});

test("readBody does not repeat a POST whose body is truncated, and falls back", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, truncateBody);
  const fallback = (_, { reason }) => new Response(reason);
  const response = await createShortDelayPolicy().fetch(url, { method: "POST" }, { ...READ_BODY, fallback });
  assert.deepEqual([await response.text(), receivedRequests.length], ["outcome_unknown", 1]);
});

test("readBody accepts a response with no body, or with a status above 599", async (t) => {
  const { url } = await startScriptedServer(t, 204, 600);
  const policy = createShortDelayPolicy();
  assert.equal((await policy.fetch(url, {}, READ_BODY)).status, 204);
  assert.equal(await (await policy.fetch(url, {}, READ_BODY)).text(), "reply 2");
});

for (const [name, timeout, expectedMs] of [
  ["the attempt timeout", {}, 10_000],
  ["timeout.idle", { idle: "2s" }, 2000],
]) {
  test(`readBody retries a body that stalls for ${name}`, async () => {
    const { clock, policy } = createSlowServerPolicy(
      { timeout, retry: { base: "1ms", jitter: "none" } },
      [0, 60_000],
      [0, 0],
    );
    const response = await clock.run(policy.fetch(URL, {}, READ_BODY));
    assert.deepEqual([await response.text(), clock.now()], ["aa", expectedMs + 1]);
  });
}

test("readBody completes a steady download that outlasts the default timeouts", async () => {
  const { clock, policy, server } = createSlowServerPolicy({}, Array(20).fill(5000));
  const response = await clock.run(policy.fetch(URL, {}, READ_BODY));
  assert.deepEqual([(await response.text()).length, server.requestCount], [20, 1]);
});

for (const [name, limits] of [
  ["", {}],
  [" under a concurrency limit", { concurrency: { max: 1, queue: 0 } }],
]) {
  test(`timeout.idle fails a body that stalls after the call${name}`, async () => {
    const document = { ...limits, timeout: { idle: "2s" }, breaker: { consecutive_failures: 1 } };
    const { clock, policy, server } = createSlowServerPolicy(document, [1000, 1000, 1000, 60_000]);
    const error = await captureRejection(clock.run((await policy.fetch(URL)).text()));
    assert.ok(error instanceof TimeoutError);
    assert.deepEqual([clock.now(), ending(error).reason, policy.state], [5000, "deadline", "open"]);
    assert.deepEqual([server.requestCount, server.cancelCount], [1, 1]);
  });
}

test("timeout.idle does not count the consumer's time", async () => {
  const { clock, policy } = createSlowServerPolicy({ timeout: { idle: "2s" } }, [1000, 1000]);
  const response = await policy.fetch(URL);
  await clock.advance("1min");
  assert.equal(await clock.run(response.text()), "aa");
});
