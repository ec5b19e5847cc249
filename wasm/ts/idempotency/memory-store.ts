import { DEFAULT_MAX_BYTES } from "../generated/idempotency.constants.js";
import type { ScopeConfig } from "../generated/idempotency.js";
import type { Clock } from "../runtime/clock.js";
import { type Duration, validateMs } from "../runtime/duration.js";
import { checkOptions, describeType } from "../runtime/validation.js";
import { isBytes } from "./bytes.js";
import type { Operation } from "./enums.js";
import { logWarning } from "./errors.js";
import { encodePayload, type Key, normalizeKey } from "./input.js";
import { type MemoryRecordHandle, MemoryRepository } from "./memory-repository.js";
import { createSnapshot, restoreSnapshot } from "./memory-snapshot.js";
import { MemoryStorage } from "./memory-storage.js";
import { load } from "./native.js";
import { createScopeConfig, type Retention } from "./repository.js";
import { decodeResult, encodeResult } from "./result.js";

/** The options of a `MemoryStore`. */
export interface MemoryStoreOptions extends Retention {
  /** The maximum number of records. Memory is allocated as records are added. */
  capacity: number;
  /** The total size of results at which records are evicted or new keys rejected. 256 MiB by default. */
  maxBytes?: number;
  /** How long after its last use a result is exempt from eviction. By default all of `ttl` if that is set, or 5 minutes. */
  keepAtLeast?: Duration;
  /** Replaces the system clock, as in a test. */
  clock?: Clock;
}

/** Identifies the owner of a record. */
export interface ClaimTicket {
  /** The claimed key. */
  readonly key: string;
}

/**
 * The answer to a claim: `"fresh"` if the caller must run the operation, `"replay"` if it has finished, `"in_flight"`
 * if it is running, `"unknown"` if it may have taken effect, `"mismatch"` if the key has another payload, or `"full"`.
 */
export type Claim =
  | {
      readonly answer: "fresh";
      /** The fencing token for updates of the record. */
      readonly ticket: ClaimTicket;
    }
  | {
      readonly answer: "replay";
      /** The stored result. */
      readonly result: unknown;
    }
  | { readonly answer: "in_flight" | "mismatch" | "unknown" }
  | {
      readonly answer: "full";
      /** An estimate of the `capacity` that the current traffic needs. */
      readonly neededCapacity: number;
    };

const applyOperation = (ticket: ClaimTicket, operation: Operation): boolean =>
  (ticket as MemoryRecordHandle).performOperation(operation) === "accepted";

/**
 * An in-process store of idempotency records. It returns `full` rather than evict a record that is running or
 * recently used. Pass it to an `Idempotency`, or call its methods directly.
 */
export class MemoryStore {
  /** The maximum number of records. */
  readonly capacity: number;
  readonly #options: MemoryStoreOptions;
  readonly #defaults: ScopeConfig;
  readonly #storage: MemoryStorage;
  /** A single-entry cache, so that memory use does not grow with the number of scopes. */
  #lastRepository: MemoryRepository | undefined;

  /**
   * Creates an empty store.
   * @param options The `capacity`, and the retention of records.
   * @throws RangeError if `capacity` or `maxBytes` is not a positive integer.
   * @throws ConfigError if a duration is invalid.
   */
  constructor(options: MemoryStoreOptions) {
    const capacity = options?.capacity;
    if (!(capacity > 0 && capacity === capacity >>> 0)) {
      throw new RangeError(`capacity must be an integer from 1 to 4294967295, got ${String(capacity)}`);
    }
    checkOptions(options, ["capacity", "maxBytes", "keepAtLeast", "ttl", "lease", "clock"]);
    const { maxBytes = DEFAULT_MAX_BYTES } = options;
    if (!(Number.isSafeInteger(maxBytes) && maxBytes > 0))
      throw new RangeError(`maxBytes must be a positive integer, got ${String(maxBytes)}`);
    this.capacity = capacity;
    this.#options = { ...options };
    this.#defaults = createScopeConfig("default", options);
    this.#storage = new MemoryStorage(capacity, maxBytes, this.#defaults, options.clock);
  }

  /** The number of records. */
  get size(): number {
    return this.#storage.deleteExpired().lru.getRecordCount();
  }

  /** Returns the size of the results, and the numbers of results and unknown records evicted before expiry. */
  stats(): { bytes: number; earlyEvictions: number; unknownEvictions: number } {
    const { lru } = this.#storage.deleteExpired();
    return {
      bytes: lru.getUsedBytes(),
      earlyEvictions: lru.getEarlyEvictionCount(),
      unknownEvictions: lru.getUnknownEvictionCount(),
    };
  }

