import { Buffer } from "node:buffer";
import type { Pool, PoolClient } from "pg";
import { createSharedState } from "../../fleet/shared-state.js";
import { JOIN_FLEET } from "../../policy/sharing.js";
import { RolledBack } from "../../postgres/errors.js";
import type { FailoverPool } from "../../postgres/failover-pool.js";
import { checkOptions, describeType } from "../../runtime/validation.js";
import { StoreUnavailable } from "../errors.js";
import type { DurableStore, Swap, Swapped, TransactionalStore } from "../store.js";
import { ServerClock } from "./server-clock.js";

const PAGE_SIZE = 1000;
const SERIALIZATION_FAILURE = "40001";
const READ_ONLY_TRANSACTION = "25006";
const DUPLICATE_TABLE = "42P07";

interface Queryable {
  query(text: string, values?: unknown[]): Promise<{ rows: unknown[]; rowCount: number | null }>;
}

/** The options of a `PostgresStore`. */
export interface PostgresStoreOptions {
  /** `"yanagi_records"` by default. It is quoted, and resolved through the connection's `search_path`. */
  table?: string;
}

const quoteIdentifier = (name: string): string => `"${name.replaceAll('"', '""')}"`;
const KEY = "decode($1, 'hex')";
/** Selected as text, because the application may have installed a custom `bytea` parser. */
const VALUE = "encode(value, 'hex') AS value";
/** A stable expression, unlike one of `clock_timestamp()`, so that it can use the index on `expires_at`. */
const NOW = "floor(extract(epoch FROM statement_timestamp()) * 1000)::bigint";
/** Above READ COMMITTED, two transactions that delete the same expired rows cause a serialization failure. */
const INLINE_CLEANUP_CONDITION = `key <> ${KEY} AND current_setting('transaction_isolation') = 'read committed'`;

const getSqlState = (error: unknown): unknown => (error as { code?: unknown } | undefined)?.code;

/** SQL that deletes up to `limit` expired records, skipping locked rows. */
const buildCleanupSql = (table: string, limit: number, condition = "true"): string =>
  `DELETE FROM ${table} WHERE key = ANY (ARRAY (
    SELECT key FROM ${table} WHERE expires_at <= ${NOW} AND ${condition}
    ORDER BY expires_at LIMIT ${limit} FOR UPDATE SKIP LOCKED))`;

function buildSwapStatement(table: string, { expected, value, expiresAt }: Swap): [string, ...unknown[]] {
  if (expected && value) {
    const update = `UPDATE ${table} SET value = $2, expires_at = $3 WHERE key = ${KEY} AND value = $4`;
    return [`${update} RETURNING 1`, value, expiresAt, expected];
  }
  if (value)
    return [
      `INSERT INTO ${table} VALUES (${KEY}, $2, $3) ON CONFLICT DO NOTHING RETURNING 1`,
      value,
      expiresAt,
    ];
  if (expected) return [`DELETE FROM ${table} WHERE key = ${KEY} AND value = $2 RETURNING 1`, expected];
  return [`SELECT WHERE NOT EXISTS (SELECT FROM ${table} WHERE key = ${KEY})`];
}

/** The records table, accessed through a pool or through the connection of one transaction. */
class RecordTable implements DurableStore {
  readonly #database: Queryable;
  readonly #table: string;
  readonly #clock: ServerClock;

  constructor(database: Queryable, table: string, clock: ServerClock) {
    this.#database = database;
    this.#table = table;
    this.#clock = clock;
  }

  now(): number | Promise<number> {
    return this.#clock.now(this.#readTime);
  }

