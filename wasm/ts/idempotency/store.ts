/** One compare-and-swap of a `DurableStore`. */
export interface Swap {
  /** 64 hex digits. */
  readonly key: string;
  /** The current value that the swap requires. `undefined` means that the key must not exist. */
  readonly expected: Uint8Array | undefined;
  /** The new value. `undefined` deletes the key. */
  readonly value: Uint8Array | undefined;
  /** When `value` may be deleted, in Unix milliseconds. `undefined` means never. */
  readonly expiresAt: number | undefined;
}

/** The result of a swap. */
export type Swapped =
  | { readonly swapped: true }
  | {
      readonly swapped: false;
      /** The current value, or `undefined` if the key does not exist. */
      readonly found: Uint8Array | undefined;
    };

/** A store shared between processes. It provides compare-and-swap on opaque bytes. */
export interface DurableStore {
  /**
   * Atomically replaces a value if it is the expected one.
   * @param swap The key, the expected value, and the new value with its expiry.
   * @returns Whether the value was replaced and, if not, the current value as `found`.
   */
  swap(swap: Swap): Promise<Swapped>;
  /** Yields every value that has no expiry. */
  unfinished(): AsyncIterable<{ key: string; value: Uint8Array }>;
  /** Returns the store's time in Unix milliseconds, for leases and expiry. By default, the system clock's. */
  now?(): number | Promise<number>;
}

/** A store that can commit a record together with its handler's own writes. */
export interface TransactionalStore<Client> extends DurableStore {
  /**
   * Runs `work` in a transaction, which commits if it resolves and rolls back if it rejects.
   * @param work Receives the transaction's client, and a store that operates inside the transaction.
   * @returns The result of `work`.
   */
  transaction<T>(work: (client: Client, store: DurableStore) => Promise<T>): Promise<T>;
}
