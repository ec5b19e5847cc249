// The cost of one call. yanagi runs its whole default policy, but for what a row changes.

import * as cockatiel from "cockatiel";
import CircuitBreaker from "opossum";
import { Policy } from "yanagi";
import { runBenchmarks } from "./harness.js";

const noop = async () => 1;
const suspend = () => new Promise(setImmediate);
const readSignal = async ({ signal }) => signal.aborted;
const ignore = () => {};

const { signal: callerSignal } = new AbortController();
let successCount = 0;

function createYanagiCall(document, operation, listener) {
  const policy = new Policy(document);
  if (listener) policy.listen(listener);
  return () => policy.run(operation, { on: Error });
}

function createPeerBreaker() {
  const sampling = new cockatiel.SamplingBreaker({ threshold: 0.9, duration: 30_000 });
  return cockatiel.circuitBreaker(cockatiel.handleAll, { halfOpenAfter: 500, breaker: sampling });
}

function createPeerPolicy(...inner) {
  const retry = cockatiel.retry(cockatiel.handleAll, {
    maxAttempts: 3,
    backoff: new cockatiel.ExponentialBackoff(),
  });
  return cockatiel.wrap(retry, createPeerBreaker(), ...inner);
}

function createPeerCall(operation, ...inner) {
  const policy = createPeerPolicy(...inner);
  return () => policy.execute(operation);
}

function createOpossumCall(operation) {
  const circuit = new CircuitBreaker(operation, { timeout: 10_000 });
  return () => circuit.fire();
}

const createPeerTimeout = () => cockatiel.timeout(10_000, cockatiel.TimeoutStrategy.Aggressive);

/** Runs 100 concurrent calls, so that they share each wait. */
const repeatConcurrently = (call) => () => Promise.all(Array.from({ length: 100 }, call));
const DOWN = new Error("down");

const createSignalRow = (path, count, operation) => ({
  path,
  peer: "cockatiel retry + breaker, with the signal",
  count,
  createYanagi() {
    const policy = new Policy({ timeout: false });
    return () => policy.run(operation, { on: Error, signal: callerSignal });
  },
  createPeer() {
    const policy = createPeerPolicy();
    return () => policy.execute(operation, callerSignal);
  },
});

await runBenchmarks(import.meta.url, [
  {
    path: "Success, timeouts off",
    peer: "cockatiel retry + breaker",
    count: 100_000,
    createYanagi: () => createYanagiCall({ timeout: false }, noop),
    createPeer: () => createPeerCall(noop),
  },
  {
    path: "Success, timeouts on",
    peer: "opossum",
    count: 100_000,
    createYanagi: () => createYanagiCall({}, noop),
    createPeer: () => createOpossumCall(noop),
  },
  {
    path: "Success, timeouts off, with a listener",
    peer: "cockatiel retry + breaker, with onSuccess",
    count: 100_000,
    createYanagi: () =>
      createYanagiCall({ timeout: false }, noop, ({ type }) => type === "end" && successCount++),
    createPeer() {
      const policy = createPeerPolicy();
      policy.onSuccess(() => successCount++);
      return () => policy.execute(noop);
    },
  },
  createSignalRow("Success, timeouts off, with the caller's signal", 100_000, noop),
  createSignalRow("The same, one turn of the event loop", 20_000, suspend),
  {
    path: "Success, timeouts on, signal read",
    peer: "cockatiel retry + breaker + timeout",
    count: 5000,
    createYanagi: () => createYanagiCall({}, readSignal),
    createPeer: () => createPeerCall(readSignal, createPeerTimeout()),
  },
  {
    path: "Success, timeouts on, one turn of the event loop",
    peer: "opossum",
    count: 20_000,
    createYanagi: () => createYanagiCall({}, suspend),
    createPeer: () => createOpossumCall(suspend),
  },
  {
    path: "100 calls that each fail once",
    peer: "cockatiel retry",
    count: 100,
    createYanagi: () =>
      repeatConcurrently(
        createYanagiCall(
          { retry: { base: "0ms" }, breaker: false },
          async ({ number }) => number > 1 || Promise.reject(DOWN),
        ),
      ),
    createPeer() {
      const policy = cockatiel.retry(cockatiel.handleAll, {
        maxAttempts: 3,
        backoff: new cockatiel.ConstantBackoff(0),
      });
      return repeatConcurrently(() =>
        policy.execute(async ({ attempt }) => attempt > 0 || Promise.reject(DOWN)),
      );
    },
  },
  {
    path: "Rejection by an open breaker",
    peer: "cockatiel breaker",
    count: 10_000,
    createYanagi() {
      const policy = new Policy();
      policy.open();
      return () => policy.run(noop, { on: Error }).catch(ignore);
    },
    createPeer() {
      const policy = createPeerBreaker();
      policy.isolate();
      return () => policy.execute(noop).catch(ignore);
    },
  },
]);
