// Reads what each release wrote in either language, and checks that this version writes the same bytes.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { isDeepStrictEqual } from "node:util";
import { crc32 } from "node:zlib";
import { MemoryStore, Reconnect } from "yanagi";
import { VirtualClock } from "yanagi/testing";
import * as formats from "./formats.js";
import { assertRecordsMatch, failIfCalled, fromHex, listUnknownRecords, writeRecords } from "./records.js";

const { ObjectStore } = formats;

const GUARD_LIFETIME_MS = (24 * 60 + 5) * 60_000;
const isGuard = (value, expiresAt) =>
  value.startsWith("020200") && expiresAt === Number.parseInt(value.slice(118, 134), 16) + GUARD_LIFETIME_MS;

/** Removes the fields that version 2 adds to a record, and to the response in it. `value` is in hex. */
function convertToVersion1(value) {
  if (value.startsWith("01")) return value;
  let labelsAndBody = value.slice(142 + 2 * Number.parseInt(value.slice(138, 142), 16));
  if (value.slice(2, 4) === "02" && value.slice(136, 138) === "01") {
    assert.equal(labelsAndBody.slice(8, 10), "02", "a response under a guard has no credentials");
    labelsAndBody = labelsAndBody.slice(0, 8) + labelsAndBody.slice(74);
  }
  return `01${value.slice(2, 118)}${labelsAndBody}`;
}

/** Removes guards, the additions of version 2, the owner's random token and the message of a lost result. */
function maskRows(rows) {
  const maskValue = (value) =>
    value.slice(0, 22) + value.slice(54, value.slice(4, 6) === "03" ? 126 : undefined);
  return Object.entries(rows)
    .filter(([, row]) => !isGuard(...row))
    .map(([key, [value, expiresAt]]) => [key, maskValue(convertToVersion1(value)), expiresAt]);
}

async function assertWritesRows(write, input, ...acceptedRows) {
  const actual = maskRows(await formats.captureRows(write, input));
  const accepted = acceptedRows.map(maskRows);
  assert.deepEqual(actual, accepted.find((rows) => isDeepStrictEqual(rows, actual)) ?? accepted[0]);
}

/** Checks each field of `expected`, or its replacement in `changes`. A later version may add fields. */
function assertFieldsMatch(actual, expected, path, changes) {
  if (expected?.constructor !== Object) return assert.deepEqual(actual, changes ?? expected, path);
  for (const [name, value] of Object.entries(expected)) {
    assertFieldsMatch(actual[name], value, `${path}: ${name}`, changes?.[name]);
  }
}

/** Returns the policy `snapshot` with another `balance`, if there is one, and a new checksum. All are in hex. */
function replaceBudgetBalance(snapshot, balance) {
  if (!balance) return snapshot;
  const bytes = Buffer.from(snapshot.slice(0, 26) + balance + snapshot.slice(42), "hex");
  bytes.writeUInt32LE(crc32(bytes.subarray(0, -4)), bytes.length - 4);
  return bytes.toString("hex");
}

for (const version of readdirSync(formats.resolvePath("../fixtures"))) {
  const release = formats.resolvePath(`../fixtures/${version}`);
  const cases = formats.readJson(release, "cases.json");
  const changes = formats.readJson(formats.resolvePath(".."), "changes.json")[version];

  for (const language of ["python", "javascript"]) {
    const fixture = formats.readJson(release, `${language}.json`);
    const label = `${version}, written by ${language}`;

    test(`${label}: policy files have the same settings`, () => {
      assertFieldsMatch(formats.readPolicySettings(release), fixture.settings, "settings", changes?.settings);
    });

    test(`${label}: policy snapshots restore and are written identically`, async () => {
      for (const [index, testCase] of cases.policy_snapshots.entries()) {
        const stored = fixture.policy_snapshots[index];
        assert.equal(stored.restored[0], testCase.state);
        assert.deepEqual(formats.restorePolicySnapshot(testCase, stored.snapshot), stored.restored);
        const balance = changes?.budget_balances[testCase.name];
        assert.deepEqual(await formats.writePolicySnapshot(testCase), {
          snapshot: replaceBudgetBalance(stored.snapshot, balance),
          restored: [testCase.state, replaceBudgetBalance(stored.restored[1], balance)],
        });
      }
    });

    test(`${label}: the reconnect snapshot restores and is written identically`, () => {
      const reconnect = new Reconnect(formats.RECONNECT_DOCUMENT, { clock: new VirtualClock(), seed: 99 });
      reconnect.restore(fromHex(fixture.reconnect.snapshot));
      assert.deepEqual(formats.drawDelays(reconnect), fixture.reconnect.next_delays_ms);
      assert.deepEqual(formats.writeReconnectSnapshot(), fixture.reconnect);
    });

    test(`${label}: records replay`, () =>
      assertRecordsMatch(new ObjectStore(fixture.records), cases.records));

    test(`${label}: responses replay through each middleware`, async () => {
      for (const [writer, stored] of Object.entries(fixture.responses)) {
        for (const [index, testCase] of cases.requests.entries()) {
          const { response } = testCase;
          const headers = [...response.headers, ["idempotent-replayed", "true"]].sort();
          for (const [reader, sendRequest] of Object.entries(formats.MIDDLEWARE)) {
            const reply = await sendRequest(new ObjectStore(stored[index]), testCase);
            reply.headers = reply.headers.filter(([name]) => name !== "content-length").sort();
            assert.deepEqual(
              { writer, reader, index, ...reply },
              { writer, reader, index, ...response, headers },
            );
          }
        }
      }
    });

    test(`${label}: redelivered batches do not run the handler`, async () => {
      for (const [index, testCase] of cases.batches.entries()) {
        const store = new ObjectStore(fixture.batches[index]);
        assert.deepEqual(await formats.processBatch(store, testCase), {
          failures: testCase.failures,
          handled: [],
        });
        assert.deepEqual(
          (await listUnknownRecords(store)).map(([key]) => key),
          testCase.unknown,
        );
      }
    });
  }

  const fixture = formats.readJson(release, "javascript.json");

  test(`${version}: the MemoryStore snapshot restores`, async () => {
    const store = new MemoryStore({ capacity: 100 });
    store.restore(fromHex(fixture.memory_snapshot), { elapsedMs: 10_000 });
    await assertRecordsMatch(store, cases.records, { isSnapshot: true });
  });

  test(`${version}: records with JavaScript types replay and are written identically`, async () => {
    const results = await formats.callWithJavaScriptTypes(
      new ObjectStore(fixture.language_records),
      failIfCalled,
    );
    for (const [name, result] of results) assert.equal(result, name);
    await assertWritesRows(formats.callWithJavaScriptTypes, String, fixture.language_records);
  });

  test(`${version}: records, responses and batch records are written identically`, async () => {
    await assertWritesRows(writeRecords, cases.records, fixture.records);
    // Python escapes non-ASCII header characters and JavaScript 0.1.0 does not. Both languages read both forms.
    const pythonResponses = formats.readJson(release, "python.json").responses.asgi;
    for (const [name, sendRequest] of Object.entries(formats.MIDDLEWARE)) {
      for (const [index, testCase] of cases.requests.entries()) {
        await assertWritesRows(sendRequest, testCase, fixture.responses[name][index], pythonResponses[index]);
      }
    }
    for (const [index, testCase] of cases.batches.entries()) {
      await assertWritesRows(formats.processBatch, testCase, fixture.batches[index]);
    }
  });
}