  /**
   * Claims a key directly, without an `Idempotency`. The owner must renew its own lease.
   * @param scope Names the operation.
   * @param key A non-empty string or an integer.
   * @param payload The request's content, as bytes or JSON.
   * @returns The claim. Run the operation only if its `answer` is `"fresh"`.
   * @throws TypeError if `key` or `payload` is invalid.
   */
  claim(scope: string, key: Key, payload?: unknown): Claim {
    return this.#claimKey(scope, key, payload, "claim");
  }

  /**
   * Like `claim`, but also takes ownership of an unknown record, to rerun or resolve it.
   * @param scope Names the operation.
   * @param key A non-empty string or an integer.
   * @param payload The request's content, as bytes or JSON.
   * @returns The claim. Run the operation only if its `answer` is `"fresh"`.
   * @throws TypeError if `key` or `payload` is invalid.
   */
  takeOver(scope: string, key: Key, payload?: unknown): Claim {
    return this.#claimKey(scope, key, payload, "take_over");
  }

  /**
   * Extends the lease.
   * @param ticket The ticket of a `"fresh"` claim.
   * @returns Whether `ticket` still owned the record. If not, nothing changes.
   */
  renew(ticket: ClaimTicket): boolean {
    return applyOperation(ticket, "renew");
  }

  /**
   * Records that the operation finished.
   * @param ticket The ticket of a `"fresh"` claim.
   * @param result The result to replay.
   * @returns Whether `ticket` still owned the record. If not, nothing changes.
   */
  complete(ticket: ClaimTicket, result?: unknown): boolean {
    (ticket as MemoryRecordHandle).result = encodeResult(result);
    return applyOperation(ticket, "complete");
  }

  /**
   * Deletes the record. Call it only if the operation provably had no effect.
   * @param ticket The ticket of a `"fresh"` claim.
   * @returns Whether `ticket` still owned the record. If not, nothing changes.
   */
  release(ticket: ClaimTicket): boolean {
    return applyOperation(ticket, "release");
  }

  /**
   * Records that the operation stopped and may have taken effect.
   * @param ticket The ticket of a `"fresh"` claim.
   * @returns Whether `ticket` still owned the record. If not, nothing changes.
   */
  abandon(ticket: ClaimTicket): boolean {
    return applyOperation(ticket, "abandon");
  }

  /** Returns every record, to restore after a restart. Keep it private: it contains the results. */
  snapshot(): Uint8Array {
    return createSnapshot(this.#storage.deleteExpired(), this.#storage.clock.now());
  }

  /**
   * Replaces all records with those of a snapshot. Running records are restored as unknown.
   * @param bytes The bytes that `snapshot` returned.
   * @param options `elapsedMs` is the snapshot's age, which is computed from the system clock by default.
   * @throws SnapshotError if the snapshot is invalid. The store is unchanged.
   * @throws TypeError if `bytes` is not a `Uint8Array`.
   */
  restore(bytes: Uint8Array, { elapsedMs }: { elapsedMs?: number } = {}): void {
    if (!isBytes(bytes)) throw new TypeError(`bytes must be a Uint8Array, got ${describeType(bytes)}`);
    if (elapsedMs !== undefined) validateMs("elapsedMs", elapsedMs);
    const { table, clock } = this.#storage;
    const scratch = new MemoryStorage(this.capacity, this.#storage.maxBytes, this.#defaults, clock).table;
    try {
      restoreSnapshot(table, scratch, bytes, clock.now(), elapsedMs);
    } finally {
      scratch.lru.free();
    }
  }

  /** @internal */
  openRepository(
    name: string,
    { ttl = this.#options.ttl, lease = this.#options.lease }: Retention,
    reportError: (error: unknown) => void,
  ): MemoryRepository {
    return new MemoryRepository(
      this.#storage,
      name,
      createScopeConfig(name, { ...this.#options, ttl, lease }),
      reportError,
    );
  }

  #claimKey(scope: string, key: Key, payload: unknown, operation: Operation): Claim {
    const cached = this.#lastRepository;
    const repository = cached && cached.scope === scope ? cached : this.openRepository(scope, {}, logWarning);
    this.#lastRepository = repository;
    const record = repository.openRecord(normalizeKey(key), encodePayload(payload), {});
    load().reserve_stack();
    const answer = record.performOperation(operation);
    if (answer === "fresh") return { answer, ticket: record };
    if (answer === "replay") return { answer, result: decodeResult(record.result, scope, record.key) };
    return answer === "full" ? { answer, neededCapacity: record.neededCapacity } : ({ answer } as Claim);
  }
}
