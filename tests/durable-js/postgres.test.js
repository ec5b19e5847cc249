import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Client } from "pg";
import { PayloadMismatch, StoreUnavailable } from "yanagi";
import { PostgresStore, RolledBack } from "yanagi/postgres";
import {
  collectAll,
  createDeferred,
  createFactory,
  DeclinedError,
  failIfCalled,
  rejectWith,
} from "../../wasm/tests/idempotency/support.js";
import { openStore } from "./clients.js";
import { cases } from "./durable-contract.js";
import { waitUntil } from "./polling.js";
import { startServer } from "./servers.js";

const server = await startServer("postgres");
const { client: pool, store, close } = await openStore("postgres", server.url);
after(() => close().then(server.stop));
await pool.query("CREATE TABLE charges (key text)");

const insertCharge = (client, { key }) =>
  client.query("INSERT INTO charges VALUES ($1)", [key]).then(() => key);
const countCharges = async (key) => (await pool.query("SELECT FROM charges WHERE key = $1", [key])).rowCount;

for (const [name, runTest] of cases) test(`postgres: ${name}`, () => runTest(assert, store));

test("a swap is one statement, after one that reads the server's clock", async () => {
  let statementCount = 0;
  const once = createFactory(
    new PostgresStore({ query: (...args) => ++statementCount && pool.query(...args) }),
  )();
  await once.run("k", () => 1);
  await once.run("k", failIfCalled);
  assert.equal(statementCount, 1 + 3);
});

test("a table whose name needs quoting supports concurrent creation, pagination and cleanup", async () => {
  const store = new PostgresStore(pool, { table: 'odd"; DROP TABLE charges; --' });
  const createIdempotency = createFactory(store);
  await assert.rejects(createIdempotency().run("k", failIfCalled), {
    name: "StoreUnavailable",
    message: /does not exist/,
  });
  await Promise.all([1, 2, 3, 4].map(() => store.createTable()));
  const insertRows = (expiry) =>
    pool.query(`INSERT INTO "odd""; DROP TABLE charges; --"
      SELECT sha256(('${expiry}' || n)::bytea), 'x', ${expiry} FROM generate_series(1, 2100) n`);
  await Promise.all([insertRows("NULL"), insertRows(1), insertRows(Date.now() + 3_600_000)]);
  assert.equal(await store.cleanUp(), 2100);
  assert.equal(new Set((await collectAll(store.unfinished())).map(({ key }) => key)).size, 2100);
  assert.throws(() => new PostgresStore(new Client(server.url)), /must be a node-postgres Pool/);
});

test("records are stored correctly with custom type parsers or pipelining", async (t) => {
  for (const settings of [{ types: { getTypeParser: () => String } }, { pipeline: true }]) {
    const { store, close } = await openStore("postgres", server.url, {}, settings);
    t.after(close);
    const once = createFactory(store)();
    await once.transaction("done", () => 1);
    assert.equal(await once.run("done", failIfCalled), 1);
    await assert.rejects(once.run("failed", rejectWith(new DeclinedError())), DeclinedError);
    assert.equal((await collectAll(once.unknown()))[0].key, "failed");
  }
});

test("transaction: a closed pool causes StoreUnavailable", async () => {
  const { store, close } = await openStore("postgres", server.url);
  await close();
  await assert.rejects(createFactory(store)().transaction("k", failIfCalled), StoreUnavailable);
});

test("transaction: a statement that fails just before COMMIT causes RolledBack", async () => {
  const once = createFactory(store)();
  const startFailingQuery = (client) =>
    void client
      .query("SELECT 1")
      .then(() => client.query("SELECT 1 / 0"))
      .catch(() => {});
  await assert.rejects(once.transaction("k", startFailingQuery), RolledBack);
  assert.equal(await once.transaction("k", () => "again"), "again");
});

test("transaction: concurrent duplicates wait for the first, and replay it", async () => {
  const once = createFactory(store)();
  const results = await Promise.all(
    Array.from({ length: 20 }, () => once.transaction("a", insertCharge, { payload: 1 })),
  );
  assert.deepEqual(new Set(results), new Set(["a"]));
  assert.equal(await countCharges("a"), 1);
  assert.equal(await once.run("a", failIfCalled, { payload: 1 }), "a");
  await assert.rejects(once.transaction("a", failIfCalled, { payload: 2 }), PayloadMismatch);
});

test("transaction: any failure rolls back the effect and releases the key", async () => {
  const once = createFactory(store)();
  const failures = [
    rejectWith(new DeclinedError()),
    (client) => client.query("SELECT 1 / 0").catch(() => "swallowed"),
    (client) => client.query("SELECT pg_terminate_backend(pg_backend_pid())"),
  ];
  for (const causeFailure of failures) {
    await assert.rejects(
      once.transaction("b", (client, run) => insertCharge(client, run).then(() => causeFailure(client))),
    );
    assert.equal(await countCharges("b"), 0);
  }
  assert.equal(await once.transaction("b", insertCharge), "b");
  assert.equal(await countCharges("b"), 1);
  assert.deepEqual(await collectAll(once.unknown()), []);
  await waitUntil(() => pool.idleCount === pool.totalCount);
});

test("transaction: a handler that issues ROLLBACK and then succeeds is recorded, so later writes do not repeat", async () => {
  const once = createFactory(store)();
  const retryAfterRollback = async (client, run) => {
    await insertCharge(client, run);
    await client.query("ROLLBACK");
    return insertCharge(client, run);
  };
  for (const _ of [1, 2]) assert.equal(await once.transaction("d", retryAfterRollback), "d");
  assert.equal(await countCharges("d"), 1);
});

test("transaction: a duplicate waits no longer than storeTimeout", async () => {
  const [createIdempotency, started, finish] = [createFactory(store), createDeferred(), createDeferred()];
  const first = createIdempotency().transaction("c", (client, run) =>
    finish.then(() => insertCharge(client, run), started.resolve()),
  );
  await started;
  await assert.rejects(
    createIdempotency({ storeTimeout: "50ms" }).transaction("c", failIfCalled),
    StoreUnavailable,
  );
  finish.resolve();
  await first;
  assert.equal(await createIdempotency().transaction("c", failIfCalled), "c");
});
