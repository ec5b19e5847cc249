// Sends GET requests over real sockets through each interface of a policy, on a virtual clock.

import { setTimeout as sleep } from "node:timers/promises";
import { Policy } from "yanagi";
import { VirtualClock } from "yanagi/testing";

function classifyResponse({ ok, status, headers }) {
  if (status === 429) return { outcome: "throttled", hintMs: 1000 * headers.get("retry-after") };
  return ok ? "success" : "transient";
}

async function fetchWhole(url, signal) {
  const response = await fetch(url, { signal });
  await response.arrayBuffer();
  return response;
}

const resolveUrl = (target, endpoint) => (endpoint ?? "") + target;
const getPath = (target) => new URL(target, "http://localhost").pathname;

/** Each resolves to whether the call succeeded, or to the result of `fallback`. */
const INTERFACES = {
  fetch: (policy, target, { signal, ...options }) =>
    policy.fetch(target, { signal }, options).then(
      async (result) =>
        result instanceof Response ? (await result.text()) !== undefined && result.ok : result,
      () => false,
    ),

  run: (policy, target, options) =>
    policy
      .run(({ endpoint, signal }) => fetchWhole(resolveUrl(target, endpoint), signal), {
        ...options,
        idempotent: true,
        route: getPath(target),
        classify: (result, threw) => (threw ? "transient" : classifyResponse(result)),
      })
      .then(
        (result) => result.ok ?? result,
        () => false,
      ),

  async start(policy, target, { signal, fallback, ...options }, clock) {
    let wake;
    const call = policy.start({
      ...options,
      idempotent: true,
      route: getPath(target),
      hasFallback: !!fallback,
      onWake: () => wake(),
    });
    signal?.addEventListener("abort", () => call.cancel());
    let { step } = call;
    while (step.kind !== "end") {
      if (step.kind === "attempt") {
        const controller = new AbortController();
        const cancelTimer = clock.timer(step.timeoutMs, () => controller.abort());
        const report = await fetchWhole(resolveUrl(target, step.endpoint), controller.signal).then(
          classifyResponse,
          () => "transient",
        );
        cancelTimer();
        step = call.report(step.number, report);
      } else {
        const { promise, resolve } = createDeferred();
        const cancelTimer = clock.timer(step.ms, resolve);
        wake = resolve;
        await promise;
        cancelTimer();
        step = call.resume();
      }
    }
    return step.reason === "success" || (fallback?.() ?? false);
  },
};

export const INTERFACE_NAMES = Object.keys(INTERFACES);

export function createDeferred() {
  let resolve;
  const promise = new Promise((resolvePromise) => {
    resolve = resolvePromise;
  });
  return { promise, resolve };
}

/** A policy whose clock advances only while no attempt is in progress, so that requests take no time. */
export class Client {
  clock = new VirtualClock();
  /** The timestamp of each attempt. */
  attemptTimes = [];
  #activeAttemptCount = 0;
  #stallEndTime = 0;
  #interfaceName;
  #policyClock = {
    now: () => this.now(),
    timer: (ms, callback) => this.clock.timer(this.now() + ms - this.clock.now(), callback),
  };

  constructor(interfaceName, document = {}, options = {}) {
    this.#interfaceName = interfaceName;
    this.policy = new Policy(document, { clock: this.#policyClock, seed: 1, ...options });
    this.policy.listen(({ type }) => {
      if (type === "attempt") this.attemptTimes.push(this.now());
      this.#activeAttemptCount += (type === "attempt") - (type === "outcome");
    });
  }

  now() {
    return Math.max(this.clock.now(), this.#stallEndTime);
  }

  /** Simulates a blocked event loop: time passes, and the timers that were due fire together afterwards. */
  stall(ms) {
    this.#stallEndTime = this.now() + ms;
  }

  get(target, options = {}) {
    return INTERFACES[this.#interfaceName](this.policy, target, options, this.#policyClock);
  }

  /** Starts `count` calls, `intervalMs` apart. Resolves to their results. */
  getPeriodically(target, count, intervalMs) {
    return Promise.all(
      Array.from({ length: count }, (_, index) =>
        this.clock.sleep(index * intervalMs).then(() => this.get(target)),
      ),
    );
  }

  /** Advances the clock, `stepMs` at a time, until `work` settles. */
  async runUntilSettled(work, stepMs = 50) {
    let isSettled = false;
    const result = work.finally(() => {
      isSettled = true;
    });
    for (await this.clock.advance(0); !isSettled; )
      await (this.#activeAttemptCount > 0 ? sleep(1) : this.clock.advance(stepMs));
    return result;
  }
}

export const countSuccesses = (results) => results.filter((result) => result === true).length;
