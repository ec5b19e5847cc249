// A duplicate that is answered from memory, and a new key in memory and on Redis. Both sides check the whole payload.

import { IdempotencyConfig, makeIdempotent } from "@aws-lambda-powertools/idempotency";
import { CachePersistenceLayer } from "@aws-lambda-powertools/idempotency/cache";
import { BasePersistenceLayer } from "@aws-lambda-powertools/idempotency/persistence";
import { createClient } from "@redis/client";
import { Idempotency, MemoryStore } from "yanagi";
import { RedisStore } from "yanagi/redis";
import { startServer } from "../../tests/durable-js/servers.js";
import { isWorker, runBenchmarks } from "./harness.js";

const CAPACITY = 10_000;
const charge = async ({ id }) => ({ id, charged: true });
const createItem = (index) => ({
  sku: `sku-${index}`,
  quantity: index,
  price: index * 1.5,
  note: "gift wrap",
});

/** Returns a function that creates orders of `items` lines, cycling through `keys` ids. */
function createOrderSource(items, keys) {
  const lines = Array.from({ length: items }, (_, index) => createItem(index));
  let callCount = 0;
  return () => ({ id: `${callCount++ % keys}`.padStart(36, "0"), currency: "EUR", lines });
}

function createYanagiCall(next, store = new MemoryStore({ capacity: CAPACITY, keepAtLeast: "0s" })) {
  const once = new Idempotency("charge", { store, onError() {} });
  return () => {
    const order = next();
    return once.run(order.id, () => charge(order), { payload: order });
  };
}

/** Costs nothing, so that only the peer's own work and its local cache are timed. */
class NoStore extends BasePersistenceLayer {
  async _putRecord() {}
  async _updateRecord() {}
}

function createPeerCall(next, persistenceStore = new NoStore()) {
  const config = new IdempotencyConfig({
    eventKeyJmesPath: "id",
    payloadValidationJmesPath: "@",
    useLocalCache: persistenceStore instanceof NoStore,
    maxLocalCacheSize: CAPACITY,
    lambdaContext: { getRemainingTimeInMillis: () => 60_000 },
  });
  const handler = makeIdempotent(charge, { persistenceStore, config });
  return () => handler(next());
}

const createRow = (path, count, items, keys) => ({
  path,
  peer: "Powertools, local cache",
  count,
  createYanagi: () => createYanagiCall(createOrderSource(items, keys)),
  createPeer: () => createPeerCall(createOrderSource(items, keys)),
});

const redis = isWorker ? undefined : await startServer("redis");
if (redis) process.env.REDIS_URL = redis.url;
const connectToRedis = () => createClient({ url: process.env.REDIS_URL }).connect();

await runBenchmarks(import.meta.url, [
  createRow("Idempotent replay, 140-byte payload", 3000, 1, 1000),
  createRow("Idempotent replay, 13 kB payload", 150, 200, 10),
  createRow("Idempotent new key, evicting another", 3000, 1, CAPACITY * 2),
  {
    path: "Idempotent new key on Redis",
    peer: "Powertools on Redis",
    count: 1500,
    createYanagi: async () =>
      createYanagiCall(createOrderSource(1, Infinity), new RedisStore(await connectToRedis())),
    createPeer: async () =>
      createPeerCall(
        createOrderSource(1, Infinity),
        new CachePersistenceLayer({ client: await connectToRedis() }),
      ),
  },
]);
await redis?.stop();
