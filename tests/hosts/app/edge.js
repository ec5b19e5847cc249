import { Policy } from "yanagi";
import { toPolicyStore } from "yanagi/fleet";
import { main } from "./main.js";

function createStore() {
  const values = new Map();
  return toPolicyStore({
    async swap({ key, expected, value }) {
      const found = values.get(key);
      if (`${found}` !== `${expected}`) return { swapped: false, found };
      values.set(key, value);
      return { swapped: true };
    },
  });
}

/** Returns the state that one policy learns from another, through the fleet's WebAssembly module. */
async function readSharedState() {
  const document = {
    name: "stock",
    retry: false,
    breaker: { consecutive_failures: 1, open: "5 min", open_cap: "1h" },
  };
  const options = { store: createStore(), storeTimeout: "1 min" };
  const [first, second] = [new Policy(document, options), new Policy(document, options)];
  await first.run(() => Promise.reject(new RangeError()), { on: RangeError }).catch(() => {});
  await second.run(() => {}, { on: [] }).catch(() => {});
  return second.state;
}

export async function runEdgeChecks(url) {
  // The nested call shares the only permit, which needs the host's `AsyncLocalStorage`.
  const policy = new Policy({ concurrency: { max: 1, queue: 0 } });
  const limited = await policy.run(() => policy.run(() => "nested", { on: [] }), { on: [] });
  return { ...(await main(url)), limited, sharedState: await readSharedState() };
}
