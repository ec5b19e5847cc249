import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import test from "node:test";
import { fileURLToPath } from "node:url";
import { noWait } from "yanagi/testing";
import { getClosedPortUrl, startScriptedServer, truncateBody } from "../../../tests/clients-js/support.js";
import { createGateway } from "./lib/gateway.js";

noWait();

const sendJson = (value) => (response) =>
  response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(value));
const encodeChunk = (content) => `data: ${JSON.stringify({ choices: [{ delta: { content } }] })}\n\n`;
const sendAnswer = (response) => response.end(encodeChunk("green ") + encodeChunk("tea"));

/** Starts the gateway. Each upstream that `upstreams` omits refuses connections. */
async function startGateway(t, upstreams) {
  const closedUrl = await getClosedPortUrl(t);
  const defaults = { shop: [closedUrl], prices: closedUrl, primaryModel: closedUrl, backupModel: closedUrl };
  const gateway = createGateway({ ...defaults, modelKey: "dummy", ...upstreams });
  t.after(() => gateway.server.close().closeAllConnections());
  return gateway.listen({ host: "127.0.0.1", port: 0 });
}

const askQuestion = (url) =>
  fetch(`${url}/answers`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: '{"question":"tea?"}',
  });

test("stock is read from the replica that is up, within the caller's deadline", async (t) => {
  const replica = await startScriptedServer(t, sendJson({ count: 12 }));
  const url = await startGateway(t, { shop: [await getClosedPortUrl(t), replica.url] });
  for (let count = 0; count < 4; count++) {
    const response = await fetch(`${url}/stock/tea`, { headers: { "x-request-timeout-ms": "9000" } });
    assert.deepEqual(await response.json(), { count: 12 });
  }
  const [{ url: path, headers }] = replica.receivedRequests;
  assert.deepEqual([path, headers["x-request-timeout-ms"] < 9000], ["/stock?sku=tea", true]);
});

test("a failure of the shop tells the caller not to retry", async (t) => {
  const shop = await startScriptedServer(t, 503);
  const { status, headers } = await fetch(`${await startGateway(t, { shop: [shop.url] })}/stock/tea`);
  assert.deepEqual([status, headers.get("x-should-retry"), shop.receivedRequests.length], [503, "false", 4]);
});

test("a truncated price is retried, and then falls back", async (t) => {
  const prices = await startScriptedServer(t, truncateBody, sendJson({ cents: 450 }), truncateBody);
  const url = await startGateway(t, { prices: prices.url });
  assert.deepEqual(await (await fetch(`${url}/prices/tea`)).json(), { cents: 450 });
  assert.deepEqual(await (await fetch(`${url}/prices/tea`)).json(), { cents: null });
});

test("a report is started under one key, and polled through a failure", async (t) => {
  const running = sendJson({ id: "7", state: "running" });
  const done = sendJson({ id: "7", state: "done", url: "/files/7" });
  const shop = await startScriptedServer(t, "drop", running, running, 503, running, done);
  const response = await fetch(`${await startGateway(t, { shop: [shop.url] })}/reports`, { method: "POST" });
  assert.deepEqual(await response.json(), { url: "/files/7" });
  const keys = shop.receivedRequests.map(({ headers }) => headers["idempotency-key"]).filter(Boolean);
  assert.deepEqual([shop.receivedRequests.length, keys], [6, [keys[0], keys[0]]]);
});

test("an answer comes from the backup model if the primary is unavailable", async (t) => {
  const [primary, backup] = [await startScriptedServer(t, 503), await startScriptedServer(t, sendAnswer)];
  const response = await askQuestion(
    await startGateway(t, { primaryModel: primary.url, backupModel: backup.url }),
  );
  assert.deepEqual([await response.text(), primary.receivedRequests.length], ["green tea", 2]);
});

test("an answer that fails after its first chunk is not repeated", async (t) => {
  let upstreamResponse;
  const primary = await startScriptedServer(t, (response) => {
    upstreamResponse = response;
    response.write(encodeChunk("green "));
  });
  const backup = await startScriptedServer(t, sendAnswer);
  const response = await askQuestion(
    await startGateway(t, { primaryModel: primary.url, backupModel: backup.url }),
  );
  upstreamResponse.destroy();
  await assert.rejects(response.text());
  assert.deepEqual([primary.receivedRequests.length, backup.receivedRequests.length], [1, 0]);
});

test("main.js serves the readiness endpoint", async (t) => {
  const names = ["SHOP_URLS", "PRICES_URL", "PRIMARY_MODEL_URL", "BACKUP_MODEL_URL"];
  const closedUrl = await getClosedPortUrl(t);
  const env = {
    ...Object.fromEntries(names.map((name) => [name, closedUrl])),
    MODEL_KEY: "dummy",
    PORT: "0",
  };
  const script = fileURLToPath(new URL("lib/main.js", import.meta.url));
  const child = spawn(process.execPath, [script], { env, stdio: ["ignore", "pipe", "inherit"] });
  t.after(() => child.kill());
  const [address] = await once(child.stdout, "data");
  assert.equal((await (await fetch(`${`${address}`.trim()}/ready`)).json()).healthy, true);
});
