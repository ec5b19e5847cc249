import { EVENT_BREAKER, EVENT_NONE } from "../generated/core.constants.js";
import {
  free_policy,
  get_cost_limit,
  get_policy_name,
  get_queued_count,
  has_concurrency_limit,
  new_policy,
  reset_policy_state,
  seed_policy,
  set_policy_held_open,
  take_event,
} from "../generated/core.js";
import {
  createFinalizer,
  fromWord,
  getRegisters,
  loadCore,
  readReturnText,
  reserveStack,
} from "../native/core.js";
import { STATES, type State } from "../native/enums.js";
import type { Clock } from "../runtime/clock.js";
import { globalState } from "../runtime/global-state.js";
import { resolveSeed, type Seed, validateSeed } from "../runtime/random.js";
import { configurePolicy, type PolicyDocument } from "./document.js";
import { addEndpoints, type Endpoints } from "./endpoints.js";
import { globalListeners, type Listener, notifyListeners, type PolicyEvent } from "./events.js";
import { type Fleet, joinFleet, type SharingOptions } from "./sharing.js";

export interface EngineOptions<Address = string> extends SharingOptions {
  /** Makes jitter deterministic. Omit it in production, so that processes do not retry simultaneously. */
  seed?: Seed | undefined;
  /** Replaces the system clock and timers. */
  clock?: Clock | undefined;
  /** The destinations of attempts. */
  endpoints?: Endpoints<Address> | undefined;
}

const finalizer = createFinalizer(free_policy);

/** A native policy, and its JavaScript state. */
export class Engine {
  readonly id: number;
  readonly addresses: readonly unknown[] = [];
  name = "";
  origin: string | undefined;
  /** For an origin, the engine of its policy. */
  root: Engine | undefined;
  /** Set if the policy has a store. */
  readonly fleet: Fleet | undefined;
  /** Caches whether `origin` is in `http.propagate_to`. */
  propagates: boolean | undefined;
  /** The endpoints whose responses show that they read the timeout header. `undefined` stands for `origin`. */
  readonly timeoutAwareEndpoints = new Set<unknown>();
  hasConcurrencyLimit = false;
  /** `rate.cost_limit`, or `Infinity`. */
  costLimit = Infinity;
  listeners = new Set<Listener>();
  clock: Clock = globalState.clock;
  /** Whether the random number generator has been seeded or restored. */
  seeded = false;
  heldOpen = false;
  /** The summed counters of evicted origins. */
  evictedCounts: number[] = [];
  /** The wake callback of each queued call, keyed by permit, in queue order. */
  readonly waiters = new Map<number, () => void>();
  readonly #ownClock: Clock | undefined;
  readonly #seed: bigint | undefined;
  #epoch = -1;

  /** With a `parent`, `document` overrides its settings. */
  constructor(document: PolicyDocument, options: EngineOptions<unknown>, parent?: Engine) {
    loadCore();
    this.id = new_policy(parent?.id ?? -1);
    finalizer?.register(this, this.id);
    this.#ownClock = options.clock;
    this.#seed = validateSeed(options.seed);
    this.applyDocument(document, 0, !!parent);
    if (options.endpoints) this.addresses = addEndpoints(this.id, options.endpoints);
    this.fleet = joinFleet(this, options);
    // Unrelated policies with the default name would otherwise share one breaker.
    if (this.fleet && !parent && this.name === "default")
      throw new TypeError("a policy with a store must have a name, which identifies its shared state");
  }

  applyDocument(document: PolicyDocument, now: number, amend = false): void {
    reserveStack();
    configurePolicy(this.id, document, amend, now);
    this.name = readReturnText(get_policy_name(this.id));
    this.propagates = undefined;
    this.hasConcurrencyLimit = has_concurrency_limit(this.id);
    this.costLimit = fromWord(get_cost_limit(this.id));
    this.fleet?.reconfigure();
  }

  /** Returns the time. Call it before using the native policy, which it resets if the global state has changed. */
  readClock(): number {
    if (this.#epoch !== globalState.epoch) {
      reset_policy_state(this.id, !!this.fleet);
      this.#epoch = globalState.epoch;
      this.clock = this.#ownClock ?? globalState.clock;
      this.seeded = this.heldOpen = false;
      this.evictedCounts = [];
      this.timeoutAwareEndpoints.clear();
      this.fleet?.reset();
    }
    return this.clock.now();
  }

  ensureSeeded(): void {
    if (!this.seeded) seed_policy(this.id, resolveSeed(this.#seed));
    this.seeded = true;
  }

  /** Holds the breaker open if `open` is true, and otherwise resets it. */
  setHeldOpen(open: boolean): void {
    reserveStack();
    this.readClock();
    this.heldOpen = open;
    if (this.fleet) this.fleet.handleCommand(open);
    else set_policy_held_open(this.id, open);
    this.dispatchEvents();
  }

  get hasListeners(): boolean {
    return this.listeners.size + globalListeners.size > 0;
  }

  emitEvent(event: PolicyEvent): void {
    notifyListeners(this.listeners, event);
    notifyListeners(globalListeners, event);
  }

  /** Emits the core's pending breaker events, and wakes the calls that have acquired a permit. */
  dispatchEvents(): void {
    for (let kind = take_event(this.id); kind !== EVENT_NONE; kind = take_event(this.id)) {
      const { 0: first, 1: second } = getRegisters();
      if (kind === EVENT_BREAKER) {
        const [from, to] = [STATES[first], STATES[second]] as [State, State];
        this.emitEvent({ type: "breaker", from, to, policy: this.name, origin: this.origin });
      } else this.#dequeueWaiter(first)?.();
    }
  }

  /** The core removes expired calls from the head of its queue without an event, so compare the lengths. */
  removeExpiredWaiters(): void {
    const queuedCount = get_queued_count(this.id);
    if (this.waiters.size <= queuedCount) return;
    for (const permit of this.waiters.keys())
      if (this.waiters.size > queuedCount) this.#dequeueWaiter(permit);
  }

  #dequeueWaiter(permit: number): (() => void) | undefined {
    const waiter = this.waiters.get(permit);
    this.waiters.delete(permit);
    return waiter;
  }
}
