// What policies that share any durable store must do. No Node imports, so that it also runs in Workers.

import { CircuitOpen, Policy, RateLimited } from "yanagi";
import { waitUntil } from "./polling.js";

export const STRICT_BREAKER = { retry: false, breaker: { consecutive_failures: 2, open: "1h" } };
/** Long enough that a loaded machine is not taken for a slow store. */
export const STORE_TIMEOUT = "1min";

/** Returns a function that creates the policy of one more process. */
export function createPolicyFactory(store, document, options = {}) {
  const name = document.name ?? crypto.randomUUID();
  return () =>
    new Policy(
      { name, timeout: { total: "3min" }, ...document },
      { store, storeTimeout: STORE_TIMEOUT, ...options },
    );
}

export const runCall = (policy, options, operation = () => "done") =>
  policy.run(operation, { on: Error, ...options });

export async function openBreaker(policy) {
  const throwError = () => Promise.reject(new Error("down"));
  for (let count = 0; count < 2; count++) await runCall(policy, {}, throwError).catch(() => {});
}

/** Returns the class of the error that `promise` rejects with, or `undefined`. */
const getErrorClass = (promise) =>
  promise.then(
    () => undefined,
    (error) => error.constructor,
  );

export const cases = Object.entries({
  async "a new process learns that the breaker is open before its first call"(assert, store) {
    const createPolicy = createPolicyFactory(store, STRICT_BREAKER);
    await openBreaker(createPolicy());
    await assert.rejects(runCall(createPolicy(), {}, assert.fail), CircuitOpen);
  },

  async "one of several processes probes, and its success closes the breaker"(assert, store) {
    const breaker = { consecutive_failures: 2, open: "1ms" };
    // On a real clock, the probe's lease could expire before the other processes have made their calls.
    let now = 0;
    const clock = { now: () => now, timer: () => () => {} };
    const createPolicy = createPolicyFactory(store, { retry: false, breaker }, { clock });
    await openBreaker(createPolicy());
    now = 1;
    let finishProbe;
    const holdProbe = () =>
      new Promise((resolve) => {
        finishProbe = resolve;
      });
    const probe = runCall(createPolicy(), {}, holdProbe);
    await waitUntil(() => finishProbe);
    const others = await Promise.all([1, 2, 3].map(() => getErrorClass(runCall(createPolicy()))));
    assert.deepEqual(others, [CircuitOpen, CircuitOpen, CircuitOpen]);
    finishProbe();
    await probe;
    assert.equal(await runCall(createPolicy()), "done");
  },

  async "concurrent processes admit exactly the rate limit"(assert, store) {
    const createPolicy = createPolicyFactory(store, { rate: { limit: 5, per: "1h" } });
    const errors = await Promise.all(Array.from({ length: 8 }, () => getErrorClass(runCall(createPolicy()))));
    assert.deepEqual(errors.filter(Boolean), [RateLimited, RateLimited, RateLimited]);
  },

  async "each limit key has its own shared rate limit"(assert, store) {
    const createPolicy = createPolicyFactory(store, { rate: { limit: 1, per: "1h" } });
    for (const limitKey of ["a", "b", undefined]) await runCall(createPolicy(), { limitKey });
    await assert.rejects(runCall(createPolicy(), { limitKey: "a" }), RateLimited);
  },

  async "a Retry-After pause is shared for its origin"(assert, store) {
    const fetch = async (url) =>
      new Response(null, url.endsWith("/busy") ? { status: 429, headers: { "retry-after": "3600" } } : {});
    const createPolicy = createPolicyFactory(store, { retry: { share_hint: true } }, { fetch });
    await createPolicy().fetch("http://a.invalid/busy");
    await assert.rejects(createPolicy().fetch("http://a.invalid/"), RateLimited);
    assert.equal((await createPolicy().fetch("http://b.invalid/")).status, 200);
  },

  async "open and reset reach other processes, and leave no unfinished record"(assert, store) {
    const createPolicy = createPolicyFactory(store, {});
    const countUnfinished = async () => {
      let count = 0;
      for await (const _ of store.unfinished()) count++;
      return count;
    };
    createPolicy().open();
    await waitUntil(async () => (await getErrorClass(runCall(createPolicy()))) === CircuitOpen);
    assert.equal(await countUnfinished(), 0);
    createPolicy().reset();
    await waitUntil(async () => !(await getErrorClass(runCall(createPolicy()))));
  },
});
