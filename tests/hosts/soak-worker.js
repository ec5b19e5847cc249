// A worker whose requests are aborted or terminated while their calls are queued, waiting or running.

import { Policy } from "yanagi";
import { handler } from "yanagi/server";
import { loadCore } from "../../wasm/lib/workerd/native/core.js";

const DOCUMENT = {
  retry: { base: "5ms" },
  timeout: { attempt: "100ms", total: "300ms" },
  concurrency: { max: 8, queue: 64 },
  hedge: { after: "10ms" },
  breaker: false,
};
const policy = new Policy(DOCUMENT);
const breakerPolicy = new Policy({
  retry: false,
  timeout: { attempt: "500ms" },
  breaker: { consecutive_failures: 1, open: "1ms" },
});
const options = { on: Error, idempotent: true };
const hang = () => new Promise(() => {});
const simulateOperation = () =>
  scheduler.wait(Math.random() * 20).then(() => Math.random() < 0.5 || Promise.reject(new Error()));
const getOutcome = (call) =>
  call.then(
    () => "ok",
    (error) => error.name,
  );
const startCalls = (count, call) => Array.from({ length: count }, () => getOutcome(call()));

const routes = {
  // The response ends the request, which cancels the timers of these calls.
  abandonCalls: () => startCalls(100, () => policy.run(hang, options)).length,
  abortCalls: ({ signal }) =>
    Promise.all(
      startCalls(20, () =>
        policy.run(simulateOperation, {
          ...options,
          signal: AbortSignal.any([signal, AbortSignal.timeout(Math.ceil(Math.random() * 30))]),
        }),
      ),
    ),
  fillQueue: () => Promise.all(startCalls(72, () => policy.run(() => scheduler.wait(1), options))),
  async abandonProbe() {
    await getOutcome(breakerPolicy.run(() => Promise.reject(new Error()), options));
    await scheduler.wait(5);
    breakerPolicy.run(hang, options);
    return `${await getOutcome(breakerPolicy.run(() => 1, options))} ${breakerPolicy.state}`;
  },
  sendProbe: () => getOutcome(breakerPolicy.run(() => 1, options)),
  async getStats() {
    globalThis.gc();
    await scheduler.wait(1);
    return {
      ...policy.stats(),
      waiters: policy.engine.waiters.size,
      bytes: loadCore().memory.buffer.byteLength,
    };
  },
};

export default {
  fetch: handler(async (request) =>
    Response.json(await routes[new URL(request.url).pathname.slice(1)](request)),
  ),
};
