// Memory over ten million calls: successes, calls on one long-lived signal, retries, rejections, events and limit keys.

import { setImmediate as nextTurn } from "node:timers/promises";
import { Policy } from "yanagi";
import { printTable } from "./harness.js";

const DOWN = new Error("down");
const { signal } = new AbortController();
const policy = new Policy({ retry: { base: "0ms" }, concurrency: { max: 50, queue: 4 } });
const keyedPolicy = policy.derive("keyed");
const observedPolicy = new Policy();
observedPolicy.listen(() => {});
const policies = [policy, keyedPolicy, observedPolicy];
let callCount = 0;

function call(_, index) {
  const flaky = ++callCount % 9_999 < 10;
  const operation = async ({ number }) => !flaky || number > 1 || Promise.reject(DOWN);
  const target = index < 5 ? keyedPolicy : index < 45 ? observedPolicy : policy;
  // Each key is used once.
  const limitKey = target === keyedPolicy ? callCount : undefined;
  return target
    .run(operation, { on: Error, signal: index % 2 ? signal : undefined, limitKey })
    .catch(() => {});
}

const rows = [];
for (let million = 1; million <= 10; million++) {
  for (let batch = 0; batch < 10_000; batch++) await Promise.all(Array.from({ length: 100 }, call));
  await nextTurn();
  globalThis.gc();
  const { heapUsed, external } = process.memoryUsage();
  const [calls, retries, rejections] = ["calls", "retries", "rejections"].map((name) =>
    policies.reduce((sum, each) => sum + each.stats()[name], 0),
  );
  if ([1, 5, 10].includes(million))
    rows.push(
      [calls, retries, rejections, heapUsed >> 10, external >> 10].map((n) => n.toLocaleString("en")),
    );
}
printTable(
  ["Calls", "Retries", "Rejections", "Heap, KiB", "Outside the heap, WebAssembly included, KiB"],
  rows,
);
