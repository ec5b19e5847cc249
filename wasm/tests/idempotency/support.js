// Helpers for the idempotency tests. No Node imports, so that they also run in Workers.

import { Idempotency, Policy } from "yanagi";

export class DeclinedError extends Error {}

/** Anonymous, so that it replays the record of any named handler. */
export const failIfCalled = (() => () => {
  throw new Error("unexpected call to the handler");
})();
export const rejectWith = (error) => () => Promise.reject(error);

/** Returns a policy that rejects every call with `CircuitOpen`. */
export async function createOpenPolicy() {
  const policy = new Policy({
    retry: false,
    breaker: { consecutive_failures: 1, open: "1h", open_cap: "1h", max_wait: "0s" },
  });
  await policy.run(rejectWith(new DeclinedError()), { on: DeclinedError, idempotent: true }).catch(() => {});
  return policy;
}

/** Returns a promise that has its own `resolve` function as a property. */
export function createDeferred() {
  let resolve;
  const promise = new Promise((resolvePromise) => {
    resolve = resolvePromise;
  });
  return Object.assign(promise, { resolve });
}

export async function collectAll(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}

let scopeCount = 0;

/** Returns a function that creates an `Idempotency` on `store`, in a unique scope plus `suffix`. */
export function createFactory(store) {
  const scope = `scope-${++scopeCount}-${crypto.randomUUID()}`;
  return (options = {}, suffix = "") => new Idempotency(scope + suffix, { store, ...options });
}
