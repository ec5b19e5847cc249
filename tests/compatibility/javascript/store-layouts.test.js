// Loads each store's dump into a real server, and reads every record from it.

import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { Pool } from "pg";
import { createClient } from "redis";
import { PostgresStore } from "yanagi/postgres";
import { RedisStore } from "yanagi/redis";
import { startServer } from "../../durable-js/servers.js";
import { readJson, resolvePath, runWorkerAction } from "./formats.js";
import { assertRecordsMatch, STATE_CASE_COUNT } from "./records.js";

const LANGUAGES = ["python", "javascript"];

for (const version of readdirSync(resolvePath("../fixtures"))) {
  const release = resolvePath(`../fixtures/${version}`);
  const cases = readJson(release, "cases.json").records.slice(0, STATE_CASE_COUNT);

  test(`${version}: Redis keys are readable`, async (context) => {
    const server = await startServer("redis");
    const client = await createClient({ url: server.url }).connect();
    context.after(() => client.close().then(server.stop));
    for (const language of LANGUAGES) {
      await client.flushDb();
      for (const [key, value, expiresAt] of readJson(release, `stores/redis-${language}.json`)) {
        await client.set(key, Buffer.from(value, "hex"), expiresAt > 0 ? { PXAT: expiresAt } : {});
      }
      await assertRecordsMatch(new RedisStore(client), cases);
    }
  });

  test(`${version}: the PostgreSQL table is readable`, async (context) => {
    const server = await startServer("postgres");
    const pool = new Pool({ connectionString: server.url });
    // The server may stop before an ended pool has closed its sockets.
    pool.on("error", () => {});
    context.after(() => pool.end().then(server.stop));
    for (const language of LANGUAGES) {
      await pool.query(readFileSync(join(release, `stores/postgres-${language}.sql`), "utf8"));
      const store = new PostgresStore(pool);
      await store.createTable();
      await assertRecordsMatch(store, cases);
      await pool.query("DROP TABLE yanagi_records");
    }
  });

  test(`${version}: Durable Object storage is readable`, async (context) => {
    const disk = mkdtempSync(join(tmpdir(), "yanagi-objects-"));
    context.after(() => rmSync(disk, { recursive: true }));
    cpSync(join(release, "stores/durable-objects"), disk, { recursive: true });
    await runWorkerAction("check", release, disk);
  });
}
