import { AsyncLocalStorage } from "node:async_hooks";
import type { EventEmitter } from "node:events";
import type { Pool, PoolClient } from "pg";
import { type PoolState, resolveConnectCode, TransactionState } from "../generated/idempotency.js";
import type { Outcome } from "../native/enums.js";
import { collectCauses } from "../runtime/ending.js";
import { abortConnection, isStatementRunning } from "./cancel.js";
import { NotWriter, RolledBack } from "./errors.js";

type ServerError = Error & { code?: string; severity?: string };

/** The SQLSTATE of every statement after the one that aborted its transaction. */
const IN_FAILED_TRANSACTION = "25P02";
/** The `ReadyForQuery` status of a connection that has no open transaction. */
const IDLE_STATUS = "I";

/** What the attempts on one pool share. */
export interface PoolContext {
  readonly pool: Pool;
  readonly state: PoolState;
  /** The generation of each connection whose role has been verified. */
  readonly generations: WeakMap<PoolClient, number>;
}

/** The attempts whose functions are running, outermost first. */
export const runningAttempts = /* @__PURE__ */ new AsyncLocalStorage<readonly TransactionAttempt[]>();

/** Only the protocol messages show whether an error came from this connection or from another. */
const getProtocolEmitter = (client: PoolClient): EventEmitter =>
  (client as unknown as { connection: EventEmitter }).connection;

/** Reports one attempt's I/O to the core's transaction state machine, and performs the actions that it returns. */
export class TransactionAttempt {
  /** Set when the attempt ends. It applies only if the attempt failed. */
  outcome: Outcome | undefined;
  /** The transaction status in the server's last `ReadyForQuery` message. */
  isInTransaction = false;
  /** Resolves when the attempt has released its connection, and left no statement running. */
  released: Promise<void> | undefined;
  readonly #context: PoolContext;
  /** Freed when the attempt ends, though an interrupted function may still be running. */
  #state: TransactionState | undefined;
  #client: PoolClient | undefined;
  #isClosed = false;
  #savedError: unknown;
  #lastServerError: ServerError | undefined;

  constructor(context: PoolContext, kind: "function" | "statement") {
    this.#context = context;
    this.#state = new TransactionState(context.state, kind);
  }

