import { DEFAULT_STORE_TIMEOUT_MS } from "../generated/idempotency.constants.js";
import { parseDurationMs } from "../runtime/duration.js";
import { protectedFunctions } from "../runtime/protected-functions.js";
import { checkFunction, checkOptions, describeType } from "../runtime/validation.js";
import { EMPTY_BYTES } from "./bytes.js";
import { DurableRepository } from "./durable-repository.js";
import type { Answer, Resolution } from "./enums.js";
import { logWarning, suppressErrors } from "./errors.js";
import { Execution, type ExecutionContext } from "./execution.js";
import { HandlerNames } from "./handler-names.js";
import { encodePayload, type Key, normalizeKey } from "./input.js";
import type { MemoryStore } from "./memory-store.js";
import { load } from "./native.js";
import {
  CONSTRUCTOR_OPTIONS,
  checkFunctionOptions,
  type IdempotencyOptions,
  RUN_OPTIONS,
  type RunOptions,
} from "./options.js";
import { createScopeConfig, type RecordRepository, type UnknownRecord } from "./repository.js";
import { decodeResult, EMPTY_RESULT, encodeResult, type StoredResult } from "./result.js";
import type { Run } from "./run.js";
import type { DurableStore, TransactionalStore } from "./store.js";
import { runInTransaction } from "./transaction.js";

export type Handler<T> = (run: Run) => T | PromiseLike<T>;
type ClientOf<Store> = Store extends TransactionalStore<infer Client> ? Client : never;

type ListedRecord = Pick<UnknownRecord, "key" | "stableKey">;

const NO_OPTIONS: RunOptions = {};

function openRepository(
  scope: string,
  options: IdempotencyOptions,
  reportError: (error: unknown) => void,
): RecordRepository {
  const { store, storeTimeout } = options;
  if ("openRepository" in store) return store.openRepository(scope, options, reportError);
  const timeoutMs =
    storeTimeout === undefined ? DEFAULT_STORE_TIMEOUT_MS : parseDurationMs("storeTimeout", storeTimeout);
  return new DurableRepository(store, scope, createScopeConfig(scope, options), timeoutMs);
}

/**
 * Runs one operation at most once for each key, and replays its result to later calls.
 *
 * A handler that throws or dies may have taken effect, so its record becomes unknown and it does not run again for that
 * key. The key is released only if the handler provably had no effect.
 */
export class Idempotency<Store extends MemoryStore | DurableStore = MemoryStore | DurableStore> {
  /** The name of the operation. */
  readonly scope: string;
  /** @internal */
  readonly options: IdempotencyOptions<Store>;
  /** @internal */
  readonly context: ExecutionContext;

  /**
   * Creates the scope of one operation.
   * @param scope Names the operation. The same key in two scopes identifies two records.
   * @param options The `store`, the retention of records, and defaults for `run`.
   * @throws TypeError if `store` is not a store, or an option is unknown or invalid.
   * @throws ConfigError if a duration is invalid.
   */
  constructor(scope: string, options: IdempotencyOptions<Store>) {
    const store: object = Object(options?.store);
    if (!("openRepository" in store || "swap" in store)) {
      const actual = describeType(options?.store);
      throw new TypeError(
        `store must be a MemoryStore or a durable store such as a RedisStore, got ${actual}`,
      );
    }
    checkFunctionOptions(options, CONSTRUCTOR_OPTIONS);
    const reportError = suppressErrors(options.onError ?? logWarning);
    this.scope = scope;
    this.options = { ...options };
    this.context = {
      repository: openRepository(scope, options, reportError),
      reportError,
      handlerNames: new HandlerNames(),
    };
  }

