import { attachEnding, type Ending } from "../runtime/ending.js";
import { YanagiError } from "../runtime/errors.js";

/** Base class of the errors thrown instead of running the handler. */
export class IdempotencyError extends YanagiError {
  override name = "IdempotencyError";
  /** The scope of the `Idempotency`. */
  readonly scope: string;
  /** The call's key. The message omits it, because it may be a secret. */
  readonly key: string;

  constructor(scope: string, key: string, message: string, options?: ErrorOptions) {
    // The message omits the key, which may be a secret.
    super(`${scope}: ${message}`, options);
    this.scope = scope;
    this.key = key;
  }
}

/** Another call is running the handler for this key. Retry later. */
export class InFlight extends IdempotencyError {
  override name = "InFlight";

  constructor(scope: string, key: string) {
    super(scope, key, "another call with this key is still running");
  }
}

/** The key was first used with a different payload. */
export class PayloadMismatch extends IdempotencyError {
  override name = "PayloadMismatch";

  constructor(scope: string, key: string, message = "this key was already used with a different payload") {
    super(scope, key, message);
  }
}

/** The key was first used with another named handler of the same `Idempotency`. */
export class FunctionMismatch extends PayloadMismatch {
  override name = "FunctionMismatch";

  constructor(scope: string, key: string, storedName: string, ownName: string) {
    const advice = "use one Idempotency, with its own scope, for each operation";
    super(scope, key, `this key was already used by ${storedName}, so ${ownName} did not run; ${advice}`);
  }
}

export const UNKNOWN_ENDING: Ending = {
  reason: "outcome_unknown",
  attempts: 0,
  retryAfterMs: undefined,
  spent: false,
  unknown: true,
};

/** An earlier call failed or was interrupted, and may have taken effect. */
export class OutcomeUnknown extends IdempotencyError {
  override name = "OutcomeUnknown";

  constructor(scope: string, key: string) {
    super(scope, key, "an earlier call with this key did not complete and may have taken effect");
    attachEnding(this, UNKNOWN_ENDING);
  }
}

/** The store has no evictable record, so the handler did not run. */
export class StoreFull extends IdempotencyError {
  override name = "StoreFull";
  /** An estimate of the `capacity` that the current traffic needs. */
  readonly neededCapacity: number;

  /** `maxBytes` is set if the results have reached that limit. */
  constructor(scope: string, key: string, neededCapacity: number, maxBytes?: number) {
    const cause =
      maxBytes === undefined
        ? `the current request rate needs a capacity of about ${neededCapacity}`
        : `its results have reached maxBytes (${maxBytes})`;
    super(scope, key, `the store is full; ${cause}`);
    this.neededCapacity = neededCapacity;
  }
}

/** A store operation failed or timed out. `cause` is the underlying error. */
export class StoreUnavailable extends IdempotencyError {
  override name = "StoreUnavailable";

  constructor(scope: string, key: string, cause: unknown) {
    super(scope, key, `the store is unavailable: ${describeError(cause)}`, { cause });
  }
}

/** The handler finished in an earlier call, but its result could not be stored. */
export class ResultLost extends IdempotencyError {
  override name = "ResultLost";

  constructor(scope: string, key: string, reason: string) {
    super(scope, key, `the operation finished, but its result was not stored: ${reason}`);
  }
}

/** This call's lease expired, and another call took over its record. */
export class LeaseLost extends IdempotencyError {
  override name = "LeaseLost";

  constructor(scope: string, key: string) {
    super(scope, key, "the lease expired and this call no longer owns the record");
  }
}

/** Messages of a batch failed, and the event source does not read a partial batch response. */
export class BatchFailed extends IdempotencyError {
  override name = "BatchFailed";
  /** The `itemIdentifier` of each message that failed or did not run. */
  readonly itemIdentifiers: string[];

  constructor(scope: string, itemIdentifiers: string[], cause: unknown) {
    const advice = "enable ReportBatchItemFailures and set reportBatchItemFailures to redeliver only those";
    super(scope, "", `${itemIdentifiers.length} messages of the batch failed; ${advice}`, { cause });
    this.itemIdentifiers = itemIdentifiers;
  }
}

export const describeError = (error: unknown): string =>
  error instanceof Error ? error.message || error.name : String(error);

export const logWarning = (error: unknown): void => console.warn(error);

/** Wraps `listener` so that its exceptions and rejections do not affect the call. */
export function suppressErrors<Values extends unknown[]>(
  listener: (...values: Values) => unknown,
): (...values: Values) => void {
  return (...values) => void (async () => listener(...values))().catch(() => {});
}