  /** Checks out a connection of the current generation, whose server has the required role. */
  async acquireConnection(): Promise<PoolClient> {
    const { pool, state: poolState, generations } = this.#context;
    for (;;) {
      const generationBefore = poolState.generation;
      const client = await pool.connect().catch((error) => {
        if (!pool.ending) this.#handleError(error, getConnectErrorCode(error), true);
        throw error;
      });
      const generation = generations.get(client) ?? generationBefore;
      if (!this.#state) {
        client.release();
        throw new Error("the attempt ended before the pool had a free connection");
      }
      if (!poolState.isCurrent(generation)) {
        client.release(true);
        continue;
      }
      this.#client = client;
      this.#setListeners(client, "on");
      this.#state.handleConnection(generation, !generations.has(client));
      await this.#verifyRole(client);
      if (this.#state?.isBroken) throw new NotWriter();
      generations.set(client, generation);
      this.#state?.handleBegin();
      return client;
    }
  }

  handleStatement(sql: string, autocommit: boolean): void {
    this.#state?.handleStatement(sql, autocommit);
    this.#runActions();
  }

  /** Commits after the function has returned. Throws `RolledBack` if it caught a statement's error. */
  async commitTransaction(client: PoolClient): Promise<void> {
    this.#state?.handleFunctionReturn();
    this.#runActions();
    this.#state?.handleCommit();
    this.#runActions();
    const { command } = await client.query("COMMIT");
    this.#state?.handleCommitReply(command !== "COMMIT");
    this.#runActions();
  }

  /** node-postgres reports its `query_timeout` only by this message, and leaves the statement running. */
  handleQueryError(error: unknown): void {
    const isTimeout = (cause: unknown) => (cause as Error).message === "Query read timeout";
    if (!this.#client || ![...collectCauses(error)].some(isTimeout)) return;
    this.#state?.handleTimeout();
    this.#runActions(error);
  }

  /** Rolls back after `error`, verifies the server's role if necessary, and releases the connection. */
  async handleFailure(error: unknown): Promise<void> {
    const client = this.#client;
    this.handleQueryError(error);
    try {
      if (client && !this.#state?.isBroken) {
        // An error arrives before the `ReadyForQuery` message that says whether a transaction is still open.
        if (!this.isInTransaction) await client.query("");
        if (this.isInTransaction) await client.query("ROLLBACK");
        await this.#verifyRole(client);
      }
      this.releaseConnection();
    } catch {
      this.releaseConnection(true);
    }
  }

  /** Aborting the connection rolls back, and prevents a function that is still running from committing. */
  handleInterruption(): void {
    this.#state?.handleTimeout();
    this.releaseConnection();
  }

  /** Ends the attempt. Later calls do nothing. */
  releaseConnection(discard = false): void {
    const [state, client] = [this.#state, this.#client];
    if (!state) return;
    state.handleRelease();
    const shouldDiscard = discard || this.isInTransaction || !state.isReusable;
    this.outcome = state.pollOutcome() as Outcome;
    this.#state = this.#client = undefined;
    state.free();
    if (!client) return;
    const release = () => {
      // The pool attaches its own error listener here, so ours is removed afterwards.
      client.release(shouldDiscard);
      this.#setListeners(client, "off");
    };
    if (shouldDiscard && !this.#isClosed && isStatementRunning(client)) {
      this.released = abortConnection(client, this.#context.pool).then(release);
    } else release();
  }

  async #verifyRole(client: PoolClient): Promise<void> {
    const text = this.#state?.pollRoleQuery();
    if (!text) return;
    const { rows } = await client.query({ text, rowMode: "array" });
    this.#state?.handleRoleAnswer(rows[0]?.[0]);
  }

  #handleError(error: unknown, code: string, closed: boolean): void {
    this.#isClosed ||= closed;
    this.#state?.handleError(code, closed);
    this.#runActions(error);
  }

  /** `mark_unknown` concerns only unmanaged connections, and the package has no logger for `log_retirement`. */
  #runActions(error?: unknown): void {
    for (let action = this.#state?.pollAction(); action; action = this.#state?.pollAction()) {
      if (action === "save_error") this.#savedError = error;
      if (action === "raise_saved_error") throw new RolledBack(this.#savedError);
      if (action === "raise_rolled_back") throw new RolledBack(this.#lastServerError);
      if (action !== "notify_enclosing") continue;
      for (const attempt of runningAttempts.getStore() ?? []) {
        if (attempt !== this) attempt.#state?.handleNestedCommit();
      }
    }
  }

  #setListeners(client: PoolClient, method: "on" | "off"): void {
    (client as EventEmitter)[method]("error", this.#handleClose);
    getProtocolEmitter(client)[method]("errorMessage", this.#handleServerError);
    getProtocolEmitter(client)[method]("readyForQuery", this.#handleReady);
  }

  readonly #handleClose = (error: Error): void => this.#handleError(error, "", true);

  readonly #handleReady = ({ status }: { status: string }): void => {
    this.isInTransaction = status !== IDLE_STATUS;
  };

  readonly #handleServerError = (error: ServerError): void => {
    if (error.code !== IN_FAILED_TRANSACTION) this.#lastServerError = error;
    // The server closes the connection after a FATAL error, but the statement is rejected first.
    const isFatal = error.severity === "FATAL";
    // PgBouncer may report a rejected login only in reply to the first statement.
    this.#handleError(error, isFatal ? getConnectErrorCode(error) : (error.code ?? ""), isFatal);
  };
}

/** Returns a SQLSTATE, another code for a rejected login or certificate, or "" if no server answered. */
function getConnectErrorCode(error: unknown): string {
  const { code = "", message } = error as ServerError;
  const isSocketError = /^E(?!RR_)[A-Z_]+$/.test(code);
  return resolveConnectCode(isSocketError ? "" : `${code}`, `${message}`);
}
