import assert from "node:assert/strict";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Pool } from "pg";
import { FailoverPool } from "yanagi/postgres";
import { waitUntil } from "./polling.js";
import { startServer } from "./servers.js";

const WRITER_COUNT = 16;
const LAG_SECONDS = 2;

/** Starts `WRITER_COUNT` loops that call `write` with new ids. Call `stop` on the result to end them. */
function startLoad(name, write) {
  const state = {
    acknowledged: [],
    errors: [],
    lastWriteTimes: Array(WRITER_COUNT).fill(0),
    lastWriteStartedAt: 0,
    running: true,
  };
  const loops = state.lastWriteTimes.map(async (_, writer) => {
    for (let n = 0; state.running; n++) {
      const [id, startedAt] = [`${name} ${writer} ${n}`, performance.now()];
      try {
        await write(id);
        state.acknowledged.push(id);
        state.lastWriteStartedAt = Math.max(state.lastWriteStartedAt, startedAt);
        state.lastWriteTimes[writer] = performance.now();
      } catch (error) {
        state.errors.push(error);
      }
      await sleep(20);
    }
  });
  state.stop = () => {
    state.running = false;
    return Promise.all(loops);
  };
  return state;
}

test("16 writers reach the new primary after a failover with DNS lag", async (t) => {
  const cleanUps = [];
  const addCleanUp = (value, stop) => cleanUps.unshift(() => value[stop]()) && value;
  t.after(async () => {
    for (const cleanUp of cleanUps) await cleanUp();
  });
  const primary = addCleanUp(await startServer("postgres"), "stop");
  const standby = addCleanUp(await startServer("standby", primary.url), "stop");
  const proxy = addCleanUp(await startServer("proxy", primary.url), "stop");
  // `end` resolves before the connections have closed, so they may still emit an error when the server stops.
  const createPool = (connectionString) =>
    addCleanUp(new Pool({ connectionString, max: WRITER_COUNT, idleTimeoutMillis: 0 }), "end").on(
      "error",
      () => {},
    );
  const [database, bare] = [new FailoverPool(createPool(proxy.url)), createPool(proxy.url)];
  const reader = new FailoverPool(createPool(proxy.url), { role: "reader" });
  const getBackendPid = async () => (await reader.query("SELECT pg_backend_pid() AS pid")).rows[0].pid;
  await database.query("CREATE TABLE writes (id text, step int)");
  await Promise.all(Array.from({ length: WRITER_COUNT }, () => bare.query("SELECT 1")));
  const readerBackend = await getBackendPid();

  const insertTwoRows = async (client, id) => {
    for (const step of [1, 2]) await client.query("INSERT INTO writes VALUES ($1, $2)", [id, step]);
  };
  const runBareTransaction = async (id) => {
    const client = await bare.connect();
    try {
      await client.query("BEGIN");
      await insertTwoRows(client, id);
    } finally {
      await client.query("COMMIT").finally(() => client.release());
    }
  };
  const guardedLoad = addCleanUp(
    startLoad("guarded", (id) => database.transaction((client) => insertTwoRows(client, id))),
    "stop",
  );
  const bareLoad = addCleanUp(startLoad("bare", runBareTransaction), "stop");
  await waitUntil(() => [...guardedLoad.lastWriteTimes, ...bareLoad.lastWriteTimes].every(Boolean));

  await primary.sendCommand("demote");
  await standby.sendCommand("promote");
  await proxy.sendCommand("set-target", standby.url, LAG_SECONDS);
  const dnsUpdatedAt = performance.now();
  await waitUntil(() => guardedLoad.lastWriteTimes.some((at) => at > dnsUpdatedAt));
  const firstMs = performance.now() - dnsUpdatedAt;
  await waitUntil(() => guardedLoad.lastWriteTimes.every((at) => at > dnsUpdatedAt));
  t.diagnostic(`the first write came ${Math.round(firstMs)} ms after the DNS update`);
  t.diagnostic(
    `all ${WRITER_COUNT} writers had written after ${Math.round(performance.now() - dnsUpdatedAt)} ms`,
  );
  const bareErrors = bareLoad.errors.length;
  await waitUntil(() => bareLoad.errors.length > bareErrors + WRITER_COUNT);
  await Promise.all([guardedLoad.stop(), bareLoad.stop()]);

  const { rows } = await createPool(standby.url).query("SELECT id FROM writes WHERE id LIKE 'guarded%'");
  assert.deepEqual(guardedLoad.errors, []);
  assert.deepEqual(
    rows.map(({ id }) => id).sort(),
    [...guardedLoad.acknowledged, ...guardedLoad.acknowledged].sort(),
  );
  assert.equal(await getBackendPid(), readerBackend, "the reader pool's connection was replaced");
  assert.ok(bareLoad.lastWriteStartedAt < dnsUpdatedAt, "the bare pool wrote after the DNS update");
  assert.equal(bareLoad.errors.at(-1).code, "25006");
  t.diagnostic(
    `${guardedLoad.acknowledged.length} acknowledged; the bare pool failed ${bareLoad.errors.length} times`,
  );
});
