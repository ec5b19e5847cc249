// The I/O loop around the core's member, which is one process's side of the protocol for one record.

import type { NativeMember } from "../generated/fleet.js";
import { areBytesEqual, EMPTY_BYTES } from "../idempotency/bytes.js";
import type { DurableStore, Swap } from "../idempotency/store.js";
import { type Clock, systemClock } from "../runtime/clock.js";
import type { NoticeLog } from "./notice-log.js";
import { keepRequestAlive } from "./workers.js";

/** A store may report a conflict without the value that caused it. The swap is then repeated. */
const MAX_SWAP_ATTEMPTS = 16;

/** What the members of one engine have in common. */
export interface MemberContext {
  readonly store: DurableStore;
  readonly clock: Clock;
  /** Names the policy and its origin in a log message. */
  readonly label: string;
  readonly noticeLog: NoticeLog;
  /** Applies what an exchange has learned. */
  handleExchangeEnd(): void;
}

const encodeHex = (bytes: Uint8Array): string =>
  Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

/** Returns the value that the store held before the swap. */
async function sendSwap(store: DurableStore, swap: Swap): Promise<Uint8Array | undefined> {
  for (let count = 0; count < MAX_SWAP_ATTEMPTS; count++) {
    const reply = await store.swap(swap);
    if (reply.swapped) return swap.expected;
    if (!areBytesEqual(reply.found ?? EMPTY_BYTES, swap.expected ?? EMPTY_BYTES)) return reply.found;
  }
  throw new Error(`compare-and-swap failed ${MAX_SWAP_ATTEMPTS} consecutive times for record ${swap.key}`);
}

export class Member {
  /** Each is called once, when an exchange ends. */
  readonly watchers = new Set<() => void>();
  readonly #context: MemberContext;
  #isFreed = false;

  constructor(
    readonly native: NativeMember,
    context: MemberContext,
  ) {
    this.#context = context;
  }

  /** Starts an exchange if one is due. It never throws or rejects. */
  pollExchange(now: number): void {
    const id = this.native.pollExchange(now);
    if (id !== undefined) keepRequestAlive(this.#runExchange(id));
    this.#logNotice(now);
  }

  getFlushWait(now: number): number {
    if (this.#isFreed) return 0;
    const ms = this.native.getFlushWait(now);
    this.#logNotice(now);
    return ms;
  }

  /** Releases its memory, whose size the garbage collector does not see. A late reply is ignored. */
  free(): void {
    this.#isFreed = true;
    this.native.free();
  }

  async #runExchange(id: number): Promise<void> {
    const { clock } = this.#context;
    const errors: unknown[] = [];
    for (;;) {
      try {
        await this.#sendRequests(id);
        break;
      } catch (error) {
        if (!this.#isFreed && this.native.handleError(id, clock.now())) continue;
        errors.push(error);
        break;
      }
    }
    if (this.#isFreed) return;
    this.#logNotice(clock.now(), ...errors);
    this.#context.handleExchangeEnd();
    for (const watcher of [...this.watchers]) watcher();
  }

  async #sendRequests(id: number): Promise<void> {
    const { store, clock } = this.#context;
    // The calls that start in the same turn then share the first request.
    await undefined;
    while (!this.#isFreed) {
      const storeNow = Math.floor((await store.now?.()) ?? Date.now());
      if (this.#isFreed) return;
      const now = clock.now();
      // Members on one custom clock must agree on its time, but the store expires records by its own.
      const request = this.native.pollRequest(id, now, clock === systemClock ? storeNow : now);
      if (!request) return;
      const { key, expected, value, lifetimeMs } = request;
      request.free();
      const expiresAt = lifetimeMs === undefined ? undefined : storeNow + lifetimeMs;
      const previous = await sendSwap(store, { key: encodeHex(key), expected, value, expiresAt });
      if (!this.#isFreed) this.native.handleReply(id, previous, clock.now());
    }
  }

  #logNotice(now: number, ...errors: unknown[]): void {
    const message = this.native.pollNotice(now);
    if (!message) return;
    const { label, noticeLog } = this.#context;
    noticeLog.write(this.native.hasFault(), now, `yanagi: ${label}: ${message}`, ...errors);
  }
}
