import assert from "node:assert/strict";
import { after, test } from "node:test";
import { deadline, Idempotency, StoreUnavailable, TimeoutError } from "yanagi";
import { RedisStore } from "yanagi/redis";
import {
  collectAll,
  createFactory,
  DeclinedError,
  failIfCalled,
  rejectWith,
} from "../../wasm/tests/idempotency/support.js";
import { openStore } from "./clients.js";
import { cases } from "./durable-contract.js";
import { waitUntil } from "./polling.js";
import { startServer } from "./servers.js";

const server = await startServer("redis");
const opened = {
  redis: await openStore("redis", server.url),
  ioredis: await openStore("ioredis", server.url),
};
const admin = opened.ioredis.client;
after(() => {
  for (const { close } of Object.values(opened)) close();
  return server.stop();
});

for (const [kind, { store }] of Object.entries(opened)) {
  for (const [name, runTest] of cases) test(`${kind}: ${name}`, () => runTest(assert, store));

  test(`${kind}: the server receives two commands for a new key, and one for a duplicate`, async (t) => {
    // A server of its own, because other tests leave writes in progress.
    const idleServer = await startServer("redis");
    const { store, close } = await openStore(kind, idleServer.url);
    const { client: admin, close: closeAdmin } = await openStore("ioredis", idleServer.url);
    t.after(() => idleServer.stop(close(), closeAdmin()));
    const once = createFactory(store)();
    await store.now();
    await admin.config("RESETSTAT");
    const countEvalCalls = async () =>
      Number(/cmdstat_eval:calls=(\d+)/.exec(await admin.info("commandstats"))[1]);
    const key = await once.run("k", ({ stableKey }) => stableKey);
    assert.equal(await countEvalCalls(), 2);
    await once.run("k", failIfCalled);
    assert.equal(await countEvalCalls(), 3);
    assert.ok((await admin.pttl(`yanagi:${key}`)) > 86_000_000);
  });

  test(`${kind}: listing applies prefix and keyPrefix, escapes glob characters and paginates`, async (t) => {
    const { store, close } = await openStore(
      kind,
      server.url,
      { prefix: "a[*]\\?:" },
      { keyPrefix: `${kind}:` },
    );
    t.after(close);
    const once = createFactory(store)();
    const keys = Array.from({ length: 1200 }, (_, index) => `${index}`);
    await Promise.allSettled(keys.map((key) => once.run(key, rejectWith(new DeclinedError()))));
    const listed = await collectAll(once.unknown());
    assert.deepEqual(listed.map(({ key }) => key).sort(), keys.sort());
    assert.equal(await admin.exists(`${kind}:a[*]\\?:${listed[0].stableKey}`), 1);
  });

  test(`${kind}: with the server stopped, the handler does not run and the call does not hang`, async (t) => {
    const stoppedServer = await startServer("redis");
    const { store, close } = await openStore(kind, stoppedServer.url);
    t.after(close);
    await stoppedServer.stop();
    await assert.rejects(
      new Idempotency("s", { store, storeTimeout: "50ms" }).run("k", failIfCalled),
      StoreUnavailable,
    );
  });
}

test("with the server paused, a 100 ms deadline fails the call and the late claim is rolled back", async (t) => {
  const pausedServer = await startServer("redis");
  const { client, store, close } = await openStore("ioredis", pausedServer.url);
  const { client: control, close: closeControl } = await openStore("ioredis", pausedServer.url);
  t.after(() => pausedServer.stop(close(), closeControl()));
  const once = new Idempotency("s", { store, storeTimeout: "1h" });
  await store.now();
  await control.client("PAUSE", 3_600_000, "WRITE");
  const call = deadline("100ms", (signal) => once.run("k", failIfCalled, { signal }));
  await assert.rejects(
    call,
    (error) => error instanceof StoreUnavailable && error.cause instanceof TimeoutError,
  );
  await control.client("UNPAUSE");
  await waitUntil(async () => /cmdstat_eval:calls=3,/.test(await client.info("commandstats")));
  assert.equal(await once.run("k", () => 1), 1);
});

test("records are stored correctly with other client settings and with a client pool", async (t) => {
  const pool = (await import("redis")).createClientPool({ url: server.url });
  await pool.connect();
  const others = [
    { store: new RedisStore(pool), close: () => pool.destroy() },
    await openStore("redis", server.url, {}, { RESP: 2 }),
    await openStore("ioredis", server.url, {}, { protocol: 2, stringNumbers: true }),
    await openStore("ioredis", server.url, {}, { enableAutoPipelining: true, stringNumbers: true }),
  ];
  for (const { close } of others) t.after(close);
  for (const { store } of others) {
    const [once, bytes] = [createFactory(store)(), Uint8Array.of(0, 255)];
    await once.run("done", () => bytes);
    assert.deepEqual(await once.run("done", failIfCalled), bytes);
    await assert.rejects(once.run("failed", rejectWith(new DeclinedError())), DeclinedError);
    assert.equal((await collectAll(once.unknown()))[0].key, "failed");
  }
});

test("a client that decodes a record as text does not cause a rerun", async () => {
  const createIdempotency = createFactory(opened.ioredis.store);
  await createIdempotency().run("k", () => 1);
  const store = new RedisStore({ evalBuffer: (...values) => admin.eval(...values) });
  await assert.rejects(createIdempotency({ store }).run("k", failIfCalled), /must be a Buffer/);
});

test("an invalid client is rejected, and listing on a cluster requires a hash tag", async () => {
  for (const client of [undefined, server.url, Promise.resolve()]) {
    assert.throws(() => new RedisStore(client), /client must be/);
  }
  const { Cluster } = await import("ioredis");
  const { createCluster } = await import("redis");
  for (const client of [
    new Cluster([server.url], { lazyConnect: true }),
    createCluster({ rootNodes: [server] }),
  ]) {
    await assert.rejects(collectAll(new RedisStore(client).unfinished()), /hash tag/);
  }
});
