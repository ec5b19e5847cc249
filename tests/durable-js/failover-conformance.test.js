// Replays the transaction scenarios through `FailoverPool`, on real PostgreSQL.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { Pool } from "pg";
import { ending, Policy } from "yanagi";
import { FailoverPool } from "yanagi/postgres";
import { VirtualClock } from "yanagi/testing";
import { waitUntil } from "./polling.js";
import { resolvePath, startServer } from "./servers.js";

const readFixture = (name) => readFileSync(resolvePath(`../conformance/transaction/${name}`), "utf8");
const ATTEMPT_TIMEOUT_MS = 30_000;
const MAX_BACKOFF_MS = 500;

const server = await startServer("postgres");
const proxy = await startServer("proxy", server.url);
const createPool = (connectionString) =>
  new Pool({ connectionString, idleTimeoutMillis: 0, connectionTimeoutMillis: 60_000 }).on("error", () => {});
const directPool = createPool(server.url);
after(() => directPool.end().then(proxy.stop).then(server.stop));
await directPool.query(`CREATE TABLE writes (id int); ${readFixture("commit_errors.sql")}`);

async function runStep(step, client, clock, isFirst) {
  const { action = "execute", sql, role } = step;
  if (action === "execute") {
    const fault = isFirst ? step.fault : undefined;
    if (fault?.startsWith("drop-")) await proxy.sendCommand(fault, sql);
    else if (fault) await client.query(`DO $$ BEGIN RAISE SQLSTATE '${fault}'; END $$`);
    await client.query(sql);
  } else if (action.startsWith("second_")) {
    const other = new FailoverPool(createPool(server.url), { role });
    await (action === "second_statement"
      ? other.query(sql)
      : other.transaction((client) => client.query(sql)));
    await other.end();
  } else if (isFirst && action === "raise") {
    throw new Error("application error");
  } else if (isFirst && action === "time_out") {
    await clock.advance(`${ATTEMPT_TIMEOUT_MS}ms`);
  }
}

async function runCall(scenario, database, clock) {
  const { kind, steps, idempotent } = scenario;
  if (kind === "statement") {
    const [{ sql, fault }] = steps;
    if (fault) await proxy.sendCommand(fault, sql);
    return database.query(sql, [], { idempotent });
  }
  const runAttempt = async (client, { number }) => {
    for (const step of steps) {
      await runStep(step, client, clock, number === 1).catch((error) => {
        if (!step.catch) throw error;
      });
    }
    const fault = number === 1 ? scenario.commit_fault : undefined;
    if (fault?.startsWith("drop-")) await proxy.sendCommand(fault, "COMMIT");
    else if (fault) await client.query("INSERT INTO commit_errors VALUES ($1)", [fault]);
  };
  return database.transaction(runAttempt, { idempotent });
}

for (const scenario of JSON.parse(readFixture("scenarios.json"))) {
  test(scenario.name, async (t) => {
    await directPool.query("DELETE FROM writes");
    const clock = new VirtualClock();
    const policy = new Policy({ preset: "database" }, { clock });
    const database = new FailoverPool(createPool(proxy.url), { policy, role: scenario.role });
    t.after(() => database.end());
    const getBackendPid = async () => (await database.query("SELECT pg_backend_pid() AS pid")).rows[0].pid;
    const initialPid = await getBackendPid();
    if (scenario.demoted) await database.query("SET default_transaction_read_only = on");

    const initialAttempts = policy.stats().attempts;
    let [reason, isWaiting] = [undefined, false];
    policy.listen(({ type }) => {
      isWaiting ||= type === "wait";
    });
    runCall(scenario, database, clock).then(
      () => (reason = "success"),
      (error) => (reason = ending(error)?.reason ?? error),
    );
    await waitUntil(() => reason || isWaiting);
    await clock.advance(`${MAX_BACKOFF_MS}ms`);
    await waitUntil(() => reason);

    const actual = {
      reason,
      attempts: policy.stats().attempts - initialAttempts,
      rows: (await directPool.query("SELECT id FROM writes ORDER BY id")).rows.map(({ id }) => id),
      keeps_connection: (await getBackendPid()) === initialPid,
    };
    assert.deepEqual(actual, { keeps_connection: actual.keeps_connection, ...scenario.expected });
    assert.equal(await proxy.sendCommand("cancel-drop"), null);
  });
}
