import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Pool } from "pg";
import { ending, Idempotency, Policy, TimeoutError } from "yanagi";
import { FailoverPool, PostgresStore, RolledBack } from "yanagi/postgres";
import { VirtualClock } from "yanagi/testing";
import { createDeferred, DeclinedError } from "../../wasm/tests/idempotency/support.js";
import { waitUntil } from "./polling.js";
import { startServer } from "./servers.js";

const server = await startServer("postgres");
const proxy = await startServer("proxy", server.url);
const pgbouncer = await startServer("pgbouncer", server.url);
const directPool = new Pool({ connectionString: server.url }).on("error", () => {});
after(() => directPool.end().then(proxy.stop).then(pgbouncer.stop).then(server.stop));
await directPool.query("CREATE TABLE writes (id text); CREATE TABLE counter AS SELECT 0 AS n");

const insertRow = (client, id) => client.query("INSERT INTO writes VALUES ($1)", [id]);
const countRows = async (id) => (await directPool.query("SELECT FROM writes WHERE id = $1", [id])).rowCount;
const getRejection = (promise) =>
  promise.then(
    () => assert.fail("expected the promise to reject"),
    (error) => error,
  );
const summarizeError = (error) => [error.code, ending(error).reason, ending(error).attempts];

function createDatabase(t, options, connectionString = proxy.url) {
  // These tests count connections and attempts, which the pool's own timeouts would change.
  const pool = new Pool({ connectionString, idleTimeoutMillis: 0, connectionTimeoutMillis: 60_000 });
  const database = new FailoverPool(pool, options);
  t.after(() => pool.ending || database.end());
  return Object.assign(database, { pool });
}

test("a connection lost mid-transaction reruns the function", async (t) => {
  let runCount = 0;
  await proxy.sendCommand("drop-reply", "second-step");
  await createDatabase(t).transaction(async (client) => {
    runCount++;
    await insertRow(client, "first-step");
    await insertRow(client, "second-step");
  });
  assert.deepEqual([runCount, await countRows("first-step"), await countRows("second-step")], [2, 1, 1]);
});

test("a lost COMMIT is outcome_unknown and is not rerun", async (t) => {
  const database = createDatabase(t);
  for (const [dropCommand, expectedCount] of [
    ["drop-request", 0],
    ["drop-reply", 1],
  ]) {
    await proxy.sendCommand(dropCommand, "COMMIT");
    const error = await getRejection(database.transaction((client) => insertRow(client, dropCommand)));
    assert.deepEqual(
      [...summarizeError(error).slice(1), await countRows(dropCommand)],
      ["outcome_unknown", 1, expectedCount],
    );
  }
});

test("with an idempotency record in the transaction, a lost COMMIT takes effect exactly once", async (t) => {
  const store = new PostgresStore(createDatabase(t));
  await store.createTable();
  const once = new Idempotency("write", { store });
  for (const dropCommand of ["drop-request", "drop-reply"]) {
    await proxy.sendCommand(dropCommand, "COMMIT");
    assert.equal(
      await once.transaction(dropCommand, (client) => insertRow(client, `once ${dropCommand}`).then(() => 7)),
      7,
    );
    assert.equal(await countRows(`once ${dropCommand}`), 1);
  }
});

test("an autocommit write whose reply is lost is rerun only if it is idempotent", async (t) => {
  const database = createDatabase(t);
  await proxy.sendCommand("drop-reply", "autocommit");
  assert.equal(ending(await getRejection(insertRow(database, "autocommit"))).reason, "outcome_unknown");
  await proxy.sendCommand("drop-reply", "autocommit");
  assert.equal(
    (await database.query("SELECT FROM writes WHERE id = 'autocommit'", [], { idempotent: true })).rowCount,
    1,
  );
});

test("an explicit COMMIT prevents a rerun, and a savepoint does not", async (t) => {
  const database = createDatabase(t);
  const createWork = (id, statement) => async (client) => {
    await insertRow(client, id);
    await client.query(statement);
    await client.query("SELECT 'later'");
  };
  for (const statement of ["commit", "SELECT 1; END", "/* now */ COMMIT AND CHAIN", "-- now\r\n  END"]) {
    await proxy.sendCommand("drop-reply", "later");
    assert.equal(
      ending(await getRejection(database.transaction(createWork(statement, statement)))).reason,
      "outcome_unknown",
    );
    assert.equal(await countRows(statement), 1);
  }
  await proxy.sendCommand("drop-reply", "later");
  await database.transaction(
    createWork("saved", "SAVEPOINT a; ROLLBACK TO a; SELECT CASE WHEN true THEN 1\nEND"),
  );
  assert.equal(await countRows("saved"), 1);
});

