import { createSharedState } from "../fleet/shared-state.js";
import type { DurableStore } from "../idempotency/store.js";
import { JOIN_FLEET, type PolicyStore } from "../policy/sharing.js";
import { checkFunction } from "../runtime/validation.js";

export type { PolicyStore };

/**
 * Lets policies share their state through a store of your own. The stores of this package need no wrapping.
 * @param store Its `swap`, and its `now` if it has one, are used.
 * @returns A value for the `store` option of `Policy`.
 * @throws TypeError if `store` has no `swap` method.
 */
export function toPolicyStore(store: Pick<DurableStore, "swap" | "now">): PolicyStore {
  checkFunction("store.swap", store?.swap);
  const wrapper = {
    swap: store.swap.bind(store),
    now: store.now?.bind(store),
    [JOIN_FLEET]: createSharedState,
  };
  return wrapper;
}
