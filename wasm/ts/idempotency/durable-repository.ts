import { ANSWERS, EFFECTS, OPERATIONS, RESULT_KINDS } from "../generated/idempotency.constants.js";
import { decodeUnknown, Owner, type ScopeConfig } from "../generated/idempotency.js";
import { systemClock } from "../runtime/clock.js";
import { generateToken, toBytes, toTemporaryBytes, toText } from "./bytes.js";
import type { Answer, Effect, Operation } from "./enums.js";
import { checkHandlerName } from "./handler-names.js";
import type { EncodedPayload } from "./input.js";
import type {
  Awaitable,
  RecordHandle,
  RecordRepository,
  RequestIdentity,
  UnknownRecord,
} from "./repository.js";
import { EMPTY_RESULT, type StoredResult } from "./result.js";
import type { DurableStore, Swapped } from "./store.js";

const readStoreTime = (store: DurableStore): Awaitable<number> => store.now?.() ?? Date.now();

export class DurableRepository implements RecordRepository {
  /** A test's virtual clock would expire timeouts during real I/O. */
  readonly clock = systemClock;
  readonly isDurable = true;
  readonly #store: DurableStore;

  constructor(
    store: DurableStore,
    readonly scope: string,
    readonly config: ScopeConfig,
    readonly storeTimeoutMs: number,
  ) {
    this.#store = store;
  }

  openRecord(key: string, payload: EncodedPayload, identity: RequestIdentity): RecordHandle {
    const { stableKey = this.config.computeStableKey(key), handler, credentials, legacyPayload } = identity;
    const name = handler?.name ?? "";
    const owner = new Owner(
      this.config,
      key,
      name,
      toTemporaryBytes(payload),
      generateToken(),
      credentials,
      legacyPayload,
    );
    return new DurableRecordHandle(this.#store, owner, key, stableKey, identity);
  }

  async *listUnknown(): AsyncIterable<UnknownRecord> {
    // Read first: a lease that is renewed during a long listing must not be compared with a later time.
    const now = await readStoreTime(this.#store);
    for await (const { key: stableKey, value } of this.#store.unfinished()) {
      const summary = decodeUnknown(this.config, value, now);
      if (!summary) continue;
      const record = { key: toText(summary.key), stableKey, effect: EFFECTS[summary.effect] as Effect };
      summary.free();
      yield record;
    }
  }
}

/** Sends the compare-and-swaps that the core's `Owner` requests. */
class DurableRecordHandle implements RecordHandle {
  result = EMPTY_RESULT;
  effect: Effect = "unrecorded";
  storedName = "";
  readonly #store: DurableStore;
  readonly #owner: Owner;
  readonly #stableKey: string;

  constructor(
    store: DurableStore,
    owner: Owner,
    readonly key: string,
    stableKey: string,
    readonly identity: RequestIdentity,
  ) {
    this.#store = store;
    this.#owner = owner;
    this.#stableKey = stableKey;
  }

  async performOperation(operation: Operation): Promise<Answer> {
    const { result } = this;
    if (result.kind !== "empty")
      this.#owner.setResult(RESULT_KINDS.indexOf(result.kind), toBytes(result.body));
    let now = readStoreTime(this.#store);
    if (typeof now !== "number") now = await now;
    let progress = this.#owner.startOperation(
      OPERATIONS.indexOf(operation),
      EFFECTS.indexOf(this.effect),
      now,
    );
    while (progress.answer === undefined) {
      const { guardKey: key = this.#stableKey, expected, value, expiresAt } = progress;
      let reply: Swapped;
      try {
        reply = await this.#store.swap({ key, expected, value, expiresAt });
        if (!reply.swapped) now = await readStoreTime(this.#store);
      } catch (error) {
        progress.free();
        throw error;
      }
      progress = this.#owner.handleReply(
        progress,
        reply.swapped,
        reply.swapped ? undefined : reply.found,
        now,
      );
    }
    const answer = ANSWERS[progress.answer] as Answer;
    if (answer === "replay") {
      const [kind, body] = [RESULT_KINDS[progress.kind], progress.body];
      this.result = { kind, body: kind === "bytes" ? body : toText(body) } as StoredResult;
    }
    const { handler } = this.identity;
    if (handler) this.storedName = toText(progress.functionName);
    progress.free();
    return operation === "claim" ? checkHandlerName(answer, this.storedName, handler) : answer;
  }

  free(): void {
    this.#owner.free();
  }
}
