import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once as waitForEvent } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test from "node:test";
import { Idempotency, InFlight, OutcomeUnknown } from "yanagi";
import { collectAll, DeclinedError, rejectWith } from "../../wasm/tests/idempotency/support.js";
import { openStore } from "./clients.js";
import { waitUntil } from "./polling.js";
import { resolvePath, startServer, startWorkerd } from "./servers.js";

const [WORKER_COUNT, KEY_COUNT] = [8, 2000];
/** The number of workers that compete for each key. */
const WORKERS_PER_KEY = 3;
/** The first worker that performs the effect of one of these keys is killed. */
const KILL_KEYS = [17, 260, 501, 742, 1003, 1244, 1485, 1766];

function createTempDirectory(t) {
  const directory = mkdtempSync(join(tmpdir(), "yanagi-race-"));
  t.after(() => rmSync(directory, { recursive: true }));
  return directory;
}

/** Runs the workers, restarting each one that is killed just after an effect. Returns the number of kills. */
async function runRace(kinds, url, scope, directory) {
  const env = { ...process.env, STATE_DIRECTORY: directory, KILL_KEYS };
  const superviseWorker = async (seed) => {
    for (let [killCount, firstIndex] = [0, 0]; ; killCount++) {
      const args = [
        resolvePath("worker.js"),
        kinds[seed % kinds.length],
        url,
        scope,
        KEY_COUNT,
        seed,
        firstIndex,
        WORKERS_PER_KEY,
      ];
      const worker = spawn(process.execPath, args, { env, stdio: ["ignore", "ignore", "inherit"] });
      const [code, signal] = await waitForEvent(worker, "exit");
      if (signal !== "SIGKILL") return assert.equal(code, 0) ?? killCount;
      firstIndex = Number(readFileSync(join(directory, `resume-${seed}`)));
    }
  };
  const outcomes = await Promise.allSettled(
    Array.from({ length: WORKER_COUNT }, (_, seed) => superviseWorker(seed)),
  );
  assert.deepEqual(
    outcomes.filter(({ reason }) => reason),
    [],
  );
  const killCount = outcomes.reduce((sum, { value }) => sum + value, 0);
  // A worker can be killed for one of KILL_KEYS while it holds the claim on another.
  assert.ok(killCount >= KILL_KEYS.length / 2, `only ${killCount} workers were killed`);
  return killCount;
}

/** Asserts that no effect is repeated and every key is done or unknown. Returns the number of unknown keys. */
async function verifyRecords(t, store, scope, effects, killCount) {
  const uniqueEffects = new Set(effects);
  assert.equal(uniqueEffects.size, effects.length, "an effect happened twice");
  const once = new Idempotency(scope, { store });
  const getState = (n) =>
    once.run(`k${n}`, rejectWith(new DeclinedError(`k${n} has no record`)), { payload: { n } }).then(
      (result) => assert.deepEqual([result, uniqueEffects.has(`k${n}`)], [{ n }, true]) ?? "done",
      (error) => (error instanceof OutcomeUnknown ? "unknown" : assert.ok(error instanceof InFlight, error)),
    );
  const unknown = [];
  const pending = Array(KEY_COUNT).keys();
  const checkPendingKeys = async () => {
    for (const n of pending) if ((await waitUntil(() => getState(n))) === "unknown") unknown.push(`k${n}`);
  };
  await Promise.all(Array.from({ length: 8 }, checkPendingKeys));
  assert.deepEqual((await collectAll(once.unknown())).map(({ key }) => key).sort(), unknown.sort());
  t.diagnostic(
    `${killCount} kills: ${effects.length} effects, ${KEY_COUNT - unknown.length} done, ${unknown.length} unknown`,
  );
  return unknown.length;
}

async function createFixture(t, kind, server) {
  const opened = await openStore(kind, server.url);
  t.after(async () => {
    await opened.close();
    await server.stop();
  });
  return { ...opened, url: server.url };
}

test("Redis, through both clients: killed workers repeat no effect", async (t) => {
  const { client, store, url } = await createFixture(t, "ioredis", await startServer("redis"));
  const killCount = await runRace(["redis", "ioredis"], url, "race", createTempDirectory(t));
  const counts = Object.entries(await client.hgetall("effects:race"));
  await verifyRecords(
    t,
    store,
    "race",
    counts.flatMap(([key, count]) => Array(Number(count)).fill(key)),
    killCount,
  );
});

test("PostgreSQL: killed workers repeat no effect, and in a transaction lose none", async (t) => {
  const { client, store, url } = await createFixture(t, "postgres", await startServer("postgres"));
  await client.query("CREATE TABLE effects (scope text, key text)");
  for (const scope of ["postgres", "transaction"]) {
    const killCount = await runRace([scope], url, scope, createTempDirectory(t));
    const { rows } = await client.query("SELECT key FROM effects WHERE scope = $1", [scope]);
    const unknown = await verifyRecords(
      t,
      store,
      scope,
      rows.map(({ key }) => key),
      killCount,
    );
    if (scope === "transaction") assert.deepEqual([rows.length, unknown], [KEY_COUNT, 0]);
  }
});

test("Durable Objects: killed workers repeat no effect", async (t) => {
  const { store, url } = await createFixture(t, "durable-objects", await startWorkerd());
  const directory = createTempDirectory(t);
  const killCount = await runRace(["durable-objects"], url, "race", directory);
  await verifyRecords(
    t,
    store,
    "race",
    readFileSync(join(directory, "effects"), "utf8").trim().split("\n"),
    killCount,
  );
});
