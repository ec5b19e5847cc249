// Connects an engine to its members: one for the policy or origin, and one for each limit key.

import { apply_shared_state, get_config_bytes } from "../generated/core.js";
import {
  DEFAULT_STORE_TIMEOUT_MS,
  GATE_CHECK,
  GATE_SELECT_KEY,
  MAX_SKIPPED_KEYS,
  VERDICT_OVERLOADED,
} from "../generated/fleet.constants.js";
import { initSync, NativeMember } from "../generated/fleet.js";
import { source } from "../generated/fleet.source.js";
import type { DurableStore } from "../idempotency/store.js";
import { createFinalizer, getRegisters, readReturnBytes, reserveStack, toWord } from "../native/core.js";
import { type GateHandler, setGateHandler } from "../native/gate.js";
import { createLoader } from "../native/loader.js";
import type { Engine } from "../policy/engine.js";
import type { Exchanges, Fleet, JoinFleet } from "../policy/sharing.js";
import type { Clock } from "../runtime/clock.js";
import { Member, type MemberContext } from "./member.js";
import { NoticeLog } from "./notice-log.js";

const loadFleet = createLoader(initSync, source);

/** Keyed by the id of the native policy, which is reused after its engine is collected. */
const statesById = new Map<number, { deref(): SharedState | undefined }>();
const finalizer = /* @__PURE__ */ createFinalizer<number>((id) => {
  if (!statesById.get(id)?.deref()) statesById.delete(id);
});

const handleGateCall: GateHandler = (id, method, now, ...words) => {
  try {
    statesById
      .get(id)
      ?.deref()
      ?.callGate(id, method, now, ...words);
  } catch {
    // A stack overflow must not unwind through the core module. Its zeroed reply lets the call continue.
  }
};

class CallExchanges implements Exchanges {
  constructor(
    readonly members: Member[],
    readonly context: MemberContext,
  ) {}

  watch(onEnd: () => void): () => void {
    const stopWatching = (): void => {
      for (const { watchers } of this.members) watchers.delete(handleEnd);
    };
    const handleEnd = (): void => {
      stopWatching();
      onEnd();
    };
    for (const { watchers } of this.members) watchers.add(handleEnd);
    return stopWatching;
  }

  flush(): Promise<void> | undefined {
    const { clock } = this.context;
    const waits = this.members.flatMap((member) => {
      const ms = member.getFlushWait(clock.now());
      return ms > 0 ? waitForExchange(member, clock, ms) : [];
    });
    return waits.length > 0 ? Promise.all(waits).then(() => {}) : undefined;
  }
}

function waitForExchange(member: Member, clock: Clock, ms: number): Promise<void> {
  return new Promise((resolve) => {
    const stopWaiting = (): void => {
      cancelTimer();
      member.watchers.delete(stopWaiting);
      resolve();
    };
    const cancelTimer = clock.timer(ms, () => {
      // The core marks the store as slow, so that the next call does not wait too.
      member.getFlushWait(clock.now());
      stopWaiting();
    });
    member.watchers.add(stopWaiting);
  });
}

class SharedState implements Fleet, MemberContext {
  readonly #engine: Engine;
  readonly #timeoutMs: number;
  readonly #noticeLog = new NoticeLog();
  /** The name at first use. A new document does not move the policy to another record. */
  #name: string | undefined;
  #configBytes: Uint8Array = new Uint8Array();
  /** Set by `reset`, which the engine calls before its first use. */
  #own!: CallExchanges;
  /** Keyed by the digest of the limit key, and ordered from least to most recently used. */
  readonly #keyMembers = new Map<bigint, Member>();
  /** The member of the current input's key, or `null` if the table has no space for it. */
  #selected: Member | null | undefined;
  /** The member of the latest input's key. */
  #latest: Member | undefined;

  constructor(
    engine: Engine,
    readonly store: DurableStore,
    timeoutMs: number,
  ) {
    this.#engine = engine;
    this.#timeoutMs = timeoutMs;
  }

  get clock(): Clock {
    return this.#engine.clock;
  }

  get label(): string {
    const { origin } = this.#engine;
    return `policy "${this.#name}"${origin ? ` for ${origin}` : ""}`;
  }

  get noticeLog(): NoticeLog {
    return (this.#root ?? this).#noticeLog;
  }

  get #member(): Member {
    return this.#own.members[0] as Member;
  }

