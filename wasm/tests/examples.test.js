import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import test from "node:test";
import { fileURLToPath } from "node:url";
import { startWorker } from "../../tests/hosts/workerd.js";
import { startScriptedServer } from "./support.js";

const resolvePath = (name) => fileURLToPath(new URL(`../../${name}`, import.meta.url));
const runNode = (args) => execFileSync(process.execPath, args, { cwd: resolvePath(""), encoding: "utf8" });

test("examples/failover.js fails over to the standby", () => {
  assert.match(runNode(["wasm/examples/failover.js"]), /^request 1: active\n.*request 5: standby\n$/s);
});

test("examples/gateway.js retries, sets x-should-retry and propagates the deadline, in workerd", async (t) => {
  const api = await startScriptedServer(t, 503);
  const gateway = await startWorker(resolvePath("wasm/examples/gateway.js"), { env: { API: api.url } });
  t.after(gateway.stop);
  const init = { method: "PUT", body: "tea", headers: { "x-request-timeout-ms": "9000" } };
  const { status, headers } = await fetch(`${gateway.url}/stock?sku=1`, init);
  assert.deepEqual([status, headers.get("x-should-retry")], [503, "false"]);
  const sent = api.receivedRequests.map(({ url, body, headers }) => [
    url,
    body,
    headers["x-request-timeout-ms"] <= 8950,
  ]);
  assert.deepEqual(sent, Array(4).fill(["/stock?sku=1", "tea", true]));
});
