// Replays tests/conformance/idempotency through the public API. Its README.md describes the format.

import assert from "node:assert/strict";
import { once as waitForEvent } from "node:events";
import { readFileSync } from "node:fs";
import { request as createRequest, createServer } from "node:http";
import test from "node:test";
import { setTimeout as sleep, setImmediate as waitForImmediate } from "node:timers/promises";
import {
  deadline,
  ending,
  FunctionMismatch,
  Idempotency,
  InFlight,
  LeaseLost,
  OutcomeUnknown,
  PayloadMismatch,
  Policy,
  ResultLost,
  StoreUnavailable,
  TimeoutError,
} from "yanagi";
import { BatchFailed, batchHandler } from "yanagi/batch";
import { runOf, withIdempotencyKey } from "yanagi/idempotency-key";
import { idempotencyKey } from "yanagi/idempotency-key/node";
import { MapStore } from "./map-store.js";
import { createDeferred, createOpenPolicy, DeclinedError, failIfCalled, rejectWith } from "./support.js";

class UnlistedError extends Error {}

const RECORD_STATUSES = [undefined, "running", "done", "unknown"];
const EFFECTS = ["unrecorded", "not_observed", "observed"];

const readScenarios = (name) =>
  JSON.parse(readFileSync(new URL(`../../../tests/conformance/idempotency/${name}.json`, import.meta.url)));
const ignoreError = () => {};

/** Compares only the fields that `expected` has. */
function assertFields(actual, expected, index) {
  const selected = Object.fromEntries(Object.keys(expected).map((name) => [name, actual[name]]));
  assert.deepEqual({ index, ...selected }, { index, ...expected });
}

const getStoredValue = (store) => [...store.values.values()][0];

const openPolicy = await createOpenPolicy();
const runCall = (operation, options, policy = new Policy({ retry: false })) =>
  policy.run(operation, { on: DeclinedError, ...options }).catch(ignoreError);
const PROTECTED_CALLS = {
  read_succeeded: () => runCall(() => 1, { idempotent: true }),
  write_succeeded: () => runCall(() => 1),
  write_rejected: () => runCall(failIfCalled, {}, openPolicy),
  write_refused: () => runCall(rejectWith(new DeclinedError())),
  write_unlisted: () => runCall(rejectWith(new UnlistedError())),
};

const setName = (handler, name = "") => Object.defineProperty(handler, "name", { value: name });

function injectFaults(store, faults, callEnded) {
  const faultyStore = {
    swapCount: 0,
    async swap(swap) {
      const fault = faults[faultyStore.swapCount++];
      if (fault === "fail") throw new Error("injected failure");
      if (fault === "dropped") return { swapped: true };
      if (fault === "late") await callEnded;
      if (fault === "twice") await store.swap(swap);
      const reply = await store.swap(swap);
      if (fault === "lost_reply") throw new Error("injected loss of the reply");
      return reply;
    },
  };
  return faultyStore;
}

async function performAction(action, run, store) {
  if (action in PROTECTED_CALLS) return PROTECTED_CALLS[action]();
  if (action === "raise") throw new UnlistedError();
  if (action === "raise_listed") throw new DeclinedError();
  if (action === "begin_effect") return run.beginEffect();
  if (action === "take_over") {
    getStoredValue(store)[11] ^= 0xff;
    return;
  }
  if (action === "nested_unknown") {
    const options = { classify: () => "ambiguous", signal: run.signal };
    return assert.rejects(new Policy().run(failIfCalled, options), (error) => ending(error).unknown);
  }
  assert.equal(action, "wait_for_lease_loss");
  await assert.rejects(async () => {
    for (;;) run.beginEffect(await sleep(5));
  }, LeaseLost);
}

function classifyError(error) {
  if (error instanceof UnlistedError || error instanceof DeclinedError) return "failed";
  if (error instanceof InFlight) return "in_flight";
  if (error instanceof FunctionMismatch) return "other_function";
  if (error instanceof PayloadMismatch) return "mismatch";
  if (error instanceof OutcomeUnknown) return "unknown";
  if (error instanceof StoreUnavailable)
    return error.cause instanceof TimeoutError ? "timed_out" : "store_failed";
  throw error;
}