  get #root(): SharedState | undefined {
    return this.#engine.root?.fleet as SharedState | undefined;
  }

  reset(): void {
    loadFleet();
    const root = this.#root;
    for (const member of this.#listMembers()) member.free();
    this.#keyMembers.clear();
    this.#name ??= root ? root.#name : this.#engine.name;
    this.#configBytes = readReturnBytes(get_config_bytes(this.#engine.id));
    this.#latest = undefined;
    this.#own = new CallExchanges([this.#createMember(undefined)], this);
  }

  reconfigure(): void {
    this.#configBytes = readReturnBytes(get_config_bytes(this.#engine.id));
    for (const { native } of this.#listMembers()) native.reconfigure(this.#configBytes);
  }

  handleCommand(open: boolean): void {
    const now = this.clock.now();
    this.#member.native.handleCommand(open, now);
    this.#member.pollExchange(now);
    this.handleExchangeEnd();
  }

  isActive(now: number): boolean {
    return this.#listMembers().some(({ native }) => native.isActive(now));
  }

  pollExchanges(now: number): Exchanges {
    const [keyMember, root] = [this.#latest, this.#root];
    this.#latest = undefined;
    this.#member.pollExchange(now);
    keyMember?.pollExchange(now);
    // A policy that only fetches has no call of its own to resend a command that failed.
    if (root && root.#member.native.getPendingCommand() !== undefined) root.#member.pollExchange(now);
    return keyMember ? new CallExchanges([this.#member, keyMember], this) : this.#own;
  }

  handleExchangeEnd(): void {
    const engine = this.#engine;
    reserveStack();
    const now = engine.readClock();
    // Once the command is stored, a new origin learns it from the store, where any process may have reversed it.
    engine.heldOpen = this.#member.native.getPendingCommand() === true;
    apply_shared_state(engine.id, now);
    engine.dispatchEvents();
  }

  readonly callGate: GateHandler = (_id, method, now, ...words) => {
    const selected = this.#selected;
    if (method === GATE_SELECT_KEY) {
      this.#selected = undefined;
      if (words[0] || words[1])
        this.#selectKey((BigInt(words[0] >>> 0) << 32n) | BigInt(words[1] >>> 0), now);
    } else if (selected === null && method === GATE_CHECK) getRegisters()[0] = VERDICT_OVERLOADED;
    else {
      const { native } = this.#member;
      if (selected) native.callKeyedGate(selected.native, method, now, ...words);
      else native.callGate(method, now, ...words);
      for (let index = 0; index < 4; index++) getRegisters()[index] = native.getReplyWord(index);
    }
  };

  #selectKey(key: bigint, now: number): void {
    const members = this.#keyMembers;
    this.#latest = undefined;
    const member = members.get(key) ?? (this.#makeSpaceForKey(now) ? this.#createMember(key) : undefined);
    members.delete(key);
    if (member) members.set(key, member);
    [this.#selected, this.#latest] = [member ?? null, member];
  }

  /** Evicts the least recently used member that is inactive, if the table is full. Returns whether there is space. */
  #makeSpaceForKey(now: number): boolean {
    const members = this.#keyMembers;
    if (members.size < this.#member.native.getMaxLimitKeys()) return true;
    let skippedCount = 0;
    for (const [key, member] of members) {
      members.delete(key);
      if (!member.native.isActive(now)) {
        member.free();
        return true;
      }
      members.set(key, member);
      if (++skippedCount === MAX_SKIPPED_KEYS) break;
    }
    return false;
  }

  #listMembers(): Member[] {
    return this.#own ? [this.#member, ...this.#keyMembers.values()] : [];
  }

  #createMember(key: bigint | undefined): Member {
    const { origin } = this.#engine;
    // It makes each write unique, so it never comes from the policy's seed, which processes may share.
    const seed = BigInt(Math.floor(Math.random() * 2 ** 53));
    const name = this.#name as string;
    return new Member(new NativeMember(this.#configBytes, name, origin, key, this.#timeoutMs, seed), this);
  }
}

/** The property by which a store gives a policy this module. */
export const createSharedState: JoinFleet<Engine> = (engine, store, timeoutMs = DEFAULT_STORE_TIMEOUT_MS) => {
  const state = new SharedState(engine, store as unknown as DurableStore, toWord(timeoutMs));
  setGateHandler(handleGateCall);
  statesById.set(engine.id, globalThis.WeakRef ? new WeakRef(state) : { deref: () => state });
  finalizer?.register(state, engine.id);
  return state;
};
