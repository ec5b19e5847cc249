// One of the processes that race over the keys k0, k1, ...
// Usage: worker.js redis|ioredis|postgres|transaction|durable-objects URL SCOPE COUNT SEED [FIRST_INDEX [EIGHTHS]]
// It processes EIGHTHS / 8 of the keys, selected by SEED, starting at FIRST_INDEX.
// If it is the first to perform the effect of a key in $KILL_KEYS, it writes its resume index to
// $STATE_DIRECTORY and kills itself.

import assert from "node:assert/strict";
import { appendFileSync, existsSync, writeFileSync } from "node:fs";
import { Idempotency, InFlight, OutcomeUnknown } from "yanagi";
import { openStore } from "./clients.js";

const [kind, url, scope, ...numbers] = process.argv.slice(2);
const [count, seed, firstIndex = 0, eighths = 8] = numbers.map(Number);
const { STATE_DIRECTORY, KILL_KEYS } = process.env;
const { client, store, close } = await openStore(kind === "transaction" ? "postgres" : kind, url);
const once = new Idempotency(scope, { store, lease: "1s" });

const insertEffect = (key, database = client) =>
  database.query("INSERT INTO effects VALUES ($1, $2)", [scope, key]);
const effects = {
  redis: (key) => client.hIncrBy(`effects:${scope}`, key, 1),
  ioredis: (key) => client.hincrby(`effects:${scope}`, key, 1),
  postgres: insertEffect,
  transaction: insertEffect,
  "durable-objects": (key) => appendFileSync(`${STATE_DIRECTORY}/effects`, `${key}\n`),
};

/** The indexes in `order` of the keys in progress. */
const activeIndexes = new Set();

function killSelfIfListed(n) {
  if (!KILL_KEYS?.split(",").includes(`${n}`) || existsSync(`${STATE_DIRECTORY}/killed-at-${n}`)) return;
  writeFileSync(`${STATE_DIRECTORY}/killed-at-${n}`, "");
  writeFileSync(`${STATE_DIRECTORY}/resume-${seed}`, `${Math.min(...activeIndexes)}`);
  process.kill(process.pid, "SIGKILL");
}

async function processKey(n) {
  const [key, payload] = [`k${n}`, { n }];
  const handler = async (database) => {
    await effects[kind](key, database);
    killSelfIfListed(n);
    return payload;
  };
  const result =
    kind === "transaction"
      ? once.transaction(key, handler, { payload })
      : once.run(key, () => handler(), { payload });
  try {
    assert.deepEqual(await result, payload);
  } catch (error) {
    if (!(error instanceof InFlight || error instanceof OutcomeUnknown)) throw error;
  }
}

// Shuffled only within each block of eight, so that workers contend for the same keys.
const order = Array.from({ length: count }, (_, n) => ((n | 7) < count ? n ^ (seed & 7) : n));
const pending = order.entries();
const processPendingKeys = async () => {
  for (const [index, n] of pending) {
    activeIndexes.add(index);
    if (index >= firstIndex && ((n >> 3) + seed) % 8 < eighths) await processKey(n);
    activeIndexes.delete(index);
    if (index % 50 === 49) console.log(index + 1);
  }
};
await Promise.all(Array.from({ length: 4 }, processPendingKeys));
await close();
