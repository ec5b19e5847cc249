import type { Ending } from "./ending.js";

// `name` is set on each prototype, so that the first line of a stack trace shows the subclass.

/** The base class of every error that yanagi defines. */
export class YanagiError extends Error {
  static {
    YanagiError.prototype.name = "YanagiError";
  }
}

/** A policy document or a duration is invalid. The message is the same in every language. */
export class ConfigError extends YanagiError {
  static {
    ConfigError.prototype.name = "ConfigError";
  }
  /** The path of the invalid key, if there is one. */
  key: string | undefined;
  /** The position of a JSON syntax error. Both numbers start at 1. */
  position: { line: number; column: number } | undefined;
}

/** A snapshot is invalid. The state is unchanged. */
export class SnapshotError extends YanagiError {
  static {
    SnapshotError.prototype.name = "SnapshotError";
  }
}

/** An attempt timed out, or a deadline expired. */
export class TimeoutError extends YanagiError {
  static {
    TimeoutError.prototype.name = "TimeoutError";
  }
}

/** A call was rejected before its first attempt. */
export class Rejected extends YanagiError {
  static {
    Rejected.prototype.name = "Rejected";
  }
  /** The name of the policy that rejected the call. */
  declare readonly policy: string;
  /** Why the call was rejected, such as `"circuit_open"`. */
  declare readonly reason: Ending["reason"];
  /** The delay after which a retry may succeed, if it is known. */
  declare readonly retryAfterMs: number | undefined;

  constructor(policy: string, { reason, retryAfterMs }: Pick<Ending, "reason" | "retryAfterMs">) {
    super(`${policy}: the call was rejected: ${reason}`);
    this.policy = policy;
    this.reason = reason;
    this.retryAfterMs = retryAfterMs;
  }
}

/** The breaker is open. */
export class CircuitOpen extends Rejected {
  static {
    CircuitOpen.prototype.name = "CircuitOpen";
  }
}

/** Every permit is in use and the queue is full. */
export class Overloaded extends Rejected {
  static {
    Overloaded.prototype.name = "Overloaded";
  }
}

/** The rate limit cannot admit the call before its deadline. */
export class RateLimited extends Rejected {
  static {
    RateLimited.prototype.name = "RateLimited";
  }
}

/** The deadline expired before the first attempt. */
export class DeadlineExceeded extends Rejected {
  static {
    DeadlineExceeded.prototype.name = "DeadlineExceeded";
  }
}

const REJECTION_CLASSES: Partial<Record<Ending["reason"], typeof Rejected>> = {
  circuit_open: CircuitOpen,
  overloaded: Overloaded,
  rate_limited: RateLimited,
  deadline: DeadlineExceeded,
};

/** Returns the error for a call that ended before its first attempt. */
export function createRejectionError(policy: string, ending: Ending): Error {
  const RejectionClass = REJECTION_CLASSES[ending.reason];
  if (RejectionClass) return new RejectionClass(policy, ending);
  return new TypeError(`${policy}: every endpoint is read-only, but the call does not set readOnly: true`);
}
