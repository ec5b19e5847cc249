// Writes the JavaScript fixtures. python/generate.py runs it, and then dumps the two servers.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Pool } from "pg";
import { createClient } from "redis";
import { MemoryStore } from "yanagi";
import { PostgresStore } from "yanagi/postgres";
import { RedisStore } from "yanagi/redis";
import { VirtualClock } from "yanagi/testing";
import * as formats from "./formats.js";
import { SCOPE, STATE_CASE_COUNT, toHex, writeRecords } from "./records.js";

const [release, redisUrl, postgresUrl] = process.argv.slice(2);
const cases = formats.readJson(release, "cases.json");

function writeMemorySnapshot() {
  const store = new MemoryStore({ capacity: 100, clock: new VirtualClock() });
  for (const { key, payload, state, result } of cases.records) {
    const { ticket } = store.claim(SCOPE, key, payload);
    if (state === "unknown") store.abandon(ticket);
    else if (state === "lost") store.complete(ticket, new Map());
    else if (state === "done" || state === "resolved") store.complete(ticket, result ?? undefined);
  }
  return toHex(store.snapshot());
}

async function captureEach(write, inputs) {
  const rows = [];
  for (const input of inputs) rows.push(await formats.captureRows(write, input));
  return rows;
}

const fixture = {
  settings: formats.readPolicySettings(release),
  policy_snapshots: await Promise.all(cases.policy_snapshots.map(formats.writePolicySnapshot)),
  reconnect: formats.writeReconnectSnapshot(),
  memory_snapshot: writeMemorySnapshot(),
  records: await formats.captureRows(writeRecords, cases.records),
  language_records: await formats.captureRows(formats.callWithJavaScriptTypes, String),
  responses: {
    fetch: await captureEach(formats.MIDDLEWARE.fetch, cases.requests),
    node: await captureEach(formats.MIDDLEWARE.node, cases.requests),
  },
  batches: await captureEach(formats.processBatch, cases.batches),
};
writeFileSync(join(release, "javascript.json"), `${JSON.stringify(fixture, null, 1)}\n`);

const redis = await createClient({ url: redisUrl }).connect();
const pool = new Pool({ connectionString: postgresUrl });
await new PostgresStore(pool).createTable();
for (const store of [new RedisStore(redis), new PostgresStore(pool)]) {
  await writeRecords(store, cases.records.slice(0, STATE_CASE_COUNT));
}
await Promise.all([redis.close(), pool.end()]);
await formats.runWorkerAction("write", release, join(release, "stores/durable-objects"));