test("serialisation failures are rerun, on the same connections", async (t) => {
  const [database, bothRead] = [createDatabase(t), createDeferred()];
  let readCount = 0;
  const incrementCounter = async (client) => {
    const { rows } = await client.query("SELECT n FROM counter");
    if (++readCount === 2) bothRead.resolve();
    await bothRead;
    await client.query("UPDATE counter SET n = $1", [rows[0].n + 1]);
  };
  await Promise.all([1, 2].map(() => database.transaction(incrementCounter, { isolation: "serializable" })));
  assert.deepEqual((await directPool.query("SELECT n FROM counter")).rows, [{ n: 2 }]);
  assert.deepEqual([readCount > 2, database.pool.totalCount], [true, 2]);
});

test("ordinary errors are permanent and keep the connection", async (t) => {
  const database = createDatabase(t);
  const getBackendPid = async () => (await database.query("SELECT pg_backend_pid() AS pid")).rows[0].pid;
  const before = await getBackendPid();
  const failOnOtherConnection = () => directPool.query("DO $$ BEGIN RAISE SQLSTATE '40001'; END $$");
  for (const [code, work] of [
    ["22012", (client) => client.query("SELECT 1 / 0")],
    ["25006", (client) => client.query("SET TRANSACTION READ ONLY").then(() => insertRow(client, "refused"))],
    ["ECONNRESET", () => Promise.reject(Object.assign(new DeclinedError(), { code: "ECONNRESET" }))],
    ["40001", failOnOtherConnection],
  ]) {
    const failing = database.transaction((client) => insertRow(client, "undone").then(() => work(client)));
    assert.deepEqual(summarizeError(await getRejection(failing)), [code, "permanent", 1]);
  }
  assert.deepEqual([await getBackendPid(), await countRows("undone")], [before, 0]);
});

test("a transaction left open by an autocommit statement is rolled back", async (t) => {
  const database = createDatabase(t);
  const begin = "BEGIN; INSERT INTO writes VALUES ('left open')";
  for (const [text, expectedMessage] of [
    [begin, /left a transaction open/],
    [`${begin}; SELECT 1 / 0; COMMIT`, /division by zero/],
  ]) {
    await assert.rejects(database.query(text), expectedMessage);
    await insertRow(database, text);
    assert.deepEqual([await countRows(text), await countRows("left open")], [1, 0]);
  }
});

test("a caught statement error fails the transaction with RolledBack", async (t) => {
  const error = await getRejection(
    createDatabase(t).transaction((client) => client.query("SELECT 1 / 0").catch(() => {})),
  );
  assert.ok(error instanceof RolledBack);
  assert.equal(error.cause.code, "22012");
});

test("a function that timed out cannot commit later", async (t) => {
  const clock = new VirtualClock();
  const policy = new Policy({ retry: { max_attempts: 1 }, timeout: { attempt: "1s" } }, { clock });
  const [database, resume] = [createDatabase(t, { policy }), createDeferred()];
  const runSlowly = async (client) => {
    await insertRow(client, "slow");
    await clock.advance("1s");
    await resume;
  };
  const error = await getRejection(database.transaction(runSlowly));
  assert.deepEqual([error instanceof TimeoutError, ending(error).reason], [true, "attempts"]);
  resume.resolve();
  await waitUntil(() => database.pool.totalCount === database.pool.idleCount);
  assert.equal(await countRows("slow"), 0);
});

test("a rejected login and an ended pool are not retried", async (t) => {
  const unknownUser = createDatabase(t, {}, proxy.url.replace("postgres@", "nobody@"));
  assert.deepEqual(summarizeError(await getRejection(unknownUser.query("SELECT 1"))), [
    "28000",
    "permanent",
    1,
  ]);
  const secure = createDatabase(t, {}, `${proxy.url}?sslmode=verify-full`);
  assert.equal(ending(await getRejection(secure.query("SELECT 1"))).reason, "permanent");
  await unknownUser.end();
  assert.equal(ending(await getRejection(unknownUser.query("SELECT 1"))).reason, "permanent");
});

test("steady state adds no round trip", async (t) => {
  const database = createDatabase(t);
  await database.query("SELECT 1");
  const before = await proxy.sendCommand("get-stats");
  await database.transaction((client) => insertRow(client, "steady"));
  await insertRow(database, "steady");
  assert.equal((await proxy.sendCommand("get-stats")).round_trips - before.round_trips, 4);
});

test("a transaction is retried through a server restart", async (t) => {
  const database = createDatabase(t);
  await Promise.all([1, 2, 3].map(() => database.query("SELECT 1")));
  await server.sendCommand("crash");
  const writing = database.transaction((client) => insertRow(client, "restart"));
  await waitUntil(() => database.policy.stats().retries > 1);
  await server.sendCommand("restart");
  await writing;
  assert.equal(await countRows("restart"), 1);
});

test("invalid arguments are rejected", async (t) => {
  assert.throws(() => new FailoverPool({ connectionString: proxy.url }), /pool must be a node-postgres Pool/);
  assert.throws(() => new FailoverPool(directPool, { role: "primary" }), /role must be/);
  await assert.rejects(
    createDatabase(t).transaction(() => {}, { isolation: "x; DROP" }),
    /isolation must be/,
  );
});

