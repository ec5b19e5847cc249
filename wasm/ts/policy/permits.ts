// Concurrency permits that outlive their call, or that a nested call shares.

import type { AsyncLocalStorage } from "node:async_hooks";
import { is_near_concurrency_limit, release_permit } from "../generated/core.js";
import { createFinalizer } from "../native/core.js";
import { createAsyncStorage } from "../runtime/async-storage.js";
import { globalState } from "../runtime/global-state.js";
import { getScope, listScopes, type Scope } from "../runtime/scope.js";
import type { Engine } from "./engine.js";

/** The attempts that hold a permit in the current async context. It is `null` if the host has no such storage. */
let storage: AsyncLocalStorage<Scope[]> | null | undefined;

const listContextScopes = (): Scope[] => storage?.getStore() ?? [];

/** Calls `operation` so that its nested calls find the attempt's scope even if they are not passed its signal. */
export function runWithPermit(engine: Engine, attempt: { scope: Scope }, operation: () => unknown): unknown {
  // The storage slows every promise down in Node 22 and earlier. Far from the limit, no deadlock is possible.
  if (storage === undefined && is_near_concurrency_limit(engine.id)) storage = createAsyncStorage();
  if (!storage) return operation();
  return storage.run(
    [...listContextScopes().filter(({ permitOwner }) => permitOwner), attempt.scope],
    operation,
  );
}

/** Whether an enclosing attempt holds a permit of `engine`. */
export const isReentrant = (engine: Engine, signal: AbortSignal | null | undefined): boolean =>
  !!(signal || storage) &&
  [...listScopes(getScope(signal)), ...listContextScopes()].some(({ permitOwner }) => permitOwner === engine);

/** Calls the registered function when its target is garbage-collected. */
export const permitFinalizer = createFinalizer<() => void>((release) => release());

/** Returns a function that releases `permit`. Only its first call has an effect. */
export function createPermitRelease(engine: Engine, permit: number, key: bigint): () => void {
  const { epoch } = globalState;
  let isHeld = true;
  return () => {
    // A new epoch has reset the policy, which may have given the same number to another call.
    if (!isHeld || epoch !== globalState.epoch) return;
    release_permit(engine.id, permit, key);
    isHeld = false;
    engine.dispatchEvents();
  };
}
