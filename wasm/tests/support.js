import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Policy } from "yanagi";
import { VirtualClock } from "yanagi/testing";

export class FlakyError extends Error {}
export const RETRY_FLAKY = { on: FlakyError };
export const throwFlakyError = async () => {
  throw new FlakyError("down");
};
export const hangForever = () => new Promise(() => {});

/** Resolves with the error that `promise` rejects with. */
export const captureRejection = (promise) =>
  promise.then(
    (value) => assert.fail(`expected a rejection, but the promise resolved with ${value}`),
    (error) => error,
  );

/** Creates a seeded policy on a virtual clock, and records its events. */
export function createVirtualPolicy(document = {}, options = {}) {
  const clock = new VirtualClock();
  const policy = new Policy(document, { clock, seed: 1, ...options });
  const events = [];
  policy.listen((event) => events.push(event));
  return { clock, policy, events };
}

/** Creates a policy with short retry delays, for tests on the real clock. */
export const createShortDelayPolicy = (document = {}, options = {}) =>
  new Policy({ ...document, retry: { base: "1ms", ...document.retry } }, options);

export async function waitUntil(condition) {
  while (!(await condition())) await new Promise((resolve) => setTimeout(resolve, 2));
}

/** V8's background threads can hold an object for a moment, so it takes several rounds. */
export async function collectGarbage() {
  for (let round = 0; round < 8; round++) {
    await new Promise((resolve) => setTimeout(resolve, 5));
    globalThis.gc();
  }
  await nextTurn();
}

/** Serves `listener` on loopback until the test ends. */
export async function startServer(t, listener, port = 0) {
  const server = createServer(listener).listen(port, "127.0.0.1");
  await once(server, "listening");
  const stop = () => server.close().closeAllConnections();
  t.after(stop);
  return { url: `http://127.0.0.1:${server.address().port}`, port: server.address().port, stop };
}

/**
 * Starts a server that sends `replies` in order, then repeats the last. A reply is a status, a status with
 * headers, `"drop"`, `"hang"` or a function of the response. `receivedRequests` records each request.
 */
export async function startScriptedServer(t, ...replies) {
  const receivedRequests = [];
  const server = await startServer(t, async (request, response) => {
    const chunks = await request.toArray().catch(() => undefined);
    if (!chunks) return;
    const { method, url, headers } = request;
    const entry = { method, url, headers, body: Buffer.concat(chunks).toString("latin1"), closed: false };
    response.on("close", () => Object.assign(entry, { closed: true }));
    const reply = replies[Math.min(receivedRequests.push(entry), replies.length) - 1];
    if (reply === "drop") request.socket.destroy();
    else if (typeof reply === "function") reply(response);
    else if (reply !== "hang") response.writeHead(...[reply].flat()).end(`reply ${receivedRequests.length}`);
  });
  return { ...server, receivedRequests };
}

/** Returns a URL that refuses connections. Its port belongs to a client socket, so no server can bind it. */
export async function getClosedPortUrl(t) {
  const socket = connect((await startServer(t)).port, "127.0.0.1").on("error", () => {});
  await once(socket, "connect");
  return `http://127.0.0.1:${socket.localPort}`;
}
