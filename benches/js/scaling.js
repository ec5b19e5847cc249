// The cost of each unit of work at a usual size and at ten times it. A ratio near 1, or below it, is linear.

import { Idempotency, MemoryStore, Policy } from "yanagi";
import { toPolicyStore } from "yanagi/fleet";
import { withIdempotencyKey } from "yanagi/idempotency-key";
import { handler } from "yanagi/server";
import { MapStore } from "../../wasm/tests/idempotency/map-store.js";
import { runScalingBenchmarks } from "./harness.js";

const noop = async () => 1;
const ignore = () => {};
const listIndexes = (length) => Array.from({ length }, (_, index) => index);

function createStreamCall(itemCount, document) {
  const policy = new Policy(document);
  async function* generateItems() {
    for (let index = 0; index < itemCount; index++) yield index;
  }
  return async () => {
    for await (const _ of policy.stream(generateItems, { on: Error }));
  };
}

/** Polls on a clock whose waits end at once. */
function createPollingCall(pollCount) {
  let time = 0;
  const clock = {
    now: () => time,
    timer(ms, callback, purpose) {
      if (purpose !== "wait") return ignore;
      time += ms;
      queueMicrotask(callback);
      return ignore;
    },
  };
  const policy = new Policy({}, { clock });
  return () => {
    let remainingCount = pollCount;
    return policy.pollUntil(noop, () => --remainingCount === 0, { timeout: "1h" });
  };
}

function createClassificationCall(errorCount) {
  const policy = new Policy({ retry: false, breaker: false });
  let error = Object.assign(new Error("read ECONNRESET"), { code: "ECONNRESET", syscall: "read" });
  for (let depth = 1; depth < errorCount; depth++) error = new Error("query failed", { cause: error });
  const fail = async () => {
    await null;
    throw error;
  };
  return () => policy.run(fail, { idempotent: true }).catch(ignore);
}

/** Starts `callCount` concurrent calls. */
function createLimitedCalls(callCount, document, getOptions, policyOptions) {
  const policy = new Policy(document, policyOptions);
  const options = listIndexes(callCount).map((index) => ({ on: Error, ...getOptions(index) }));
  return () => Promise.all(options.map((callOptions) => policy.run(noop, callOptions)));
}

/** The store is in memory, so that only the client's own work is timed. */
const createSharedCalls = (callCount, document, getOptions) =>
  createLimitedCalls(callCount, { name: "stock", ...document }, getOptions, {
    store: toPolicyStore(new MapStore()),
    // A busy event loop must not be taken for an unavailable store.
    storeTimeout: "1min",
  });

function createHandlerCalls(requestCount) {
  const policy = new Policy();
  const serve = handler(async ({ signal }) => {
    await policy.run(noop, { on: Error, signal });
    return new Response(null);
  });
  const indexes = listIndexes(requestCount);
  return () => Promise.all(indexes.map(() => serve(new Request("http://localhost/stock"))));
}

function createKeyedRequestCall(kilobytes) {
  const store = new MemoryStore({ capacity: 1000, keepAtLeast: "0s" });
  const orders = new Idempotency("orders", { store, onError: ignore });
  const serve = withIdempotencyKey(orders, async () => new Response("created", { status: 201 }));
  const body = "x".repeat(kilobytes * 1000);
  let requestCount = 0;
  return async () => {
    const headers = { "idempotency-key": `key-${requestCount++}` };
    const response = await serve(new Request("http://localhost/orders", { method: "POST", headers, body }));
    if ((await response.text()) !== "created") throw new Error(`unexpected status ${response.status}`);
  };
}

const createRow = (path, unit, size, count, createCall) => ({ path, unit, size, count, createCall });

await runScalingBenchmarks(import.meta.url, [
  createRow("A stream", "item", 100, 30_000, createStreamCall),
  createRow("Polling", "poll", 10, 10_000, createPollingCall),
  createRow("Built-in classification", "error in the chain of causes", 2, 4000, createClassificationCall),
  createRow("Concurrency limits by key", "key", 100, 10_000, (keyCount) =>
    createLimitedCalls(keyCount, { concurrency: { max: 10 } }, (index) => ({ limitKey: `tenant-${index}` })),
  ),
  createRow("The queue of a concurrency limit", "concurrent call", 100, 10_000, (callCount) =>
    createLimitedCalls(callCount, { concurrency: { max: 10, queue: callCount } }, ignore),
  ),
  createRow("A cost limit", "concurrent call", 100, 10_000, (callCount) =>
    createLimitedCalls(callCount, { rate: { cost_limit: 1e9, per: "1s" } }, () => ({ cost: 5 })),
  ),
  createRow("A shared breaker", "concurrent call", 100, 10_000, (callCount) =>
    createSharedCalls(callCount, {}, ignore),
  ),
  createRow("A shared rate limit", "concurrent call", 100, 5000, (callCount) =>
    createSharedCalls(callCount, { rate: { limit: 1e6, per: "1s" } }, ignore),
  ),
  createRow("Shared rate limits by key", "key", 100, 2000, (keyCount) =>
    createSharedCalls(keyCount, { rate: { limit: 1e5, per: "1s" } }, (index) => ({ limitKey: index })),
  ),
  createRow("The server handler, around one call", "concurrent request", 100, 1000, createHandlerCalls),
  createRow("The Idempotency-Key middleware, new key", "kB of body", 20, 2000, createKeyedRequestCall),
]);
