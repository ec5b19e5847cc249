import { MAX_DOCUMENT_LEN } from "../generated/core.constants.js";
import { parse_duration } from "../generated/core.js";
import { loadCore } from "../native/core.js";
import { ConfigError } from "./errors.js";

/** A string with a unit, such as `"250ms"`, `"1.5s"` or `"24h"`. Options named `…Ms` take numbers instead. */
export type Duration = string;

/** Returns `duration` in milliseconds. `name` is the option's name, for the error message. */
export function parseDurationMs(name: string, duration: Duration): number {
  loadCore();
  const ms =
    typeof duration === "string" && duration.length <= MAX_DOCUMENT_LEN ? parse_duration(duration) : -1;
  if (ms >= 0) return ms;
  const formatted = typeof duration === "string" ? JSON.stringify(duration.slice(0, 64)) : String(duration);
  const message = `${name}: ${formatted} is not allowed; expected a duration with its unit, such as "2s"`;
  throw Object.assign(new ConfigError(message), { key: name });
}

/** Returns `value`, or throws unless it is a non-negative number. */
export function validateMs(name: string, value: number): number {
  if (typeof value === "number" && value >= 0) return value;
  throw new RangeError(`${name} must be a non-negative number of milliseconds, got ${String(value)}`);
}
