import { ScopeConfig } from "../generated/idempotency.js";
import type { Clock } from "../runtime/clock.js";
import { type Duration, parseDurationMs } from "../runtime/duration.js";
import { ConfigError } from "../runtime/errors.js";
import { describeType } from "../runtime/validation.js";
import type { Answer, Effect, Operation } from "./enums.js";
import type { HandlerName } from "./handler-names.js";
import type { EncodedPayload } from "./input.js";
import { mapNativeError } from "./native.js";
import type { StoredResult } from "./result.js";

export type Awaitable<T> = T | Promise<T>;

/** A record whose handler may or may not have taken effect. */
export interface UnknownRecord {
  /** The idempotency key. A durable store keeps only its first 1,024 bytes. */
  readonly key: string;
  /** The hexadecimal digest of the scope and the whole key. */
  readonly stableKey: string;
  /**
   * Whether the handler called `beginEffect()` or made a write through a policy. `"unrecorded"` if its process
   * died. `"not_observed"` does not rule out other side effects.
   */
  readonly effect: Effect;
}

/** What identifies a request, in addition to its key and payload. */
export interface RequestIdentity {
  /** Identifies a listed record, whose `key` may be truncated. */
  readonly stableKey?: string | undefined;
  readonly handler?: HandlerName | undefined;
  /** The digest of an HTTP request's credentials, if `caller` is not set. */
  readonly credentials?: Uint8Array | undefined;
  /** The payload that version 0.1.0 fingerprinted, if it differs. */
  readonly legacyPayload?: Uint8Array | undefined;
}

/** One execution's access to its record. */
export interface RecordHandle {
  readonly key: string;
  /** The result that `complete` writes, or that a claim read if its answer was `replay`. */
  result: StoredResult;
  /** What `abandon` records. */
  effect: Effect;
  readonly identity: RequestIdentity;
  /** The handler's name in the record that a claim found. */
  readonly storedName: string;
  /** Set if a claim's answer was `full`. */
  readonly neededCapacity?: number;
  /** Set if that was because of this byte limit. */
  readonly exceededMaxBytes?: number | undefined;
  /** A `MemoryStore` answers synchronously. */
  performOperation(operation: Operation): Awaitable<Answer>;
  /** Frees any WebAssembly memory. No operation may be in progress. */
  free?(): void;
}

/** The records of one scope in one store. */
export interface RecordRepository {
  readonly scope: string;
  readonly config: ScopeConfig;
  /** The clock for lease renewals and timeouts. */
  readonly clock: Clock;
  readonly isDurable: boolean;
  readonly storeTimeoutMs: number;
  openRecord(key: string, payload: EncodedPayload, identity: RequestIdentity): RecordHandle;
  listUnknown(): Iterable<UnknownRecord> | AsyncIterable<UnknownRecord>;
}

export interface Retention {
  /** How long a result is replayed. 24 hours by default. */
  ttl?: Duration;
  /** How long after its last renewal a running record becomes unknown. 60 seconds by default. */
  lease?: Duration;
}

export function createScopeConfig(
  scope: string,
  retention: Retention & { keepAtLeast?: Duration },
): ScopeConfig {
  if (typeof scope !== "string") throw new TypeError(`scope must be a string, got ${describeType(scope)}`);
  const [ttl, lease, keepAtLeast] = (["ttl", "lease", "keepAtLeast"] as const).map((option) =>
    retention[option] === undefined ? undefined : parseDurationMs(option, retention[option]),
  );
  return mapNativeError(ConfigError, () => new ScopeConfig(scope, ttl, lease, keepAtLeast));
}
