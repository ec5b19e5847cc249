import type { AsyncLocalStorage } from "node:async_hooks";

/**
 * Returns a new `AsyncLocalStorage`, or `null` if the host has none. It is not imported, so that the package also
 * loads in a browser.
 */
export function createAsyncStorage<Store>(): AsyncLocalStorage<Store> | null {
  // Vercel's edge runtime has it as a global, and Next.js makes `getBuiltinModule` throw there.
  const Storage =
    (globalThis as { AsyncLocalStorage?: typeof AsyncLocalStorage }).AsyncLocalStorage ??
    globalThis.process?.getBuiltinModule?.("node:async_hooks")?.AsyncLocalStorage;
  return Storage ? new Storage() : null;
}
