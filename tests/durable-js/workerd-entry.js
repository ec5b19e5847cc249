import { env } from "cloudflare:workers";
import assert from "node:assert/strict";
import { Idempotency, MemoryStore } from "yanagi";
import { IdempotencyRecords as BaseRecords, DurableObjectStore } from "yanagi/durable-objects";
import { withIdempotencyKey } from "yanagi/idempotency-key";
import { cases } from "./durable-contract.js";

/** Adds routes that insert unfinished records and return the number of rows read. */
export class IdempotencyRecords extends BaseRecords {
  constructor({ storage }) {
    const counter = { rowCount: 0 };
    const exec = (...args) => {
      const cursor = storage.sql.exec(...args);
      const rows = cursor.toArray();
      counter.rowCount += cursor.rowsRead;
      return { toArray: () => rows };
    };
    super({
      storage: { sql: { exec }, getAlarm: () => storage.getAlarm(), setAlarm: (at) => storage.setAlarm(at) },
    });
    Object.assign(this, { counter, sql: storage.sql });
  }

  async fetch(request) {
    const { pathname, searchParams } = new URL(request.url);
    if (pathname === "/rows-read") return Response.json(this.counter.rowCount);
    if (pathname !== "/fill") return super.fetch(request);
    this.sql.exec(
      `WITH RECURSIVE numbers(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
      INSERT INTO yanagi_records SELECT randomblob(32), x'00', NULL FROM numbers`,
      Number(searchParams.get("count")),
    );
    return new Response();
  }
}

// Built at module scope, where Workers allow no randomness and no timers.
const store = new DurableObjectStore(env.RECORDS);
const echoBody = async (request) =>
  new Response(`${await request.text()} ${crypto.randomUUID()}`, { status: 201 });
let disconnectState = "";
const routes = {
  "/durable": withIdempotencyKey(new Idempotency("orders", { store, ttl: "1h" }), echoBody),
  "/memory": withIdempotencyKey(
    new Idempotency("orders", { store: new MemoryStore({ capacity: 9 }) }),
    echoBody,
  ),

  // Blocks until the test reports that the client has disconnected.
  "/disconnect": withIdempotencyKey(new Idempotency("disconnect", { store }), async (request) => {
    disconnectState = "started";
    while (disconnectState !== "disconnected") await scheduler.wait(1);
    return echoBody(request);
  }),

  async "/disconnect/state"(request) {
    disconnectState = (await request.text()) || disconnectState;
    return new Response(disconnectState);
  },

  async "/case"(request) {
    const [, runTest] = cases[Number(await request.text())];
    return runTest(assert, store).then(
      () => new Response("passed"),
      (error) => new Response(error.stack),
    );
  },

  async "/forward"(request) {
    const object = env.RECORDS.get(env.RECORDS.idFromName(request.headers.get("object-name")));
    return object.fetch(request.headers.get("target"), { method: "POST", body: await request.arrayBuffer() });
  },
};

export default { fetch: (request, ...rest) => routes[new URL(request.url).pathname](request, ...rest) };
