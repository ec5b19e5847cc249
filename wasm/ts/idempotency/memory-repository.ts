import { ANSWERS, OPERATIONS } from "../generated/idempotency.constants.js";
import type { ScopeConfig } from "../generated/idempotency.js";
import type { Clock } from "../runtime/clock.js";
import { toTemporaryBytes } from "./bytes.js";
import type { Answer, Effect, Operation } from "./enums.js";
import { checkHandlerName } from "./handler-names.js";
import type { EncodedPayload } from "./input.js";
import type { MemoryStorage, Table, UnfinishedEntry } from "./memory-storage.js";
import type { RecordHandle, RecordRepository, RequestIdentity, UnknownRecord } from "./repository.js";
import { EMPTY_RESULT, type StoredResult } from "./result.js";
import { estimateSize } from "./result-size.js";

export class MemoryRepository implements RecordRepository {
  readonly isDurable = false;
  readonly storeTimeoutMs = Number.POSITIVE_INFINITY;

  /** `reportError` receives the warnings about evictions. */
  constructor(
    readonly storage: MemoryStorage,
    readonly scope: string,
    readonly config: ScopeConfig,
    readonly reportError: (error: unknown) => void,
  ) {}

  get clock(): Clock {
    return this.storage.clock;
  }

  openRecord(key: string, payload: EncodedPayload, identity: RequestIdentity): MemoryRecordHandle {
    return new MemoryRecordHandle(this, key, payload, identity);
  }

  *listUnknown(): Iterable<UnknownRecord> {
    const { lru, entries } = this.storage.deleteExpired();
    for (const [slot, entry] of entries.entries()) {
      if (entry?.kind !== "unfinished" || entry.scope !== this.scope) continue;
      if (lru.findUnknown(this.config, entry.key, false, this.clock.now()) === slot) {
        yield { key: entry.key, stableKey: this.config.computeStableKey(entry.key), effect: entry.effect };
      }
    }
  }
}

export class MemoryRecordHandle implements RecordHandle {
  result = EMPTY_RESULT;
  effect: Effect = "unrecorded";
  storedName = "";
  neededCapacity = 0;
  exceededMaxBytes: number | undefined;
  readonly #repository: MemoryRepository;
  readonly #table: Table;
  readonly #payload: EncodedPayload;
  #ownership: { slot: number; fence: number; entry: UnfinishedEntry } | undefined;

  constructor(
    repository: MemoryRepository,
    readonly key: string,
    payload: EncodedPayload,
    readonly identity: RequestIdentity,
  ) {
    this.#repository = repository;
    this.#table = repository.storage.table;
    this.#payload = payload;
  }

  performOperation(operation: Operation): Answer {
    const { clock, config, storage, reportError } = this.#repository;
    const now = clock.now();
    if (operation === "claim" || operation === "take_over") {
      const answer = this.#claimKey(operation === "take_over", now);
      // Last, because the listener may re-enter.
      if (answer !== "replay") storage.reportEvictions(reportError);
      return answer;
    }
    if (operation !== "take_unknown") return this.#updateRecord(operation, now) ? "accepted" : "stale";
    if (this.#table.lru.findUnknown(config, this.key, true, now) === undefined) return "stale";
    this.#saveTicket(true);
    return "fresh";
  }

  #claimKey(takeOver: boolean, now: number): Answer {
    const { lru, entries, names } = this.#table;
    const { config, storage } = this.#repository;
    const { handler, credentials } = this.identity;
    const payload = toTemporaryBytes(this.#payload);
    const answer = ANSWERS[lru.claimKey(config, this.key, payload, takeOver, now)] as Answer;
    storage.clearEvictedSlots();
    if (answer === "fresh") {
      const entry = this.#saveTicket(takeOver);
      return credentials ? this.#claimGuard(entry, credentials, now) : answer;
    }
    if (answer === "full") return this.#describeLimit(answer, now);
    const slot = lru.getSlot();
    if (answer === "replay") this.result = (entries[slot] as StoredResult | undefined) ?? EMPTY_RESULT;
    if (!handler || takeOver) return answer;
    this.storedName = names[slot] ?? "";
    return checkHandlerName(answer, this.storedName, handler);
  }

  #claimGuard(entry: UnfinishedEntry, credentials: Uint8Array, now: number): Answer {
    const { lru, entries } = this.#table;
    const { config, storage } = this.#repository;
    const payload = toTemporaryBytes(this.#payload);
    const answer = ANSWERS[lru.claimGuard(config, this.key, payload, credentials, now)] as Answer;
    storage.clearEvictedSlots();
    if (answer !== "fresh") return this.#describeLimit(answer, now);
    entry.guard = { slot: lru.getSlot(), fence: lru.getFence() };
    entries[entry.guard.slot] = undefined;
    return answer;
  }

  #describeLimit(answer: Answer, now: number): Answer {
    const { lru } = this.#table;
    const { maxBytes } = this.#repository.storage;
    this.neededCapacity = lru.getNeededCapacity(now);
    if (lru.getUsedBytes() >= maxBytes) this.exceededMaxBytes = maxBytes;
    return answer;
  }

  /** Reads the ticket that the LRU has just issued. */
  #saveTicket(isTakeOver: boolean): UnfinishedEntry {
    const { lru, entries, names } = this.#table;
    const slot = lru.getSlot();
    const entry: UnfinishedEntry = {
      kind: "unfinished",
      scope: this.#repository.scope,
      key: this.key,
      effect: "unrecorded",
      guard: undefined,
    };
    const previous = entries[slot];
    if (isTakeOver && previous?.kind === "unfinished") {
      entry.guard = previous.guard;
      if (previous.effect === "observed") entry.effect = previous.effect;
    }
    this.#ownership = { slot, fence: lru.getFence(), entry };
    entries[slot] = entry;
    if (this.identity.handler || names[slot]) names[slot] = this.identity.handler?.name;
    return entry;
  }

  #updateRecord(operation: Operation, now: number): boolean {
    if (!this.#ownership) return false;
    const { slot, fence, entry } = this.#ownership;
    const { lru, entries } = this.#table;
    // A repeated `complete` is accepted, but does not replace the first result.
    const isNewResult = operation === "complete" && entries[slot] === entry;
    if (!lru.updateRecord(this.#repository.config, slot, fence, OPERATIONS.indexOf(operation), now))
      return false;
    if (isNewResult) {
      entries[slot] = this.result;
      lru.setResultSize(slot, estimateSize(this.result));
    }
    if (operation === "abandon" && entry.effect !== "observed") entry.effect = this.effect;
    if (operation === "release") {
      entries[slot] = undefined;
      if (entry.guard) lru.releaseGuard(entry.guard.slot, entry.guard.fence);
    }
    return true;
  }
}
