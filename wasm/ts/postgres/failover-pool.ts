import type { Pool, PoolClient, QueryConfig, QueryResult, QueryResultRow } from "pg";
import { Policy } from "../facade/policy.js";
import { getMaxConnectTimeoutMs, PoolState } from "../generated/idempotency.js";
import { mapNativeError } from "../idempotency/native.js";
import type { Outcome } from "../native/enums.js";
import type { Attempt } from "../policy/options.js";
import { checkOptions, describeType } from "../runtime/validation.js";
import { type PoolContext, runningAttempts, TransactionAttempt } from "./transaction-attempt.js";

const ISOLATION_LEVELS = ["read committed", "repeatable read", "serializable"] as const;

/** The options of a `FailoverPool`. */
export interface FailoverPoolOptions {
  /** `"writer"` by default. A reader pool accepts any server. */
  role?: "writer" | "reader";
  /** The `database` preset by default. */
  policy?: Policy;
}

/** The options of `FailoverPool.query`. */
export interface StatementOptions {
  /** Allows a rerun even if an earlier attempt may have committed. */
  idempotent?: boolean;
  /** Cancels the call, and propagates a deadline to it. */
  signal?: AbortSignal;
}

/** The options of `FailoverPool.transaction`. */
export interface TransactionOptions extends StatementOptions {
  /** The isolation level. The default is the connection's. */
  isolation?: (typeof ISOLATION_LEVELS)[number];
}

/** Wraps a node-postgres pool: reconnects to the writer after a failover, and reruns work where that is safe. */
export class FailoverPool {
  /** The policy of the pool's statements and transactions. */
  readonly policy: Policy;
  readonly #context: PoolContext;

  /**
   * Wraps a pool, and gives it a connect timeout if it has none.
   * @param pool A node-postgres pool.
   * @param options The pool's role and policy.
   * @throws TypeError if `pool` is not a pool, or an option is unknown or invalid.
   */
  constructor(pool: Pool, options: FailoverPoolOptions = {}) {
    if (typeof pool?.totalCount !== "number")
      throw new TypeError(`pool must be a node-postgres Pool, got ${describeType(pool)}`);
    checkOptions(options, ["role", "policy"]);
    const state = mapNativeError(TypeError, () => new PoolState(`${options.role ?? "writer"}`));
    this.policy = options.policy ?? new Policy({ name: "database", preset: "database" });
    this.#context = { pool, state, generations: new WeakMap() };
    // Connections to an unresponsive address would otherwise fill the pool for minutes.
    pool.options.connectionTimeoutMillis ||= getMaxConnectTimeoutMs();
    // When an idle connection fails, the pool drops it and emits an error, which is fatal without a listener.
    pool.on("error", () => {});
  }

