// Hono's server for Node has a `Request` and a `Response` of its own, and Hono catches errors.

import assert from "node:assert/strict";
import test from "node:test";
import { getRequestListener } from "@hono/node-server";
import { Hono } from "hono";
import { Idempotency, MemoryStore, Policy, remainingMs } from "yanagi";
import { runOf, withIdempotencyKey } from "yanagi/idempotency-key";
import { handler } from "yanagi/server";
import {
  createShortDelayPolicy,
  hangForever,
  RETRY_FLAKY,
  startServer,
  throwFlakyError,
  waitUntil,
} from "../../wasm/tests/support.js";

async function startApp(t, route, onError = (_, c) => c.text("caught", 500)) {
  const once = new Idempotency("orders", { store: new MemoryStore({ capacity: 9 }) });
  const app = new Hono().post("/", route).onError(onError);
  const { url } = await startServer(t, getRequestListener(handler(withIdempotencyKey(once, app.fetch))));
  return ({ signal, isKeyed = true } = {}) => {
    const headers = { "x-request-timeout-ms": "200000", ...(isKeyed && { "idempotency-key": "k" }) };
    return fetch(url, { method: "POST", headers, body: '"tea"', signal });
  };
}

const summarise = ({ status, headers }) => [status, headers.get("x-should-retry")];

test("a route reads its body, deadline and run, and its response is replayed", async (t) => {
  let runs = 0;
  // A keyed POST has 5 minutes more than its caller's 200 s.
  const hasDeadline = ({ signal }) => remainingMs(signal) > 300_000 && remainingMs(signal) <= 500_000;
  const sendPost = await startApp(t, async (c) =>
    c.json([await c.req.json(), hasDeadline(c.req.raw), !!runOf(c.req.raw), ++runs], 201),
  );
  for (const _ of [1, 2]) {
    const response = await sendPost();
    assert.deepEqual([response.status, await response.json()], [201, ["tea", true, true, 1]]);
  }
});

test("the response to an error that Hono caught has x-should-retry: false if a spent call caused it", async (t) => {
  const sendPost = await startApp(t, (c) =>
    createShortDelayPolicy().run(throwFlakyError, { ...RETRY_FLAKY, signal: c.req.raw.signal }),
  );
  assert.deepEqual(summarise(await sendPost()), [500, "false"]);
});

test("a rejection that the error handler rethrows becomes 503, or 500 if the key is kept", async (t) => {
  const stock = new Policy();
  stock.open();
  const sendPost = await startApp(
    t,
    () => stock.run(throwFlakyError, RETRY_FLAKY),
    (error) => Promise.reject(error),
  );
  assert.deepEqual(summarise(await sendPost({ isKeyed: false })), [503, "false"]);
  assert.deepEqual(summarise(await sendPost()), [500, "false"]);
});

test("a timeout that Hono caught becomes 504, which must not be retried if the key is kept", async (t) => {
  const policy = new Policy({ timeout: { attempt: "10ms" } });
  const sendPost = await startApp(t, (c) =>
    policy.run(hangForever, { ...RETRY_FLAKY, signal: c.req.raw.signal }),
  );
  assert.deepEqual(summarise(await sendPost({ isKeyed: false })), [504, null]);
  assert.deepEqual(summarise(await sendPost()), [504, "false"]);
});

test("a client disconnect cancels the calls of a request with no key", async (t) => {
  const [policy, controller] = [new Policy({ timeout: false }), new AbortController()];
  const sendPost = await startApp(t, (c) =>
    policy.run(hangForever, { ...RETRY_FLAKY, signal: c.req.raw.signal }),
  );
  sendPost({ signal: controller.signal, isKeyed: false }).catch(() => {});
  await waitUntil(() => policy.stats().attempts);
  controller.abort();
  await waitUntil(() => policy.stats().endings.cancelled);
});
