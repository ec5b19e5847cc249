import assert from "node:assert/strict";
import { once as waitForEvent } from "node:events";
import { request } from "node:http";
import { after, test } from "node:test";
import { StoreUnavailable } from "yanagi";
import { DurableObjectStore } from "yanagi/durable-objects";
import { collectAll, createFactory, failIfCalled } from "../../wasm/tests/idempotency/support.js";
import { openStore } from "./clients.js";
import { cases } from "./durable-contract.js";
import { waitUntil } from "./polling.js";
import { startWorkerd } from "./servers.js";

const workerd = await startWorkerd();
after(workerd.stop);

// workerd closes idle connections, which would race with their reuse.
const sendPost = (path, body, headers) =>
  fetch(workerd.url + path, { method: "POST", body, headers: { connection: "close", ...headers } });

for (const [index, [name]] of cases.entries()) {
  test(`Durable Objects: ${name}`, async () => {
    assert.equal(await (await sendPost("/case", `${index}`)).text(), "passed");
  });
}

test("a request that Cloudflare marks retryable is retried, unless the object is overloaded", async () => {
  const { namespace } = await openStore("durable-objects", workerd.url);
  /** Replaces the first reply with an error that has the properties in `flags`. */
  const createWithLostReply = (flags) => {
    let stubCount = 0;
    const get = (id) => {
      const { fetch } = namespace.get(id);
      const dropReply = () => Promise.reject(Object.assign(new Error("connection reset"), flags));
      return { fetch: ++stubCount === 1 ? (...values) => fetch(...values).then(dropReply) : fetch };
    };
    return createFactory(new DurableObjectStore({ ...namespace, get }))();
  };
  assert.equal(await createWithLostReply({ retryable: true }).run("k", () => 1), 1);
  for (const flags of [{}, { retryable: true, overloaded: true }])
    await assert.rejects(createWithLostReply(flags).run("k", failIfCalled), StoreUnavailable);
});

test("a listing reads each record once", async () => {
  const { namespace } = await openStore("durable-objects", workerd.url);
  const store = new DurableObjectStore({ ...namespace, idFromName: (name) => `listing-${name}` });
  const sendRequest = (path) =>
    namespace.get("listing-yanagi-0").fetch(`https://records.invalid${path}`, { method: "POST" });
  await sendRequest("/fill?count=4000");
  assert.equal(new Set((await collectAll(store.unfinished())).map(({ key }) => key)).size, 4000);
  const rowCount = (await sendRequest("/rows-read")).json();
  assert.ok(rowCount < 4200, `${rowCount} rows were read`);
});

test("a Worker distinguishes credentials that differ outside Latin-1", async () => {
  const createOrder = async (token) => {
    const authorization = Buffer.from(`Bearer ${token}`).toString("latin1");
    return (await sendPost("/memory", "tea", { "idempotency-key": "k", authorization })).text();
  };
  assert.notEqual(await createOrder("\u0141"), await createOrder("\u0241"));
});

test("a Worker completes a request after a client disconnect, and replays it to the retry", async () => {
  const headers = { "idempotency-key": "k" };
  const exchangeState = async (next) => (await sendPost("/disconnect/state", next)).text();
  const first = request(`${workerd.url}/disconnect`, { method: "POST", headers }).end("tea");
  await waitUntil(exchangeState);
  // workerd detects a TCP reset, but not a graceful close.
  first.socket.resetAndDestroy();
  await waitForEvent(first, "error");
  await exchangeState();
  await exchangeState("disconnected");
  const retry = await waitUntil(async () => {
    const response = await sendPost("/disconnect", "tea", headers);
    return response.status !== 409 && response;
  });
  assert.deepEqual([retry.status, retry.headers.get("idempotent-replayed")], [201, "true"]);
});

test("a Worker replays a response, and from Durable Objects even after a crash", async () => {
  const createOrder = async (path) => (await sendPost(path, "tea", { "idempotency-key": "k" })).text();
  const [durable, memory] = [await createOrder("/durable"), await createOrder("/memory")];
  assert.match(durable, /^tea .{36}$/);
  assert.deepEqual([await createOrder("/durable"), await createOrder("/memory")], [durable, memory]);
  await workerd.killAndRestart();
  assert.equal(await createOrder("/durable"), durable);
  assert.notEqual(await createOrder("/memory"), memory);
});
