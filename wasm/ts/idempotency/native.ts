import { initSync } from "../generated/idempotency.js";
import { source } from "../generated/idempotency.source.js";
import { createLoader } from "../native/loader.js";

/** Instantiates the module on first use. Call it before any function of `generated/idempotency.js`. */
export const load = createLoader(initSync, source);

/** Runs `action`, and rethrows an error from the core as an instance of `Class`. */
export function mapNativeError<T>(Class: new (message: string) => Error, action: () => T): T {
  load();
  try {
    return action();
  } catch (error) {
    // A stack overflow is not an error from the core.
    if (error instanceof RangeError) throw error;
    throw new Class((error as Error).message);
  }
}