  readonly #readTime = async (): Promise<number> => {
    const { rows } = await this.#database.query(`SELECT ${NOW}::text AS now`);
    return Number((rows as [{ now: string }])[0].now);
  };

  // `found` comes from the statement's snapshot. After a concurrent write it can equal `expected`; the caller retries.
  async swap(swap: Swap): Promise<Swapped> {
    const [statement, ...values] = buildSwapStatement(this.#table, swap);
    // Each write with an expiry deletes up to two expired records, so no scheduled cleanup job is needed.
    const cleanup = swap.expiresAt
      ? `, expired AS (${buildCleanupSql(this.#table, 2, INLINE_CLEANUP_CONDITION)})`
      : "";
    const { rows } = await this.#database.query(
      `WITH changed AS (${statement})${cleanup}
      SELECT (SELECT ${VALUE} FROM ${this.#table} WHERE key = ${KEY}) WHERE NOT EXISTS (SELECT FROM changed)`,
      [swap.key, ...values],
    );
    const [conflict] = rows as { value: string | null }[];
    if (!conflict) return { swapped: true };
    return {
      swapped: false,
      found: conflict.value === null ? undefined : Buffer.from(conflict.value, "hex"),
    };
  }

  async *unfinished(): AsyncIterable<{ key: string; value: Uint8Array }> {
    // All keys are read at once. With outdated statistics, a query for each page would sort all of them again.
    const { rows } = await this.#database.query(
      `SELECT encode(key, 'hex') AS key FROM ${this.#table} WHERE expires_at IS NULL`,
    );
    for (let start = 0; start < rows.length; start += PAGE_SIZE) {
      const keys = (rows.slice(start, start + PAGE_SIZE) as { key: string }[]).map(({ key }) => key);
      const page = await this.#database.query(
        `SELECT hex AS key, (SELECT CASE WHEN expires_at IS NULL THEN encode(value, 'hex') END
          FROM ${this.#table} WHERE key = decode(hex, 'hex')) AS value FROM unnest($1::text[]) AS hex`,
        [keys],
      );
      for (const { key, value } of page.rows as { key: string; value: string | null }[]) {
        if (value !== null) yield { key, value: Buffer.from(value, "hex") };
      }
    }
  }
}

/** Stores records in a PostgreSQL table, through a node-postgres pool. */
export class PostgresStore extends RecordTable implements TransactionalStore<PoolClient> {
  readonly [JOIN_FLEET]: unknown = createSharedState;
  readonly #pool: Pool | FailoverPool;
  readonly #tableName: string;
  readonly #clock: ServerClock;

  /**
   * Creates a store. Call `createTable` once before using it.
   * @param pool A node-postgres pool, or a `FailoverPool`.
   * @param options The table's name.
   * @throws TypeError if `pool` is not a pool, as with a single `Client`.
   */
  constructor(pool: Pool | FailoverPool, options: PostgresStoreOptions = {}) {
    checkOptions(options, ["table"]);
    // Reject a single `Client`: records would be written inside any transaction that is open on it.
    if (typeof pool?.query !== "function" || "escapeIdentifier" in pool) {
      throw new TypeError(`pool must be a node-postgres Pool or a FailoverPool, got ${describeType(pool)}`);
    }
    const { table = "yanagi_records" } = options;
    const clock = new ServerClock();
    super(pool, quoteIdentifier(table), clock);
    this.#clock = clock;
    this.#pool = pool;
    this.#tableName = table;
  }

