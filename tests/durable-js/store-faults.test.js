// Servers that evict, fail over, restart or block, and workers whose clocks are wrong.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { createClientPool } from "redis";
import { Idempotency, InFlight, StoreUnavailable } from "yanagi";
import { FailoverPool, PostgresStore } from "yanagi/postgres";
import { RedisStore } from "yanagi/redis";
import {
  collectAll,
  createDeferred,
  createFactory,
  failIfCalled,
} from "../../wasm/tests/idempotency/support.js";
import { openStore } from "./clients.js";
import { sleep, waitUntil } from "./polling.js";
import { startServer } from "./servers.js";

const HOUR_MS = 3_600_000;

const [redis, postgres] = await Promise.all([startServer("redis"), startServer("postgres")]);
const { client: admin, close: closeAdmin } = await openStore("ioredis", redis.url);
const { client: pool, close: closePool } = await openStore("postgres", postgres.url);
after(async () => {
  await Promise.all([closeAdmin(), closePool()]);
  await Promise.all([redis.stop(), postgres.stop()]);
});

async function openForTest(t, ...args) {
  const opened = await openStore(...args);
  t.after(opened.close);
  return opened;
}

async function startForTest(t, ...args) {
  const server = await startServer(...args);
  t.after(server.stop);
  return server;
}

for (const kind of ["redis", "ioredis"]) {
  test(`${kind}: a server that may evict records is rejected until its policy is noeviction`, async (t) => {
    await admin.acl("SETUSER", "managed", "on", ">secret", "~*", "+@all", "-config");
    t.after(() => admin.config("SET", "maxmemory", "0", "maxmemory-policy", "noeviction"));
    const { store } = await openForTest(t, kind, redis.url.replace("//", "//managed:secret@"));
    const once = createFactory(store)();
    for (const policy of ["volatile-lru", "allkeys-lru"]) {
      await admin.config("SET", "maxmemory", "100mb", "maxmemory-policy", policy);
      await assert.rejects(once.run("k", failIfCalled), {
        name: "StoreUnavailable",
        message: new RegExp(`(?=.*maxmemory-policy)(?=.*noeviction)(?=.*${policy})`),
      });
    }
    await admin.config("SET", "maxmemory-policy", "noeviction");
    assert.equal(await once.run("k", () => 1), 1);
  });

  test(`${kind}: 20 results survive a restart of 1 s`, async (t) => {
    const server = await startForTest(t, "redis");
    await server.sendCommand("restart", "--appendonly", "yes");
    // Without its offline queue, a client fails each command at once.
    const settings = kind === "redis" ? { disableOfflineQueue: true } : { enableOfflineQueue: false };
    const { store } = await openForTest(t, kind, server.url, {}, settings);
    const once = new Idempotency("s", { store, storeTimeout: "2min" });
    const [finish, keys] = [createDeferred(), Array.from({ length: 20 }, (_, index) => index)];
    let startedCount = 0;
    const calls = keys.map((key) => once.run(key, () => ++startedCount && finish.then(() => key)));
    await waitUntil(() => startedCount === keys.length);
    await server.sendCommand("crash");
    finish.resolve();
    await sleep(1000);
    await server.sendCommand("restart", "--appendonly", "yes");
    assert.deepEqual(await Promise.all(calls), keys);
    assert.deepEqual(await Promise.all(keys.map((key) => once.run(key, failIfCalled))), keys);
  });
}

async function openNodeRedisPool(t, url) {
  const client = await createClientPool({ url }).on("error", Boolean).connect();
  t.after(() => client.destroy());
  return { store: new RedisStore(client) };
}

for (const kind of ["redis", "redis pool", "ioredis"]) {
  test(`${kind}: the client reconnects after the primary is demoted and the name moves`, async (t) => {
    const [primary, replica] = await Promise.all([startForTest(t, "redis"), startForTest(t, "redis")]);
    const name = await startForTest(t, "proxy", primary.url);
    const { client: primaryAdmin } = await openForTest(t, "ioredis", primary.url);
    const { client: replicaAdmin } = await openForTest(t, "ioredis", replica.url);
    await primaryAdmin.config("SET", "repl-diskless-sync-delay", "0");
    await replicaAdmin.replicaof("127.0.0.1", new URL(primary.url).port);
    const { store } = await (kind === "redis pool"
      ? openNodeRedisPool(t, name.url)
      : openForTest(t, kind, name.url));
    const once = createFactory(store)();
    const result = await once.run("running", async ({ stableKey }) => {
      await waitUntil(() => replicaAdmin.exists(`yanagi:${stableKey}`).catch(() => false));
      await replicaAdmin.replicaof("NO", "ONE");
      await primaryAdmin.replicaof("127.0.0.1", new URL(replica.url).port);
      await name.sendCommand("set-target", replica.url);
      return Promise.all([1, 2, 3, 4].map((key) => once.run(key, () => key)));
    });
    assert.deepEqual(result, [1, 2, 3, 4]);
    assert.deepEqual(await once.run("running", failIfCalled), result);
  });
}

test("redis: a full server rejects new keys, and still stores the result of a running handler", async (t) => {
  t.after(() => admin.config("SET", "maxmemory", "0"));
  const once = createFactory(new RedisStore(admin))();
  await once.run("running", () => admin.config("SET", "maxmemory", "1"));
  assert.equal(await once.run("running", failIfCalled), "OK");
  await assert.rejects(once.run("new", failIfCalled), { name: "StoreUnavailable", message: /OOM/ });
});