  /**
   * Runs `work` between BEGIN and COMMIT, and reruns it after a failover or a conflict.
   * @param work Receives the transaction's client. It may run more than once, so it must have no other side effects.
   * @param options After a lost COMMIT, `work` is rerun only with `idempotent`.
   * @returns The result of `work`.
   * @throws RolledBack if `work` caught the error of a statement, so that the transaction could not commit.
   * @throws TypeError if `work` is not a function, or an option is unknown or invalid.
   */
  async transaction<T>(
    work: (client: PoolClient, attempt: Attempt) => T | PromiseLike<T>,
    options: TransactionOptions = {},
  ): Promise<T> {
    checkOptions(options, ["idempotent", "signal", "isolation"]);
    const { isolation } = options;
    if (typeof work !== "function")
      throw new TypeError(`work must be a function, so that it can be rerun, got ${describeType(work)}`);
    if (isolation !== undefined && !ISOLATION_LEVELS.includes(isolation)) {
      throw new TypeError(
        `isolation must be one of ${ISOLATION_LEVELS.join(", ")}, got ${String(isolation)}`,
      );
    }
    return this.#runCall("function", options, async (client, transaction, attempt) => {
      await client.query(isolation ? `BEGIN ISOLATION LEVEL ${isolation}` : "BEGIN");
      const result = await observeStatements(client, transaction, () => work(client, attempt));
      await transaction.commitTransaction(client);
      return result;
    });
  }

  /**
   * Runs one statement with autocommit, and reruns it where that is safe.
   * @param query The SQL, or a query config of node-postgres.
   * @param values The statement's parameters.
   * @param options After a lost connection, a statement that may write is rerun only with `idempotent`.
   * @returns The statement's result.
   * @throws TypeError if the statement leaves a transaction open.
   */
  async query<Row extends QueryResultRow = QueryResultRow>(
    query: string | QueryConfig,
    values?: unknown[],
    options: StatementOptions = {},
  ): Promise<QueryResult<Row>> {
    checkOptions(options, ["idempotent", "signal"]);
    return this.#runCall("statement", options, async (client, transaction) => {
      transaction.handleStatement(getQueryText(query), true);
      const result = await client.query<Row>(query, values);
      if (!transaction.isInTransaction) return result;
      // The connection's next user would write into that transaction, which would never commit.
      throw new TypeError("the statement left a transaction open, which is rolled back; use transaction()");
    });
  }

  /** Closes the pool's connections. */
  end(): Promise<void> {
    return this.#context.pool.end();
  }

  #runCall<T>(
    kind: "function" | "statement",
    { idempotent, signal }: StatementOptions,
    useConnection: (client: PoolClient, transaction: TransactionAttempt, attempt: Attempt) => Promise<T>,
  ): Promise<T> {
    const outcomes = new Map<unknown, Outcome | undefined>();
    // Read now: a shared timer or the concurrency queue may start an attempt in another call's context.
    const enclosing = runningAttempts.getStore() ?? [];
    let previous: TransactionAttempt | undefined;
    const runAttempt = async (attempt: Attempt): Promise<T> => {
      const attemptSignal = attempt.signal;
      const previousRelease = previous?.released;
      const transaction = new TransactionAttempt(this.#context, kind);
      attemptSignal.addEventListener("abort", () => {
        transaction.handleInterruption();
        outcomes.set(attemptSignal.reason, transaction.outcome);
      });
      try {
        // A rerun must not run beside the statement that timed out.
        if (previousRelease) await previousRelease;
        previous = transaction;
        const client = await transaction.acquireConnection();
        const running = [...enclosing, transaction];
        const result = await runningAttempts.run(running, useConnection, client, transaction, attempt);
        transaction.releaseConnection();
        return result;
      } catch (error) {
        await transaction.handleFailure(error);
        outcomes.set(error, transaction.outcome);
        throw error;
      }
    };
    const classify = (value: unknown, threw: boolean) => (threw ? outcomes.get(value) : undefined);
    return this.policy.run(runAttempt, { classify, idempotent, signal });
  }
}

/** Runs `work`, and reports each statement that it sends on `client` to `transaction`. */
async function observeStatements<T>(
  client: PoolClient,
  transaction: TransactionAttempt,
  work: () => T | PromiseLike<T>,
): Promise<T> {
  const { query } = client;
  let lastQuery: unknown;
  client.query = ((...args: unknown[]) => {
    transaction.handleStatement(getQueryText(args[0]), false);
    lastQuery = Reflect.apply(query, client, args);
    // `work` may catch a timeout, but its statement is still running and must not be committed.
    (lastQuery as Promise<unknown> | undefined)?.catch?.((error) => transaction.handleQueryError(error));
    return lastQuery;
  }) as typeof query;
  try {
    const result = await work();
    // The error of a statement that `work` did not await must not be mistaken for the reply to COMMIT.
    await Promise.allSettled([lastQuery]);
    return result;
  } finally {
    client.query = query;
  }
}

/** `query` is the first argument of `client.query`. */
function getQueryText(query: unknown): string {
  return typeof query === "string" ? query : `${(query as { text?: string } | undefined)?.text}`;
}
