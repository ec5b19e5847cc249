import { request } from "node:http";
import { buffer } from "node:stream/consumers";

const ignoreError = () => {};

// Clients are imported on demand, to reduce the startup time of race workers.

async function openNodeRedis(url, options, clientOptions) {
  const [{ createClient }, { RedisStore }] = await Promise.all([import("redis"), import("yanagi/redis")]);
  const client = await createClient({ url, commandOptions: { timeout: 0 }, ...clientOptions })
    .on("error", ignoreError)
    .connect();
  return { client, store: new RedisStore(client, options), close: () => client.destroy() };
}

async function openIoRedis(url, options, clientOptions) {
  const [{ Redis }, { RedisStore }] = await Promise.all([import("ioredis"), import("yanagi/redis")]);
  const client = new Redis(url, { lazyConnect: true, ...clientOptions }).on("error", ignoreError);
  await client.connect();
  return { client, store: new RedisStore(client, options), close: () => client.disconnect() };
}

async function openPostgres(url, options, clientOptions) {
  const [{ Pool }, { PostgresStore }] = await Promise.all([import("pg"), import("yanagi/postgres")]);
  const client = new Pool({ connectionString: url, ...clientOptions }).on("error", ignoreError);
  const store = new PostgresStore(client, options);
  await store.createTable();
  return { client, store, close: () => client.end() };
}

/** Connects to the Durable Objects in workerd through the /forward route of workerd-entry.js. */
async function openDurableObjects(url) {
  const { DurableObjectStore } = await import("yanagi/durable-objects");
  const forwardRequest = (name, target, { method, body }) =>
    new Promise((resolve, reject) => {
      const headers = { "object-name": name, target };
      // workerd may close an idle connection just as it is reused.
      const handleError = (error) => reject(Object.assign(error, { retryable: outgoing.reusedSocket }));
      const outgoing = request(`${url}/forward`, { method, headers }, resolve)
        .on("error", handleError)
        .end(body);
    }).then(async (reply) => {
      const { statusCode: status } = reply;
      const bytes = await buffer(reply);
      return {
        status,
        ok: status < 300,
        arrayBuffer: () => bytes,
        json: () => JSON.parse(bytes),
        text: () => bytes,
      };
    });
  const namespace = {
    idFromName: (name) => name,
    get: (name) => ({ fetch: forwardRequest.bind(null, name) }),
  };
  return { namespace, store: new DurableObjectStore(namespace), close: () => {} };
}

const OPENERS = {
  redis: openNodeRedis,
  ioredis: openIoRedis,
  postgres: openPostgres,
  "durable-objects": openDurableObjects,
};

/** Opens a store of this `kind` on the server at `url`. */
export const openStore = (kind, url, options, clientOptions) => OPENERS[kind](url, options, clientOptions);
