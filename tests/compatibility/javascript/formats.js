// Writes each stored format through the public interface. The generator and the tests share these functions.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { request as createRequest, createServer } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { Policy, Reconnect } from "yanagi";
import { batchHandler } from "yanagi/batch";
import { withIdempotencyKey } from "yanagi/idempotency-key";
import { idempotencyKey } from "yanagi/idempotency-key/node";
import { VirtualClock } from "yanagi/testing";
import { startWorker } from "../../hosts/workerd.js";
import { createIdempotency, fromHex, parseJson, runAtFixedTime, toHex } from "./records.js";

export const RECONNECT_DOCUMENT = { retry: { base: "1s", cap: "1h", jitter: "decorrelated" } };
/** Node's server adds these to every response. */
const TRANSPORT_HEADERS = ["connection", "date", "transfer-encoding"];

export const resolvePath = (path) => fileURLToPath(new URL(path, import.meta.url));
export const readJson = (...path) => parseJson(readFileSync(join(...path), "utf8"));

/** `rows` maps a record id in hex to `[value in hex, expiry]`, as in the fixture files. */
export class ObjectStore {
  constructor(rows = {}) {
    this.rows = { ...rows };
  }

  async swap({ key, expected, value, expiresAt }) {
    const found = this.rows[key]?.[0];
    if (found !== (expected && toHex(expected))) return { swapped: false, found: found && fromHex(found) };
    if (value) this.rows[key] = [toHex(value), expiresAt ?? null];
    else delete this.rows[key];
    return { swapped: true };
  }

  async *unfinished() {
    for (const [key, [value, expiresAt]] of Object.entries(this.rows)) {
      if (expiresAt === null) yield { key, value: fromHex(value) };
    }
  }
}

export async function captureRows(write, input) {
  const store = new ObjectStore();
  await runAtFixedTime(() => write(store, input));
  return store.rows;
}

export function readPolicySettings(release) {
  const directory = join(release, "policies");
  const readSettings = (name) => new Policy(readFileSync(join(directory, name), "utf8")).settings();
  return Object.fromEntries(readdirSync(directory).map((name) => [name, readSettings(name)]));
}

/** Uses each payload type that only JavaScript has. Returns `[case name, result]` pairs. */
export async function callWithJavaScriptTypes(store, computeResult) {
  const payloads = {
    undefined: undefined,
    "undefined-members": { a: undefined, b: [undefined] },
    date: { at: new Date(0) },
    "lone-surrogate": "a\ud800b",
    "to-json": { toJSON: () => ({ b: 1, a: 2 }) },
    "class-instance": new (class Order {
      sku = "tea";
    })(),
    "array-buffer": Uint8Array.of(0, 255).buffer,
    "typed-array-view": Uint16Array.of(1, 2, 3).subarray(1),
  };
  const results = [];
  for (const [name, payload] of Object.entries(payloads)) {
    results.push([name, await createIdempotency(store).run(name, () => computeResult(name), { payload })]);
  }
  return results;
}

const getMiddlewareOptions = ({ caller }) => (caller === undefined ? {} : { caller: () => caller });

async function sendFetchRequest(store, testCase) {
  const { method, target, headers, body, response } = testCase;
  const respond = () => new Response(response.body ? fromHex(response.body) : null, response);
  const serve = withIdempotencyKey(createIdempotency(store), respond, getMiddlewareOptions(testCase));
  const reply = await serve(
    new Request(`http://localhost${target}`, { method, headers, body: fromHex(body) }),
  );
  return { status: reply.status, headers: [...reply.headers], body: toHex(await reply.arrayBuffer()) };
}

async function sendNodeRequest(store, testCase) {
  const { method, target, headers, body, response } = testCase;
  const middleware = idempotencyKey(createIdempotency(store), getMiddlewareOptions(testCase));
  const server = createServer((incoming, outgoing) =>
    middleware(incoming, outgoing, () => {
      outgoing.statusCode = response.status;
      for (const [name, value] of response.headers) outgoing.appendHeader(name, value);
      outgoing.end(fromHex(response.body));
    }),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    const options = {
      host: "127.0.0.1",
      port: server.address().port,
      path: target,
      method,
      headers,
      agent: false,
    };
    const [reply] = await once(createRequest(options).end(fromHex(body)), "response");
    const replyHeaders = Object.entries(reply.headersDistinct)
      .filter(([name]) => !TRANSPORT_HEADERS.includes(name))
      .flatMap(([name, values]) => values.map((value) => [name, value]));
    return { status: reply.statusCode, headers: replyHeaders, body: toHex(await buffer(reply)) };
  } finally {
    await once(server.close(), "close");
  }
}

export const MIDDLEWARE = { fetch: sendFetchRequest, node: sendNodeRequest };

/** Returns the ids of the failed messages, and the records that reached the handler. */
export async function processBatch(store, { records, key_field: keyField }) {
  const handled = [];
  const handleRecord = (record) => {
    handled.push(record);
    if (record.body === "fail") throw new Error("connection reset");
  };
  const options = {
    onError() {},
    reportBatchItemFailures: true,
    ...(keyField && { key: (record) => record[keyField] }),
  };
  const report = await batchHandler(createIdempotency(store), handleRecord, options)({ Records: records });
  return { failures: report.batchItemFailures.map((failure) => failure.itemIdentifier), handled };
}

export async function writePolicySnapshot(testCase) {
  const [clock, outcomes] = [new VirtualClock(), [...testCase.outcomes]];
  const policy = new Policy(testCase.document, { clock, seed: 7 });
  while (outcomes.length) {
    const call = policy.start({ idempotent: true });
    for (let { step } = call; step.kind !== "end"; ) {
      if (step.kind === "wait") await clock.advance(step.ms);
      step = step.kind === "wait" ? call.resume() : call.report(step.number, outcomes.shift());
    }
  }
  if (testCase.force_open) policy.open();
  await clock.advance(testCase.advance_ms);
  const snapshot = toHex(policy.snapshot());
  return { snapshot, restored: restorePolicySnapshot(testCase, snapshot) };
}

/** Returns the state and a second snapshot, which exposes every field that was read. */
export function restorePolicySnapshot(testCase, snapshot) {
  const policy = new Policy(testCase.document, { clock: new VirtualClock(), seed: 99 });
  policy.restore(fromHex(snapshot), 0);
  return [policy.state, toHex(policy.snapshot())];
}

export const drawDelays = (reconnect) => Array.from({ length: 3 }, () => reconnect.disconnected());

export function writeReconnectSnapshot() {
  const reconnect = new Reconnect(RECONNECT_DOCUMENT, { clock: new VirtualClock(), seed: 7 });
  drawDelays(reconnect);
  return { snapshot: toHex(reconnect.snapshot()), next_delays_ms: drawDelays(reconnect) };
}

/** Runs worker.js under workerd, with its Durable Objects stored in the directory `disk`. */
export async function runWorkerAction(action, release, disk) {
  const options = { objects: { RECORDS: "IdempotencyRecords" }, disk, flags: ["nodejs_compat"] };
  const worker = await startWorker(resolvePath("worker.js"), options);
  try {
    const body = readFileSync(join(release, "cases.json"));
    assert.equal(await (await fetch(`${worker.url}/${action}`, { method: "POST", body })).text(), "ok");
  } finally {
    await worker.stop();
  }
}
