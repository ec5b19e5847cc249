// Writes and checks idempotency records through the public interface. Runs in Node and in workerd.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { Idempotency, InFlight, OutcomeUnknown, PayloadMismatch, ResultLost } from "yanagi";

export const SCOPE = "charge-柳";
/** The first records of cases.json cover every state and body kind. */
export const STATE_CASE_COUNT = 8;
/** 2100-01-01: records written at this time have not expired on any real clock. */
const WRITE_TIME_MS = 4_102_444_800_000;
/** 2020-01-01: a lease taken at this time has expired on any real clock. */
const PAST_TIME_MS = 1_577_836_800_000;
const STATE_ERRORS = { lost: ResultLost, running: InFlight, lapsed: OutcomeUnknown, unknown: OutcomeUnknown };

export const toHex = (bytes) => Buffer.from(bytes).toString("hex");
export const fromHex = (hex) => Uint8Array.from(Buffer.from(hex, "hex"));
export const failIfCalled = () => assert.fail("the handler ran although its record exists");
export const createIdempotency = (store) => new Idempotency(SCOPE, { store, onError() {} });

export function parseJson(text) {
  return JSON.parse(text, (_, value) => {
    if (value?.$hex !== undefined) return fromHex(value.$hex);
    return value?.$bigint === undefined ? value : BigInt(value.$bigint);
  });
}

export async function runAtFixedTime(work, nowMs = WRITE_TIME_MS) {
  const { now } = Date;
  Date.now = () => nowMs;
  try {
    return await work();
  } finally {
    Date.now = now;
  }
}

export async function writeRecords(store, cases) {
  for (const record of cases) {
    await runAtFixedTime(
      () => writeRecord(store, record),
      record.state === "lapsed" ? PAST_TIME_MS : undefined,
    );
  }
}

async function writeRecord(store, { key, payload, state, result }) {
  // Discarding the final write leaves the record as a process that died would.
  let dropsWrites = false;
  const once = createIdempotency({
    swap: async (swap) => (dropsWrites ? { swapped: true } : store.swap(swap)),
    unfinished: () => store.unfinished(),
  });
  const failure = new Error("connection reset");
  const handle = () => {
    dropsWrites = state === "running" || state === "lapsed";
    if (state === "unknown" || state === "resolved") throw failure;
    return state === "lost" ? new Map() : (result ?? undefined);
  };
  await once.run(key, handle, { payload }).catch((error) => assert.equal(error, failure));
  if (state === "resolved") await once.resolve(key, result);
}

function computeStableKey(key) {
  const hash = createHash("sha256");
  for (const part of [Buffer.from(SCOPE), Buffer.from(key)]) {
    hash.update(fromHex(part.length.toString(16).padStart(16, "0"))).update(part);
  }
  return hash.digest("hex");
}

export async function listUnknownRecords(store) {
  const records = [];
  for await (const { key, stableKey } of createIdempotency(store).unknown()) records.push([key, stableKey]);
  return records.sort();
}

/** Checks the state, result and payload fingerprint of each record. A snapshot restores `running` as unknown. */
export async function assertRecordsMatch(store, cases, { isSnapshot = false } = {}) {
  const once = createIdempotency(store);
  const errors = isSnapshot ? { ...STATE_ERRORS, running: OutcomeUnknown } : STATE_ERRORS;
  if (!isSnapshot) {
    const keys = cases.filter(({ state }) => errors[state] === OutcomeUnknown).map(({ key }) => key);
    const expected = keys.map((key) => [key.slice(0, 1024), computeStableKey(key)]);
    assert.deepEqual(await listUnknownRecords(store), expected.sort());
  }
  for (const { key, payload, state, result } of cases) {
    const replay = once.run(key, failIfCalled, { payload });
    if (errors[state]) await assert.rejects(replay, errors[state], `${key}`);
    // Python stores None as JSON null, and JavaScript stores undefined as an empty body.
    else assert.deepEqual((await replay) ?? null, result, `${key}`);
    await assert.rejects(once.run(key, failIfCalled, { payload: "different payload" }), PayloadMismatch);
  }
}