async function replayCall(store, call, index) {
  const { options = {}, payload = "", faults = [], lookup, handler: actions = [] } = call;
  if (call.expire_lease) getStoredValue(store).fill(0, 3, 11);
  const callEnded = createDeferred();
  const faultyStore = injectFaults(store, faults, callEnded);
  const actual = { handler_ran: false, warns: false };
  let currentStore = new MapStore();
  let hasLookupRun = false;
  const lookUpOutcome = () => {
    hasLookupRun = true;
    if (lookup === "raise_listed") throw new DeclinedError();
    return lookup === "happened" ? { result: index } : lookup;
  };
  const once = new Idempotency("conformance", {
    store: { swap: (swap) => currentStore.swap(swap) },
    releaseOn: DeclinedError,
    marksEffect: options.marks_effect,
    onUnknown: lookup ? lookUpOutcome : options.on_unknown,
    lease: options.lease_ms && `${options.lease_ms}ms`,
    onError: (error) => {
      actual.warns ||= error.message.includes("marksEffect");
    },
  });
  for (const name of call.functions ?? [])
    await once.run(
      name,
      setName(() => {}, name),
    );
  currentStore = faultyStore;
  const handler = async (run) => {
    actual.handler_ran = true;
    for (const action of actions) await performAction(action, run, store);
    return index;
  };
  const runOnce = (signal) =>
    once.run("k", setName(handler, call.function), { payload: Buffer.from(payload), signal });
  try {
    if (call.resolve) {
      const isResolved = await (call.resolve === "complete" ? once.resolve("k", index) : once.release("k"));
      actual.outcome = isResolved ? "succeeded" : "not_unknown";
    } else {
      actual.result = await (call.deadline_ms ? deadline({ ms: call.deadline_ms }, runOnce) : runOnce());
      actual.outcome = actual.handler_ran || hasLookupRun ? "succeeded" : "replay";
    }
  } catch (error) {
    actual.outcome = classifyError(error);
  }
  callEnded.resolve();
  while (faultyStore.swapCount < call.expect.swap_count) await sleep(5);
  // The store uses only microtasks, so a swap that has started finishes before the next macrotask.
  await waitForImmediate();
  const record = RECORD_STATUSES[getStoredValue(store)?.[1]] ?? "absent";
  return {
    ...actual,
    swap_count: faultyStore.swapCount,
    record,
    effect: EFFECTS[getStoredValue(store)?.[67]],
  };
}

// JavaScript has no protected functions.
const executionScenarios = readScenarios("execution").filter(
  ({ calls }) => !calls.some((call) => call.protected),
);

for (const { name, calls } of executionScenarios) {
  test(`execution: ${name}`, async () => {
    const store = new MapStore();
    for (const [index, call] of calls.entries())
      assertFields(await replayCall(store, call, index), call.expect, index);
  });
}

// Each adapter serves `application`, and returns a function that sends a request.

function startFetchAdapter(_t, once, options, application) {
  const handleRequest = async (request) => {
    const { status, headers, chunks } = await application(request);
    const stream = ReadableStream.from(chunks);
    return new Response(status === 204 ? null : stream, { status, headers });
  };
  const caller = options.callerHeader && ((request) => request.headers.get(options.callerHeader));
  const handler = withIdempotencyKey(once, handleRequest, { ...options.middleware, caller });
  return async ({ method, target, headers, body }) => {
    const request = new Request(`http://localhost${target}`, { method, headers, body });
    const response = await handler(request).catch((error) =>
      assert.ok(error instanceof UnlistedError, error),
    );
    return response && { status: response.status, headers: response.headers, body: await response.text() };
  };
}