test("a lost SELECT that calls a function is not resent", async (t) => {
  const database = createDatabase(t);
  await directPool.query(
    "CREATE FUNCTION add_row() RETURNS void LANGUAGE sql AS $$ INSERT INTO writes VALUES ('indirect') $$",
  );
  await proxy.sendCommand("drop-reply", "add_row");
  const error = await getRejection(database.query("SELECT add_row()"));
  assert.deepEqual([ending(error).reason, await countRows("indirect")], ["outcome_unknown", 1]);
});

test("a commit on the same pool prevents a rerun of enclosing transactions, and not of concurrent ones", async (t) => {
  const [database, nestedCommit] = [createDatabase(t), createDeferred()];
  const failFirstAttempt = (client, { number }) =>
    number === 1 && client.query("DO $$ BEGIN RAISE SQLSTATE '40001'; END $$");
  const concurrent = database.transaction(async (client, attempt) => {
    await nestedCommit;
    await failFirstAttempt(client, attempt);
    return attempt.number;
  });
  const enclosing = database.transaction(async (client, attempt) => {
    await database.transaction((nestedClient) => insertRow(nestedClient, "nested"));
    nestedCommit.resolve();
    await failFirstAttempt(client, attempt);
  });
  assert.deepEqual(summarizeError(await getRejection(enclosing)), ["40001", "outcome_unknown", 1]);
  assert.deepEqual([await concurrent, await countRows("nested")], [2, 1]);
});

test("the error of a statement that was not awaited is not taken for the reply to COMMIT", async (t) => {
  await proxy.sendCommand("drop-reply", "COMMIT");
  const writing = createDatabase(t).transaction((client, { number }) => {
    insertRow(client, "pipelined");
    client.query("SAVEPOINT a");
    if (number === 1) client.query("DO $$ BEGIN RAISE SQLSTATE '40001'; END $$").catch(() => {});
    client.query("ROLLBACK TO a");
  });
  assert.deepEqual(summarizeError(await getRejection(writing)).slice(1), ["outcome_unknown", 2]);
  assert.equal(await countRows("pipelined"), 1);
});

const countSleepers = async () =>
  (await directPool.query("SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'")).rowCount;

for (const kind of ["PostgreSQL", "PgBouncer"]) {
  const getUrl = () => (kind === "PgBouncer" ? pgbouncer.url : server.url);

  test(`a statement that exceeds query_timeout is cancelled before the rerun, on ${kind}`, async (t) => {
    const database = createDatabase(t, {}, getUrl());
    const sleeperCounts = [];
    await database.transaction(async (client, { number }) => {
      sleeperCounts.push(await countSleepers());
      await insertRow(client, `timeout on ${kind}`);
      if (number > 2) return;
      const sleeping = client.query({ text: "SELECT pg_sleep(15)", query_timeout: 300 });
      // The second attempt catches the timeout, and must not commit.
      await (number === 1 ? sleeping : sleeping.catch(() => {}));
    });
    assert.deepEqual([sleeperCounts, await countRows(`timeout on ${kind}`)], [[0, 0, 0], 1]);
  });

  test(`an aborted call cancels its statement and cannot commit, on ${kind}`, async (t) => {
    const [database, controller] = [createDatabase(t, {}, getUrl()), new AbortController()];
    const runWork = async (client) => {
      await insertRow(client, "aborted");
      await client.query("SAVEPOINT a");
      await client.query("SELECT pg_sleep(600)").catch(() => client.query("ROLLBACK TO a; COMMIT"));
    };
    const rejection = getRejection(database.transaction(runWork, { signal: controller.signal }));
    await waitUntil(async () => (await countSleepers()) === 1);
    controller.abort();
    await rejection;
    await database.end();
    assert.deepEqual([await countSleepers(), await countRows("aborted")], [0, 0]);
  });
}

test("a login that PgBouncer rejects is not retried", async (t) => {
  const policy = new Policy({ preset: "database", retry: { max_attempts: 2 } });
  const { url } = pgbouncer;
  for (const invalidUrl of [
    url.replace("secret", "wrong"),
    url.replace("//postgres", "//nobody"),
    `${url}_absent`,
  ]) {
    const error = await getRejection(createDatabase(t, { policy }, invalidUrl).query("SELECT 1"));
    assert.deepEqual(summarizeError(error), ["08P01", "permanent", 1]);
  }
});

test("an interrupted TLS handshake is retried", async (t) => {
  const secureServer = await startServer("pgbouncer", server.url, "require");
  const secureProxy = await startServer("proxy", secureServer.url);
  t.after(() => secureProxy.stop().then(secureServer.stop));
  await secureProxy.sendCommand("drop-request", "\x16\x03\x01");
  const database = createDatabase(t, {}, `${secureProxy.url}?sslmode=no-verify`);
  await database.query("SELECT 1");
  assert.equal(database.policy.stats().attempts, 2);
  const error = await getRejection(createDatabase(t, {}, secureProxy.url).query("SELECT 1"));
  assert.deepEqual(summarizeError(error), ["08P01", "permanent", 1]);
});