  /**
   * Runs `handler`, unless a call with the same key already has.
   * @param key A non-empty string or an integer.
   * @param handler The operation.
   * @param options The `payload`, a `signal`, and overrides of the constructor's options.
   * @returns The result of `handler`, or the stored result of the first call with this key.
   * @throws InFlight if another call is running the handler for this key.
   * @throws PayloadMismatch if the key was first used with a different payload.
   * @throws OutcomeUnknown if an earlier call may have taken effect, and `onUnknown` refuses to run it again.
   * @throws ResultLost if an earlier call finished, but its result was not stored.
   * @throws StoreFull or StoreUnavailable if the key cannot be claimed. The handler does not run.
   * @throws TypeError if `key` is invalid, or `payload` is neither bytes nor JSON, as with a `Map`, a `Set`, `NaN` or a
   *   cycle.
   */
  run<T>(key: Key, handler: Handler<T>, options: RunOptions = NO_OPTIONS): Promise<T> {
    try {
      checkFunctionOptions(options, RUN_OPTIONS);
      checkFunction("handler", handler);
      const { options: defaults, context } = this;
      const { signal, codec = defaults.codec } = options;
      const [recordKey, payload] = [normalizeKey(key), encodePayload(options.payload)];
      signal?.throwIfAborted();
      // Overflow the stack here if at all, rather than between the claim and the handler.
      load().reserve_stack();
      const record = context.repository.openRecord(recordKey, payload, {
        handler: context.handlerNames.addName(handler.name),
      });
      // Fast path: a replay from a MemoryStore does not create a state machine.
      const answer = context.repository.isDurable ? undefined : (record.performOperation("claim") as Answer);
      if (answer === "replay")
        return Promise.resolve(decodeResult(record.result, this.scope, recordKey, codec) as T);
      const {
        releaseOn = defaults.releaseOn,
        marksEffect = defaults.marksEffect,
        onUnknown = defaults.onUnknown,
      } = options;
      const execution = new Execution(
        context,
        record,
        { releaseOn, marksEffect, onUnknown, codec, signal, isProtected: protectedFunctions.has(handler) },
        answer,
      );
      return execution.runToCompletion(handler).then((step) => execution.getResult(step) as T);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * Like `run`, but the record commits in the same transaction as the handler's writes through `client`. Those writes
   * happen exactly once, any failure releases the key, and no outcome is unknown.
   * @param key A non-empty string or an integer.
   * @param handler Receives the transaction's client. It must not commit or roll back.
   * @param options The `payload` and `codec`, as for `run`.
   * @returns The result of `handler`, or the stored result of the first call with this key.
   * @throws PayloadMismatch if the key was first used with a different payload.
   * @throws TypeError if the store has no transactions.
   */
  async transaction<T>(
    key: Key,
    handler: (client: ClientOf<Store>, run: Run) => T | PromiseLike<T>,
    options: Pick<RunOptions, "payload" | "codec"> = NO_OPTIONS,
  ): Promise<T> {
    checkOptions(options, ["payload", "codec"]);
    checkFunction("handler", handler);
    const store = this.options.store as unknown as TransactionalStore<ClientOf<Store>>;
    if (!store.transaction) {
      throw new TypeError(
        `store must support transactions, as a PostgresStore does, got ${describeType(store)}`,
      );
    }
    const { payload, codec = this.options.codec } = options;
    const call = { key: normalizeKey(key), payload: encodePayload(payload), codec };
    return runInTransaction(store, this.context, call, handler);
  }

  /** Yields the records of this scope whose handler may or may not have taken effect. */
  async *unknown(): AsyncIterable<UnknownRecord> {
    yield* this.context.repository.listUnknown();
  }

  /**
   * Records that the operation of an unknown record took effect.
   * @param record A record from `unknown`, or its key.
   * @param result The result that later calls replay.
   * @returns Whether the record was unknown. If not, nothing changes.
   * @throws StoreUnavailable if the store fails or times out.
   * @throws TypeError if `result` cannot be stored.
   */
  resolve(record: Key | ListedRecord, result?: unknown): Promise<boolean> {
    return this.#resolveUnknown(record, "complete", encodeResult(result, this.options.codec));
  }

  /**
   * Records that the operation of an unknown record had no effect, so that the next call runs the handler.
   * @param record A record from `unknown`, or its key.
   * @returns Whether the record was unknown. If not, nothing changes.
   * @throws StoreUnavailable if the store fails or times out.
   */
  release(record: Key | ListedRecord): Promise<boolean> {
    return this.#resolveUnknown(record, "release", EMPTY_RESULT);
  }

  async #resolveUnknown(target: Key | ListedRecord, resolution: Resolution, result: StoredResult) {
    if (result.kind === "lost") throw new TypeError(`result cannot be stored: ${result.body}`);
    const { key, stableKey } =
      typeof target === "object" && target ? target : { key: target, stableKey: undefined };
    const record = this.context.repository.openRecord(normalizeKey(key), EMPTY_BYTES, { stableKey });
    record.result = result;
    const execution = new Execution(this.context, record, { resolution });
    const step = await execution.runToCompletion();
    if (step !== "succeeded" && step !== "not_unknown") throw execution.getError(step);
    return step === "succeeded";
  }
}
