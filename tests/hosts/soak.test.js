import assert from "node:assert/strict";
import test from "node:test";
import { fileURLToPath } from "node:url";
import { waitUntil } from "../../wasm/tests/support.js";
import { startWorker } from "./workerd.js";

const ROUNDS = Number(process.env.SOAK_ROUNDS ?? 25);
const TIMEOUT = { timeout: 120_000 + 1000 * ROUNDS };

async function startSoakWorker(t, options) {
  const entry = fileURLToPath(new URL("soak-worker.js", import.meta.url));
  // Optimised code can keep one abandoned call alive. Its permit is then freed when its lease expires.
  const v8Flags = ["--expose-gc", "--no-opt", "--no-maglev"];
  // workerd logs each request that is aborted.
  const { url, stop } = await startWorker(entry, { v8Flags, stderr: "ignore", ...options });
  t.after(stop);
  // workerd closes idle connections, which would race with their reuse.
  const headers = { connection: "close" };
  return async (route, signal) => (await fetch(`${url}/${route}`, { headers, signal })).json();
}

/** Aborts calls, then disconnects clients while others wait, then ends requests with calls in progress. */
async function injectFailures(sendRequest) {
  await Promise.all([sendRequest("abortCalls"), sendRequest("abortCalls"), sendRequest("abortCalls")]);
  const disconnects = [5, 10, 15, 20].map((ms) =>
    sendRequest("abortCalls", AbortSignal.timeout(ms)).catch(() => {}),
  );
  await Promise.all([...disconnects, sendRequest("abortCalls")]);
  await Promise.all([sendRequest("abandonCalls"), sendRequest("abortCalls"), sendRequest("abandonCalls")]);
}

const hasEveryPermit = async (sendRequest) =>
  (await sendRequest("fillQueue")).every((result) => result === "ok") &&
  (await sendRequest("getStats")).waiters === 0;

for (const flags of [[], ["enable_request_signal"]]) {
  test(`aborted and terminated requests leak no call, permit or memory [${flags}]`, TIMEOUT, async (t) => {
    const sendRequest = await startSoakWorker(t, { flags });
    const sizes = [];
    let stats;
    for (let round = 0; round < ROUNDS; round++) {
      await injectFailures(sendRequest);
      await waitUntil(async () => {
        stats = await sendRequest("getStats");
        return stats.calls === stats.successes + stats.failures + stats.rejections;
      });
      assert.deepEqual([stats.inProgress, stats.queued], [0, 0]);
      sizes.push(stats.bytes);
    }
    await waitUntil(() => hasEveryPermit(sendRequest));
    t.diagnostic(
      `${stats.calls} calls, ${stats.endings.cancelled} cancelled, ${sizes[0]} to ${sizes.at(-1)} bytes`,
    );
    assert.ok(stats.endings.cancelled > 10 * ROUNDS && sizes.at(-1) <= sizes[0] + 65_536);
  });
}

test(
  "without finalizers, lease expiry frees the permits and the probe of terminated requests",
  TIMEOUT,
  async (t) => {
    const sendRequest = await startSoakWorker(t, { date: "2024-12-01" });
    await injectFailures(sendRequest);
    // Retry, since the probe's lease may expire during a pause of the process.
    await waitUntil(async () => (await sendRequest("abandonProbe")) === "CircuitOpen half_open");
    await waitUntil(async () => (await sendRequest("sendProbe")) === "ok");
    await waitUntil(() => hasEveryPermit(sendRequest));
  },
);