test("redis: a user who may run neither INFO nor TIME can store records", async (t) => {
  await admin.acl("SETUSER", "minimal", "on", ">secret", "~*", "+@all", "-info", "-time");
  const { store } = await openForTest(t, "redis", redis.url.replace("//", "//minimal:secret@"));
  const once = createFactory(store)();
  await once.run("k", () => 1);
  assert.equal(await once.run("k", failIfCalled), 1);
});

for (const [kind, server] of Object.entries({ redis, postgres })) {
  for (const skewMs of [25 * HOUR_MS, -25 * HOUR_MS]) {
    test(`${kind}: a worker whose clock is off by ${skewMs / HOUR_MS} h loses and repeats nothing`, async (t) => {
      const { store } = await openForTest(t, kind, server.url);
      const { store: skewedStore } = await openForTest(t, kind, server.url);
      const createIdempotency = createFactory(store);
      const [once, skewed] = [store, skewedStore].map((store) =>
        createIdempotency({ store, onUnknown: "rerun" }),
      );
      const { now } = Date;
      async function runWithSkew(offsetMs, action) {
        const previous = Date.now;
        Date.now = () => now() + offsetMs;
        try {
          return await action();
        } finally {
          Date.now = previous;
        }
      }
      await once.run("done", () => "first");
      const assertInFlight = () => assert.rejects(once.run("skewed", failIfCalled), InFlight);
      await once.run("running", () =>
        runWithSkew(skewMs, async () => {
          await skewed.run("skewed", () => runWithSkew(0, assertInFlight).then(() => "second"));
          await skewedStore.cleanUp?.();
          assert.equal(await skewed.run("done", failIfCalled), "first");
          await assert.rejects(skewed.run("running", failIfCalled), InFlight);
          assert.deepEqual(await collectAll(skewed.unknown()), []);
        }),
      );
      assert.equal(await once.run("done", failIfCalled), "first");
      assert.equal(await once.run("skewed", failIfCalled), "second");
    });
  }
}

test("postgres: a plain pool discards its connections to a demoted primary", async (t) => {
  const primary = await startForTest(t, "postgres");
  const name = await startForTest(t, "proxy", primary.url);
  const { store, client } = await openForTest(t, "postgres", name.url);
  await Promise.all([1, 2, 3].map(() => client.query("SELECT")));
  await primary.sendCommand("demote");
  await name.sendCommand("set-target", postgres.url);
  assert.equal(await createFactory(store)().run("k", () => 1), 1);
});

test("postgres: createTable takes no lock on an existing table", async (t) => {
  const { store } = await openForTest(t, "postgres", postgres.url, {}, { options: "-c lock_timeout=1ms" });
  const createIdempotency = createFactory(new PostgresStore(pool));
  const result = await createIdempotency().transaction("open", async () => {
    await store.createTable();
    return createIdempotency().run("other", () => 1);
  });
  assert.equal(result, 1);
});

for (const isolation of ["serializable", "repeatable read"]) {
  const settings = { options: `-c default_transaction_isolation=${isolation.replace(" ", "\\ ")}` };
  const waitForBlockedClaim = () =>
    waitUntil(async () => (await pool.query("SELECT FROM pg_locks WHERE NOT granted")).rowCount);

  for (const [name, wrapPool] of Object.entries({
    Pool: (client) => client,
    FailoverPool: (client) => new FailoverPool(client),
  })) {
    test(`postgres, ${isolation}, ${name}: a concurrent duplicate waits and replays`, async (t) => {
      const { client } = await openForTest(t, "postgres", postgres.url, {}, settings);
      const once = createFactory(new PostgresStore(wrapPool(client)))();
      for (const method of ["transaction", "run"]) {
        const started = createDeferred();
        const first = once.transaction(method, () =>
          waitForBlockedClaim(started.resolve()).then(() => "first"),
        );
        await started;
        assert.deepEqual(await Promise.all([first, once[method](method, failIfCalled)]), ["first", "first"]);
      }
    });
  }
}

test("postgres: a serialization failure in the final write is thrown as the retryable error", async (t) => {
  const settings = { options: "-c default_transaction_isolation=serializable" };
  const { store, client: other } = await openForTest(t, "postgres", postgres.url, {}, settings);
  await pool.query("CREATE TABLE seats (number int)");
  const reserveSeat = "INSERT INTO seats SELECT count(*) FROM seats";
  const once = createFactory(store)();
  const call = once.transaction("k", async (client) => {
    await client.query(reserveSeat);
    await other.query(reserveSeat);
  });
  await assert.rejects(call, (error) => error.code === "40001" && !(error instanceof StoreUnavailable));
  assert.equal(await once.transaction("k", () => 1), 1);
});

test("postgres: the cost of listing is linear in the record count, even with outdated statistics", async () => {
  async function countPagesRead(recordCount) {
    const table = `listing_${recordCount}`;
    await new PostgresStore(pool, { table }).createTable();
    await pool.query(`ALTER TABLE ${table} SET (autovacuum_enabled = false);
      INSERT INTO ${table} SELECT sha256(n::text::bytea), 'x', NULL FROM generate_series(1, ${recordCount}) n`);
    let pageCount = 0;
    const query = async (text, values) => {
      const { rows } = await pool.query(`EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) ${text}`, values);
      const [{ Plan: plan }] = rows[0]["QUERY PLAN"];
      pageCount += plan["Shared Hit Blocks"] + plan["Shared Read Blocks"];
      return pool.query(text, values);
    };
    assert.equal(
      (await collectAll(new PostgresStore({ query }, { table }).unfinished())).length,
      recordCount,
    );
    return pageCount;
  }
  const [small, large] = [await countPagesRead(3000), await countPagesRead(30_000)];
  assert.ok(large < small * 16, `${small} pages, then ${large}`);
});
