import { is_healthy } from "../generated/core.js";
import type { State } from "../native/enums.js";
import type { Engine } from "../policy/engine.js";
import { Policy } from "./policy.js";

/** The health of one policy's dependency. */
export interface PolicyHealth {
  /** The policy's name. */
  name: string;
  /** Whether the dependency is healthy. */
  healthy: boolean;
  /** The breaker's state. With several origins, the most severe. */
  state: State;
  /** The origins of `fetch` that are unhealthy, sorted. */
  unhealthyOrigins: string[];
}

/** The result of `getHealth`, which can be serialized as JSON. */
export interface Health {
  /** Whether every policy is healthy. */
  healthy: boolean;
  /** The health of each policy. */
  policies: PolicyHealth[];
}

const isHealthy = (engine: Engine): boolean => is_healthy(engine.id, engine.readClock());

export function getPolicyHealth(policy: Policy<unknown>): PolicyHealth {
  const origins = policy.origins.engines.slice(1);
  const unhealthyOrigins = origins.filter((engine) => !isHealthy(engine)).map(({ origin }) => `${origin}`);
  // One failing origin, such as a customer's webhook, must not take the whole service out of rotation.
  const hasHealthyOrigin = origins.length === 0 || unhealthyOrigins.length < origins.length;
  return {
    name: policy.name,
    healthy: hasHealthyOrigin && isHealthy(policy.engine),
    state: policy.state,
    unhealthyOrigins: unhealthyOrigins.sort(),
  };
}

/** Returns `policies` without duplicates. */
export function validatePolicies(policies: readonly Policy<unknown>[]): Policy<unknown>[] {
  if (!Array.isArray(policies) || policies.length === 0)
    throw new TypeError("policies: expected at least one Policy");
  const index = policies.findIndex((policy) => !(policy instanceof Policy));
  if (index >= 0) throw new TypeError(`policies[${index}]: expected a Policy, not ${typeof policies[index]}`);
  return [...new Set(policies)];
}

/**
 * Reports whether the dependencies of some policies are healthy, for a readiness endpoint.
 *
 * A policy is unhealthy from the opening of its breaker until it closes, or until it has been idle for 10 seconds after
 * its open period. A policy that fetches is unhealthy if all its origins are.
 * @param policies The policies to check.
 * @returns Whether every policy is healthy, and each one's state.
 * @throws TypeError if `policies` is empty or contains another value.
 */
export function getHealth(...policies: Policy<unknown>[]): Health {
  const entries = validatePolicies(policies).map(getPolicyHealth);
  return { healthy: entries.every(({ healthy }) => healthy), policies: entries };
}
