import { get_max_origins, has_active_limits } from "../generated/core.js";
import { reserveStack } from "../native/core.js";
import type { Engine } from "./engine.js";
import { addCounts } from "./stats.js";

/** Bounds the cost of adding an origin while most origins have active limits. */
const MAX_SKIPPED_ORIGINS = 16;

/** An LRU cache of the policies that hold the state of each fetched origin. It keeps those with active limits. */
export class Origins<OriginPolicy extends { engine: Engine }> {
  /** Ordered from least to most recently used. */
  readonly #policies = new Map<string, OriginPolicy>();
  #mostRecent: OriginPolicy | undefined;

  constructor(
    readonly parent: Engine,
    readonly createPolicy: () => OriginPolicy,
  ) {}

  /** The engines of the parent and of each origin, after any pending reset. */
  get engines(): Engine[] {
    const engines = [this.parent, ...Array.from(this.#policies.values(), ({ engine }) => engine)];
    for (const engine of engines) engine.readClock();
    return engines;
  }

  findPolicy(origin: string): OriginPolicy | undefined {
    const policy = this.#policies.get(origin);
    if (policy && policy !== this.#mostRecent) this.#markUsed(origin, policy);
    return policy;
  }

  getOrCreatePolicy(origin: string): OriginPolicy {
    return this.findPolicy(origin) ?? this.#addOrigin(origin);
  }

  #markUsed(origin: string, policy: OriginPolicy): void {
    this.#policies.delete(origin);
    this.#policies.set(origin, policy);
    this.#mostRecent = policy;
  }

  #addOrigin(origin: string): OriginPolicy {
    reserveStack();
    const { parent } = this;
    const policies = this.#policies;
    const policy = this.createPolicy();
    Object.assign(policy.engine, { origin, root: parent, listeners: parent.listeners });
    parent.readClock();
    if (parent.heldOpen) policy.engine.setHeldOpen(true);
    this.#markUsed(origin, policy);
    let skippedCount = 0;
    for (const [oldestOrigin, oldest] of policies) {
      if (policies.size <= get_max_origins(parent.id) || oldest === policy) break;
      const { engine } = oldest;
      const now = engine.readClock();
      if (has_active_limits(engine.id, now) || engine.fleet?.isActive(now)) {
        this.#markUsed(oldestOrigin, oldest);
        if (++skippedCount === MAX_SKIPPED_ORIGINS) break;
      } else {
        policies.delete(oldestOrigin);
        addCounts(parent.evictedCounts, engine);
      }
    }
    return policy;
  }
}
