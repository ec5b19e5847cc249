import { areBytesEqual, EMPTY_BYTES } from "../bytes.js";

const PAGE_SIZE = 200;
/** Each alarm is billed as a request, so expired records are deleted in batches. */
const CLEANUP_INTERVAL_MS = 60_000;
const CLEANUP_BATCH_SIZE = 10_000;

/** Unlike REPLACE, it keeps the `rowid`, which is the cursor of a listing. */
const UPSERT = `INSERT INTO yanagi_records VALUES (?, ?, ?)
  ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at`;

interface Storage {
  sql: { exec(query: string, ...values: unknown[]): { toArray(): unknown[] } };
  getAlarm(): Promise<number | null>;
  setAlarm(at: number): Promise<void>;
}

/**
 * The Durable Object behind a `DurableObjectStore`. Export it from the Worker, and declare it with SQLite
 * storage. It uses HTTP rather than RPC, so that this module does not import `cloudflare:workers`.
 */
export class IdempotencyRecords {
  readonly #storage: Storage;

  /**
   * Creates the table if it does not exist. The Workers runtime calls it.
   * @param state The object's state.
   */
  constructor(state: { storage: Storage }) {
    this.#storage = state.storage;
    this.#executeSql(`CREATE TABLE IF NOT EXISTS yanagi_records
      (key BLOB PRIMARY KEY, value BLOB NOT NULL, expires_at INTEGER);
      CREATE INDEX IF NOT EXISTS yanagi_records_expires_at ON yanagi_records (expires_at)`);
  }

  /**
   * Serves a `DurableObjectStore`. The Workers runtime calls it.
   * @param request A swap, or a request for a page of unfinished records.
   * @returns The reply.
   */
  async fetch(request: Request): Promise<Response> {
    const { pathname, searchParams } = new URL(request.url);
    if (pathname === "/v1/unfinished") return this.#listUnfinished(Number(searchParams.get("key")));
    if (pathname !== "/v1/swap") return new Response(`unknown path ${pathname}`, { status: 404 });
    const key = decodeHex(searchParams.get("key") ?? "");
    const body = new Uint8Array(await request.arrayBuffer());
    const [expectedLength, expiresAt] = [
      Number(searchParams.get("split")),
      Number(searchParams.get("expires")) || null,
    ];
    // The read and the write are atomic because there is no `await` between them.
    const [row] = this.#executeSql<{ value: ArrayBuffer }>(
      "SELECT value FROM yanagi_records WHERE key = ?",
      key,
    );
    const found = row ? new Uint8Array(row.value) : EMPTY_BYTES;
    if (!areBytesEqual(found, body.subarray(0, expectedLength))) return new Response(found);
    const value = body.slice(expectedLength);
    if (value.length) this.#executeSql(UPSERT, key, value, expiresAt);
    else this.#executeSql("DELETE FROM yanagi_records WHERE key = ?", key);
    if (expiresAt) await this.#scheduleCleanup(expiresAt);
    return new Response(null, { status: 204 });
  }

  /** Deletes a batch of expired records, and schedules the next. The Workers runtime calls it. */
  async alarm(): Promise<void> {
    const deleted = this.#executeSql(
      `DELETE FROM yanagi_records WHERE key IN
      (SELECT key FROM yanagi_records WHERE expires_at <= ? LIMIT ${CLEANUP_BATCH_SIZE}) RETURNING 1`,
      Date.now(),
    );
    const [next] = this.#executeSql<{ at: number | null }>(
      "SELECT min(expires_at) AS at FROM yanagi_records",
    );
    const delayMs = deleted.length === CLEANUP_BATCH_SIZE ? 0 : CLEANUP_INTERVAL_MS;
    if (next?.at) await this.#storage.setAlarm(Math.max(next.at, Date.now() + delayMs));
  }

  async #scheduleCleanup(at: number): Promise<void> {
    const scheduledAt = await this.#storage.getAlarm();
    if (scheduledAt === null || scheduledAt > at + CLEANUP_INTERVAL_MS) await this.#storage.setAlarm(at);
  }

  /** The index on `expires_at` is in `rowid` order, so a page reads only its own rows. */
  #listUnfinished(afterRowid: number): Response {
    const rows = this.#executeSql<{ id: number; hex: string; value: ArrayBuffer }>(
      `SELECT rowid AS id, lower(hex(key)) AS hex, value FROM yanagi_records
      WHERE expires_at IS NULL AND rowid > ? ORDER BY rowid LIMIT ${PAGE_SIZE}`,
      afterRowid,
    );
    const records = rows.map(({ hex, value }) => [hex, [...new Uint8Array(value)]]);
    return Response.json({ records, after: rows[PAGE_SIZE - 1]?.id.toString() });
  }

  #executeSql<Row>(query: string, ...values: unknown[]): Row[] {
    return this.#storage.sql.exec(query, ...values).toArray() as Row[];
  }
}

const decodeHex = (hex: string): Uint8Array =>
  Uint8Array.from(hex.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16));
