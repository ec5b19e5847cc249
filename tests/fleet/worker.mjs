// A JavaScript process of the fleet drills. Its argument is JSON with the fields that are read below.

import { once } from "node:events";
import { Agent, get } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Policy } from "yanagi";
import { openStore } from "../durable-js/clients.js";

const options = JSON.parse(process.argv[2]);
const { store } = await openStore(options.store.startsWith("redis") ? "redis" : "postgres", options.store);
const policy = new Policy(options.policy, { store, storeTimeout: `${options.store_timeout_ms ?? 50}ms` });
const agent = new Agent({ keepAlive: true });
const counts = { succeeded: 0, failed: 0 };

async function sendRequest(attempt, actualCost) {
  const url = `${options.url}?worker=${process.pid}&cost=${actualCost}`;
  const [response] = await once(get(url, { agent, signal: attempt.signal }), "response");
  await response.toArray();
  if (response.statusCode !== 200) throw new Error(`the server returned status ${response.statusCode}`);
  if (options.costs) attempt.correctCost(actualCost);
}

async function sendCalls() {
  // `costs` has each job's estimated and actual cost. Without it, the calls never end.
  while (options.costs?.length !== 0) {
    const [cost, actualCost = 1] = options.costs?.shift() ?? [];
    try {
      await policy.run((attempt) => sendRequest(attempt, actualCost), { on: Error, idempotent: true, cost });
      counts.succeeded++;
    } catch {
      counts.failed++;
    }
    await sleep(options.pause_ms);
  }
}

console.log("ready");
for (let count = 0; count < options.concurrency; count++) sendCalls();
await once(process.stdin.resume(), "end");
process.stdout.write(`${JSON.stringify(counts)}\n`, () => process.exit());
