import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import test from "node:test";
import { probing } from "yanagi";
import {
  captureRejection,
  createShortDelayPolicy,
  createVirtualPolicy,
  hangForever,
  RETRY_FLAKY,
  startScriptedServer,
  throwFlakyError,
  waitUntil,
} from "./support.js";

const getEndpoint = ({ endpoint }) => endpoint;

test("a retry goes to another endpoint, in another zone", async () => {
  const endpoints = [
    { address: "a1", zone: "a" },
    { address: "a2", zone: "a" },
    { address: "b1", zone: "b" },
  ];
  for (let seed = 0; seed < 20; seed++) {
    const { clock, policy } = createVirtualPolicy({ retry: { max_attempts: 2 } }, { endpoints, seed });
    const zones = [];
    await captureRejection(
      clock.run(policy.run(({ endpoint }) => throwFlakyError(zones.push(endpoint[0])), RETRY_FLAKY)),
    );
    assert.deepEqual(zones.sort(), ["a", "b"]);
  }
});

test("a read-only endpoint receives only read-only calls", async () => {
  const [writer, replica] = [
    { address: { role: "writer" }, priority: 1 },
    { address: { role: "replica" }, readOnly: true },
  ];
  const { policy } = createVirtualPolicy({}, { endpoints: [writer, replica] });
  assert.equal(await policy.run(getEndpoint, RETRY_FLAKY), writer.address);
  assert.equal(await policy.run(getEndpoint, { ...RETRY_FLAKY, readOnly: true }), replica.address);
  await assert.rejects(
    createVirtualPolicy({}, { endpoints: [replica] }).policy.run(getEndpoint, RETRY_FLAKY),
    /every endpoint is read-only/,
  );
});

test("health probes fail over after `fall`, fail back after `rise`, and stop", async () => {
  const { clock, policy } = createVirtualPolicy(
    { endpoints: { slow_start: "0s" } },
    { endpoints: ["active", { address: "passive", priority: 1 }] },
  );
  const probeResults = [() => false, throwFlakyError, hangForever, () => true, () => true];
  const stopProbing = probing(
    policy,
    (address) => address === "passive" || (probeResults.shift() ?? hangForever)(),
  );
  const chosen = [];
  for (let round = 0; round < 5; round++) {
    await clock.advance("5s");
    chosen.push(await policy.run(getEndpoint, RETRY_FLAKY));
  }
  stopProbing();
  assert.deepEqual(
    [chosen, clock.pendingTimerCount],
    [["active", "active", "passive", "active", "active"], 0],
  );
});

test("fetch joins a path to each base URL, and does not change an absolute URL", async (t) => {
  const [down, up, other] = [
    await startScriptedServer(t, 503),
    await startScriptedServer(t, 200),
    await startScriptedServer(t, 200),
  ];
  const policy = createShortDelayPolicy(
    { http: { propagate_to: [up.url] } },
    { endpoints: [`${down.url}/v1/`, { address: new URL(`${up.url}/v2`), priority: 1 }] },
  );
  await policy.fetch("/stock?sku=1");
  await policy.fetch(`//127.0.0.1:${other.port}/x`);
  await policy.fetch(`${other.url}/direct`);
  assert.deepEqual(
    [down, up, other].map(({ receivedRequests }) => receivedRequests[0].url),
    ["/v1/stock?sku=1", "/v2/stock?sku=1", "/direct"],
  );
  assert.deepEqual(
    [
      down.receivedRequests[0].headers["x-request-attempt"],
      up.receivedRequests[0].headers["x-request-attempt"],
      other.receivedRequests.length,
    ],
    [undefined, "2", 1],
  );
});

async function startService(t, port = 0) {
  const script = `const server = require("http").createServer((_, response) => setTimeout(() => response.end(), 3))
    .listen(${port}, "127.0.0.1", () => console.log(server.address().port))`;
  const child = spawn(process.execPath, ["-e", script]);
  t.after(() => child.kill());
  return { child, port: Number(await once(child.stdout, "data")) };
}

test("no call fails when one of three endpoints is killed under load, and it receives traffic after restarting", async (t) => {
  const services = await Promise.all([startService(t), startService(t), startService(t)]);
  const endpoints = services.map(({ port }) => `http://127.0.0.1:${port}`);
  const policy = createShortDelayPolicy(
    { endpoints: { probe_every: "200ms", slow_start: "200ms" } },
    { endpoints },
  );
  t.after(probing(policy, "/health"));
  const served = Object.fromEntries(endpoints.map((url) => [url, 0]));
  let isLoadRunning = true;
  const clients = Array.from({ length: 16 }, async () => {
    while (isLoadRunning) served[new URL((await policy.fetch("/stock")).url).origin]++;
  });
  const waitForTraffic = (index) => {
    const before = served[endpoints[index]];
    return Promise.race([
      waitUntil(() => !isLoadRunning || served[endpoints[index]] > before + 100),
      ...clients,
    ]);
  };
  t.after(() => {
    isLoadRunning = false;
  });
  await waitForTraffic(0);
  services[0].child.kill("SIGKILL");
  await waitUntil(() => !policy.stats().endpoints[0].up);
  await waitForTraffic(1);
  await startService(t, services[0].port);
  await waitForTraffic(0);
  isLoadRunning = false;
  await Promise.all(clients);
  const { calls, successes, retries, endpoints: after } = policy.stats();
  t.diagnostic(`${calls} calls, ${retries} retries`);
  assert.deepEqual([successes, retries > 0, after.map(({ load }) => load)], [calls, true, [0, 0, 0]]);
});
