// What a policy needs from a store. The store brings the implementation, so a bundle with no store omits it.

import { type Duration, parseDurationMs } from "../runtime/duration.js";
import { describeType } from "../runtime/validation.js";

/** It is not a global symbol: a store from another copy of the package would use another WebAssembly instance. */
export const JOIN_FLEET = /* @__PURE__ */ Symbol("yanagi.joinFleet");

/** A `RedisStore`, `PostgresStore` or `DurableObjectStore`, or the result of `toPolicyStore`. */
export interface PolicyStore {
  readonly [JOIN_FLEET]: unknown;
}

export interface SharingOptions {
  /** Shares the breaker, the rate limits and the pause with every policy of the same name in this store. */
  store?: PolicyStore | undefined;
  /** The longest that a call waits for `store`. `"50ms"` by default. */
  storeTimeout?: Duration | undefined;
}

/** The shared state of one engine. */
export interface Fleet {
  /** Discards all state. The next use starts as a new process would. */
  reset(): void;
  reconfigure(): void;
  /** Holds the shared breaker open, or resets it. */
  handleCommand(open: boolean): void;
  /** Whether replacing it could exceed a limit or lose a report. */
  isActive(now: number): boolean;
  /** Starts the exchanges that the latest input made due. Call it before any other input to the engine. */
  pollExchanges(now: number): Exchanges;
}

/** The exchanges with the store that one call depends on. */
export interface Exchanges {
  /** Calls `onEnd` once, when one of them ends. Returns a function that cancels that. */
  watch(onEnd: () => void): () => void;
  /** If an ended call has news for the fleet, returns a promise that resolves once it is sent or too late. */
  flush(): Promise<void> | undefined;
}

export type JoinFleet<Engine> = (engine: Engine, store: PolicyStore, timeoutMs: number | undefined) => Fleet;

/** Returns the fleet of `engine`, or `undefined` if the options have no store. */
export function joinFleet<Engine>(
  engine: Engine,
  { store, storeTimeout }: SharingOptions,
): Fleet | undefined {
  if (store === undefined) return undefined;
  const join = store?.[JOIN_FLEET] as JoinFleet<Engine> | undefined;
  if (!join)
    throw new TypeError(
      `store must be a durable store of yanagi, or one wrapped by toPolicyStore from "yanagi/fleet", got ${describeType(store)}`,
    );
  return join(
    engine,
    store,
    storeTimeout === undefined ? undefined : parseDurationMs("storeTimeout", storeTimeout),
  );
}
