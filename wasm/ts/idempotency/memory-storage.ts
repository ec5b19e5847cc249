import { EVICTION_CAUSES } from "../generated/idempotency.constants.js";
import { Lru, type ScopeConfig } from "../generated/idempotency.js";
import type { Clock } from "../runtime/clock.js";
import { YanagiError } from "../runtime/errors.js";
import { globalState } from "../runtime/global-state.js";
import { generateToken } from "./bytes.js";
import type { Effect } from "./enums.js";
import type { StoredResult } from "./result.js";

/** Identifies a running or unknown record, because the LRU stores only digests. */
export interface UnfinishedEntry {
  readonly kind: "unfinished";
  readonly scope: string;
  readonly key: string;
  effect: Effect;
  /** The ticket of the record that reserves the key for one caller's credentials. */
  guard: { slot: number; fence: number } | undefined;
}

export type Entry = StoredResult | UnfinishedEntry | undefined;

/** The core's LRU, and the JavaScript data for each of its slots. */
export interface Table {
  readonly lru: Lru;
  entries: Entry[];
  /** The name of the handler that claimed each slot. */
  names: (string | undefined)[];
}

/** The state of one `MemoryStore`, shared by its scopes. */
export class MemoryStorage {
  readonly #defaults: ScopeConfig;
  readonly #clock: Clock | undefined;
  #table: Table | undefined;
  #epoch = 0;
  #hasEvicted = false;

  constructor(
    readonly capacity: number,
    readonly maxBytes: number,
    defaults: ScopeConfig,
    clock: Clock | undefined,
  ) {
    this.#defaults = defaults;
    this.#clock = clock;
  }

  get clock(): Clock {
    return this.#clock ?? globalState.clock;
  }

  /** Created on first use, because Workers forbid random number generation at module scope. */
  get table(): Table {
    if (!this.#table || this.#epoch !== globalState.epoch) {
      const lru = new Lru(this.capacity, this.maxBytes, this.#defaults, generateToken());
      this.#table = { lru, entries: [], names: [] };
      this.#epoch = globalState.epoch;
    }
    return this.#table;
  }

  /** Frees the expired records, and returns the table. */
  deleteExpired(): Table {
    this.table.lru.deleteExpired(this.clock.now());
    this.clearEvictedSlots();
    return this.table;
  }

  /** Drops the results of the records that the LRU has evicted. Call it before any slot is filled again. */
  clearEvictedSlots(): void {
    const { lru, entries } = this.table;
    for (let slot = lru.pollEvictedSlot(); slot !== undefined; slot = lru.pollEvictedSlot()) {
      entries[slot] = undefined;
      this.#hasEvicted = true;
    }
  }

  /** Warns of evictions after which a handler can run twice. The core limits the rate. */
  reportEvictions(reportError: (error: unknown) => void): void {
    if (!this.#hasEvicted) return;
    this.#hasEvicted = false;
    const { lru } = this.table;
    for (let cause = lru.pollWarning(); cause !== undefined; cause = lru.pollWarning()) {
      const evicted =
        EVICTION_CAUSES[cause] === "early"
          ? `${lru.getEarlyEvictionCount()} results before their ttl`
          : `${lru.getUnknownEvictionCount()} records whose outcome is unknown`;
      const limits = `capacity (${this.capacity}) or maxBytes (${this.maxBytes})`;
      reportError(
        new YanagiError(`MemoryStore has evicted ${evicted}, so their keys can run again; raise ${limits}`),
      );
    }
  }
}
