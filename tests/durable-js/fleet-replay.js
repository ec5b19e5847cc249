// Replays tests/conformance/fleet. No Node imports, so that it also runs in Workers.

import { ending, Policy } from "yanagi";
import { toPolicyStore } from "yanagi/fleet";
import { sleep } from "./polling.js";

/** Wraps `store` so that it can refuse requests, and so that a test can wait until none is in progress. */
function observeStore(store) {
  const pendingRequests = new Set();
  const observer = { isDown: false };
  const trackRequest = (request) => {
    const settled = request.catch(() => {}).then(() => pendingRequests.delete(settled));
    pendingRequests.add(settled);
    return request;
  };
  observer.store = toPolicyStore({
    swap: (swap) =>
      observer.isDown ? Promise.reject(new Error("connection refused")) : trackRequest(store.swap(swap)),
    now: () => trackRequest(Promise.resolve(store.now?.() ?? Date.now())),
  });
  observer.waitUntilIdle = async () => {
    // Only microtasks separate the requests of one exchange.
    for (await sleep(0); pendingRequests.size > 0; await sleep(0)) await Promise.all(pendingRequests);
  };
  return observer;
}

async function runCall(policy, outcome, ...words) {
  const { hint, cost } = Object.fromEntries(
    words.map((word) => word.split("=")).map(([key, value]) => [key, +value]),
  );
  const operation = () => (outcome === "success" ? undefined : Promise.reject(new Error(outcome)));
  try {
    await policy.run(operation, { classify: (error) => error && { outcome, hintMs: hint }, cost });
    return "success 1";
  } catch (error) {
    if (!ending(error)) throw error;
    return `${ending(error).reason} ${ending(error).attempts}`;
  }
}

/** Returns the number of lines whose result it checked. */
export async function replayScenarios(assert, durableStore, text) {
  const observer = observeStore(durableStore);
  let [now, policies, name, checkedCount] = [0, {}, "", 0];
  const timer = (ms, _callback, purpose) => {
    assert.notEqual(purpose, "wait", `a call sleeps for ${ms} ms`);
    return () => {};
  };
  const options = { store: observer.store, storeTimeout: "10s", clock: { now: () => now, timer } };
  for (const line of text.split("\n").filter((line) => line && !line.startsWith("#"))) {
    const [command, expected] = line.split(" => ");
    const [keyword, process, action, ...words] = command.split(" ");
    if (keyword === "scenario") [now, policies, name] = [0, {}, crypto.randomUUID()];
    else if (keyword === "process")
      policies[process] = new Policy({ ...JSON.parse([action, ...words].join(" ")), name }, options);
    else {
      now = Number(keyword);
      let actual = "ok";
      if (process === "store") observer.isDown = action === "down";
      else if (action === "call") actual = await runCall(policies[process], ...words);
      else {
        if (action !== "state") policies[process][action]();
        actual = policies[process].state;
      }
      await observer.waitUntilIdle();
      assert.equal(actual, expected, line);
      checkedCount++;
    }
  }
  return checkedCount;
}