  override async swap(swap: Swap): Promise<Swapped> {
    // A pool closes a connection after an error, so each attempt discards one connection to a demoted primary.
    for (let retriesLeft = (this.#pool as Partial<Pool>).totalCount ?? 0; ; retriesLeft--) {
      try {
        return await super.swap(swap);
      } catch (error) {
        // Above READ COMMITTED, a concurrent write is a serialization failure. The caller retries this conflict.
        if (getSqlState(error) === SERIALIZATION_FAILURE) return { swapped: false, found: swap.expected };
        if (getSqlState(error) !== READ_ONLY_TRANSACTION || retriesLeft === 0) throw error;
      }
    }
  }

  /** Creates the table with its index, unless the table exists. Safe to call from concurrent processes. */
  async createTable(): Promise<void> {
    const [pool, table] = [this.#pool as Queryable, quoteIdentifier(this.#tableName)];
    // `CREATE INDEX IF NOT EXISTS` would wait for every open transaction, and block every claim meanwhile.
    if ((await pool.query("SELECT WHERE to_regclass($1) IS NOT NULL", [table])).rowCount) return;
    // An index cannot have the name of its table, which it would after truncation to 63 bytes.
    const index =
      Buffer.byteLength(this.#tableName) < 63 ? quoteIdentifier(`${this.#tableName}_expires_at`) : "";
    try {
      // A multi-statement query runs in one implicit transaction, which holds the advisory lock.
      await pool.query(`SELECT pg_advisory_xact_lock(hashtext('yanagi'));
        CREATE TABLE ${table} (key bytea PRIMARY KEY, value bytea NOT NULL, expires_at bigint);
        CREATE INDEX ${index} ON ${table} (expires_at)`);
    } catch (error) {
      if (getSqlState(error) !== DUPLICATE_TABLE) throw error;
    }
  }

  /**
   * Deletes all expired records. Writes also delete them, two at a time.
   * @returns The number of rows deleted.
   */
  async cleanUp(): Promise<number> {
    for (let deleted = 0; ; ) {
      const { rowCount } = await (this.#pool as Queryable).query(
        buildCleanupSql(quoteIdentifier(this.#tableName), PAGE_SIZE),
      );
      deleted += rowCount ?? 0;
      if (rowCount !== PAGE_SIZE) return deleted;
    }
  }

  async transaction<T>(work: (client: PoolClient, store: DurableStore) => Promise<T>): Promise<T> {
    let isClaimConflict = false;
    const runWork = async (client: PoolClient): Promise<T> => {
      let hasClaimed = false;
      let conflict: unknown;
      const table = new RecordTable(client, quoteIdentifier(this.#tableName), this.#clock);
      const store: DurableStore = {
        now: () => table.now(),
        unfinished: () => table.unfinished(),
        async swap(swap) {
          const reply = await table.swap(swap).catch((error) => {
            if (getSqlState(error) === SERIALIZATION_FAILURE) conflict = error;
            throw error;
          });
          hasClaimed ||= reply.swapped;
          return reply;
        },
      };
      try {
        return await work(client, store);
      } catch (error) {
        isClaimConflict = !!conflict && !hasClaimed;
        // A serialization failure is the transaction's retryable error, and not a failure of the store.
        throw conflict ?? error;
      }
    };
    // Idempotent: after a lost COMMIT reply, a rerun finds the record if and only if the transaction committed.
    if ("transaction" in this.#pool) return this.#pool.transaction(runWork, { idempotent: true });
    for (;;) {
      try {
        return await runTransaction(this.#pool, runWork);
      } catch (error) {
        // A duplicate committed first and the handler has not started. A new snapshot includes its record.
        if (!isClaimConflict) throw error;
        isClaimConflict = false;
      }
    }
  }
}

async function runTransaction<T>(pool: Pool, runWork: (client: PoolClient) => Promise<T>): Promise<T> {
  const client = await pool.connect();
  let broken = false;
  // Without an `error` listener, losing a checked-out connection crashes the process.
  const markBroken = (): void => {
    broken = true;
  };
  client.on("error", markBroken);
  try {
    await client.query("BEGIN");
    const result = await runWork(client);
    if ((await client.query("COMMIT")).command === "COMMIT") return result;
    throw new RolledBack(undefined);
  } catch (error) {
    // ROLLBACK would queue behind the pending statement. Closing the connection also rolls back.
    if (error instanceof StoreUnavailable) markBroken();
    else await client.query("ROLLBACK").catch(markBroken);
    throw error;
  } finally {
    client.release(broken);
    client.off("error", markBroken);
  }
}