async function startNodeAdapter(t, once, options, application) {
  const caller = options.callerHeader && ((request) => request.headers[options.callerHeader]);
  const middleware = idempotencyKey(once, { ...options.middleware, caller });
  const server = createServer((request, response) => {
    const handleRequest = async () => {
      const { status, headers, chunks } = await application(request);
      response.writeHead(status, headers.flat());
      for (const chunk of chunks) response.write(chunk);
      response.end();
    };
    middleware(request, response, handleRequest).catch(() => response.destroy());
  });
  await waitForEvent(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  const { port } = server.address();
  return ({ method, target, headers, body = "" }) =>
    new Promise((resolve) => {
      const framing = ["host", "localhost", "connection", "close", "content-length", `${body.length}`];
      const init = {
        host: "127.0.0.1",
        port,
        method,
        path: target,
        headers: [...headers.flat(), ...framing],
      };
      const handleResponse = async (response) => {
        // Scenarios in which the application breaks the framing have no expected response.
        const chunks = await response.toArray().catch(() => []);
        resolve({
          status: response.statusCode,
          headers: new Headers(response.headers),
          body: chunks.join(""),
        });
      };
      createRequest(init, handleResponse)
        .on("error", () => resolve())
        .end(body);
    });
}

const adapters = { fetch: startFetchAdapter, node: startNodeAdapter };

for (const [adapterName, startAdapter] of Object.entries(adapters)) {
  for (const { name, options = {}, requests } of readScenarios("middleware")) {
    test(`${adapterName} middleware: ${name}`, async (t) => {
      const mapStore = new MapStore();
      let [current, actual] = [];
      const swap = (request) =>
        current.store_fails ? Promise.reject(new Error("down")) : mapStore.swap(request);
      const once = new Idempotency("s", {
        store: { swap },
        marksEffect: options.marks_effect,
        onError: ignoreError,
      });
      const runApplication = async (request) => {
        const { status = 200, headers = [], chunks = [], ...actions } = current.response ?? {};
        actual = { handler_ran: true, key: runOf(request)?.key ?? null };
        if (actions.begin_effect) runOf(request).beginEffect();
        for (const call of actions.calls ?? []) await PROTECTED_CALLS[call]();
        if (actions.raise) throw new UnlistedError();
        const toBuffer = (chunk) =>
          typeof chunk === "number" ? Buffer.alloc(chunk, "x") : Buffer.from(chunk);
        return { status, headers, chunks: chunks.map(toBuffer) };
      };
      const middleware = { required: options.required, bodyLimit: options.body_limit };
      const adapterOptions = { middleware, callerHeader: options.caller_header };
      const sendRequest = await startAdapter(t, once, adapterOptions, runApplication);
      for (const [index, request] of requests.entries()) {
        [current, actual] = [request, { handler_ran: false }];
        const response = await sendRequest({ method: "POST", target: "/", headers: [], ...request });
        const { expect } = request;
        const headers = Object.keys(expect.headers ?? {}).map((header) => [
          header,
          response.headers.get(header),
        ]);
        const title = expect.title && JSON.parse(response.body).title;
        assertFields({ ...actual, ...response, headers: Object.fromEntries(headers), title }, expect, index);
      }
    });
  }
}

const getItemIdentifier = (record) => record.messageId ?? record.kinesis.sequenceNumber;

for (const { name, lost_results: lostResults = [], deliveries } of readScenarios("batch")) {
  test(`batch: ${name}`, async () => {
    const once = new Idempotency("s", { store: new MapStore(), releaseOn: DeclinedError });
    for (const id of lostResults) {
      await once.run(id, () => new Map());
      await assert.rejects(once.run(id, failIfCalled), ResultLost);
    }
    for (const {
      records,
      raise = [],
      raise_listed: raiseListed = [],
      remaining_ms: times,
      key_member: keyMember,
      report_failures: reportBatchItemFailures = true,
      expect,
    } of deliveries) {
      const processed = [];
      const processRecord = (record) => {
        const index = records.indexOf(record);
        processed.push(index);
        if (raise.includes(index)) throw new UnlistedError();
        if (raiseListed.includes(index)) throw new DeclinedError();
      };
      const context = times && { getRemainingTimeInMillis: () => times[processed.length] ?? times.at(-1) };
      const key = keyMember && ((record) => record[keyMember]);
      const handler = batchHandler(once, processRecord, {
        key,
        reportBatchItemFailures,
        onError: ignoreError,
      });
      const response = await handler({ Records: records }, context).catch((error) => error);
      assert.deepEqual([processed, response instanceof BatchFailed], [expect.ran, !!expect.raised]);
      if (expect.raised) continue;
      assert.deepEqual(
        response.batchItemFailures,
        expect.failed.map((index) => ({ itemIdentifier: getItemIdentifier(records[index]) })),
      );
    }
  });
}
