import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { promisify } from "node:util";
import { CircuitOpen, RateLimited } from "yanagi";
import { openStore } from "./clients.js";
import { cases, createPolicyFactory, openBreaker, runCall, STRICT_BREAKER } from "./fleet-contract.js";
import { replayScenarios } from "./fleet-replay.js";
import { sleep, waitUntil } from "./polling.js";
import { resolvePath, startServer, startWorkerd } from "./servers.js";

const [redis, postgres, workerd] = await Promise.all([
  startServer("redis"),
  startServer("postgres"),
  startWorkerd(resolvePath("fleet-workerd-entry.js")),
]);
const servers = { redis, ioredis: redis, postgres };
const opened = {};
for (const [kind, { url }] of Object.entries(servers)) opened[kind] = await openStore(kind, url);
after(async () => {
  for (const { close } of Object.values(opened)) await close();
  await Promise.all([redis.stop(), postgres.stop(), workerd.stop()]);
});

// workerd closes idle connections, which would race with their reuse.
const sendToWorker = async (path, body) =>
  (await fetch(workerd.url + path, { method: "POST", body, headers: { connection: "close" } })).text();

for (const [index, [name, runTest]] of cases.entries()) {
  for (const [kind, { store }] of Object.entries(opened))
    test(`${kind}: ${name}`, () => runTest(assert, store));
  test(`Durable Objects: ${name}`, async () =>
    assert.equal(await sendToWorker("/case", `${index}`), "passed"));
}

const scenarios = readFileSync(resolvePath("../conformance/fleet/scenarios.txt"), "utf8");
const expectedLineCount = scenarios.match(/ => /g).length;

for (const [kind, { store }] of Object.entries(opened)) {
  test(`${kind}: the conformance scenarios give the expected results`, async (t) => {
    t.mock.method(console, "warn", () => {});
    assert.equal(await replayScenarios(assert, store, scenarios), expectedLineCount);
  });
}

test("Durable Objects: the conformance scenarios give the expected results", async () => {
  assert.equal(await sendToWorker("/replay", scenarios), `${expectedLineCount}`);
});

test("Python and JavaScript use the same record for an origin and a limit key", async () => {
  await promisify(execFile)(process.env.PYTHON, [resolvePath("fleet_peer.py"), redis.url, "mixed"]);
  const document = { name: "mixed", rate: { limit: 1, per: "1h" } };
  const policy = createPolicyFactory(opened.redis.store, document, { fetch: async () => new Response() })();
  const send = (limitKey) => policy.fetch("https://stock.invalid/", undefined, { limitKey });
  await assert.rejects(send("caf\u00e9"), RateLimited);
  assert.equal((await send("tea")).status, 200);
});

test("a Worker's concurrent requests share one policy at module scope", async () => {
  const results = await Promise.all(Array.from({ length: 14 }, () => sendToWorker("/limited")));
  assert.deepEqual(results.sort(), [...Array(4).fill("RateLimited"), ...Array(10).fill("done")]);
});

test("a Worker's exchange continues after the response that started it", async () => {
  assert.equal(await sendToWorker("/blocked"), "done");
  await waitUntil(async () => (await sendToWorker("/release")) !== "0");
});

test("a Redis server that evicts is accepted, with no extra status request", async (t) => {
  const admin = opened.ioredis.client;
  await admin.config("SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru");
  const { store, close } = await openStore("redis", redis.url);
  t.after(() => admin.config("SET", "maxmemory", "0", "maxmemory-policy", "noeviction").then(close));
  await store.now();
  assert.equal(typeof store.now(), "number");
  const createPolicy = createPolicyFactory(store, STRICT_BREAKER);
  await openBreaker(createPolicy());
  await assert.rejects(runCall(createPolicy()), CircuitOpen);
});

for (const kind of ["redis", "postgres"]) {
  test(`${kind}: no call fails while the store is stopped, and the process rejoins`, async (t) => {
    const warn = t.mock.method(console, "warn", () => {});
    const [{ store }, startTime] = [opened[kind], performance.now()];
    const document = { ...STRICT_BREAKER, name: "stopped", rate: { limit: 1000 } };
    const policy = createPolicyFactory(store, document, { storeTimeout: "50ms" })();
    const sendCallsUntil = async (isDone) => {
      for (; !isDone(); await sleep(5)) assert.equal(await runCall(policy), "done");
    };
    const sendCallsDuring = async (work) => {
      let isDone = false;
      const markDone = () => {
        isDone = true;
      };
      await Promise.all([work.finally(markDone), sendCallsUntil(() => isDone)]);
    };
    await runCall(policy);
    await sendCallsDuring(servers[kind].sendCommand("crash"));
    await sendCallsUntil(() => warn.mock.callCount() > 0);
    await sendCallsDuring(servers[kind].sendCommand("restart"));
    await waitUntil(() => store.swap({ key: "0".repeat(64) }).catch(() => {}));
    await openBreaker(createPolicyFactory(store, document)());
    await waitUntil(() =>
      runCall(policy)
        .catch((error) => error)
        .then((result) => result instanceof CircuitOpen),
    );
    // A policy warns at most once a minute, and a loaded machine may need longer than that.
    const warningCount = warn.mock.calls.filter((call) => /last share/.test(call.arguments[0])).length;
    assert.ok(warningCount >= 1 && warningCount <= Math.ceil((performance.now() - startTime) / 60_000));
  });
}
