import { MAX_ENDPOINTS, MAX_PRIORITY, MAX_WEIGHT } from "../generated/core.constants.js";
import { add_endpoint } from "../generated/core.js";
import { checkOptions } from "../runtime/validation.js";

/** A destination for attempts. */
export interface Endpoint<Address = string> {
  /** The value of `attempt.endpoint`. For `fetch`, a base URL. */
  address: Address;
  /** Its share of traffic among endpoints of its priority, from 1 to 65,535. */
  weight?: number;
  /** From 0 to 255. A higher number receives traffic only when no lower one is available. */
  priority?: number;
  /** Endpoints that are likely to fail together share a zone. */
  zone?: string | number;
  /** A replica, which receives only calls that are `readOnly`. */
  readOnly?: boolean;
}

export type Endpoints<Address> = readonly ((Address & string) | Endpoint<Address>)[];

/** Returns `value`, or throws unless it is an integer from `min` to `max`. */
export function validateInteger(name: string, value: number, min: number, max: number): number {
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  throw new RangeError(`${name} must be an integer from ${min} to ${max}, got ${String(value)}`);
}

/** Adds endpoints to a native policy, and returns their addresses. */
export function addEndpoints<Address>(id: number, endpoints: Endpoints<Address>): Address[] {
  if (!Array.isArray(endpoints)) throw new TypeError(`endpoints must be an array, got ${typeof endpoints}`);
  validateInteger("endpoints.length", endpoints.length, 1, MAX_ENDPOINTS);
  const zones: unknown[] = [];
  return endpoints.map((entry, index) => {
    const endpoint: Endpoint<Address> = typeof entry === "string" ? { address: entry } : entry;
    if (endpoint?.address === undefined)
      throw new TypeError(`endpoints[${index}] must be a string or an object with an address`);
    checkOptions(endpoint, ["address", "weight", "priority", "zone", "readOnly"]);
    const { address, weight = 1, priority = 0, zone, readOnly } = endpoint;
    zones.push(zone);
    validateInteger("weight", weight, 1, MAX_WEIGHT);
    add_endpoint(
      id,
      weight,
      validateInteger("priority", priority, 0, MAX_PRIORITY),
      zones.indexOf(zone),
      !!readOnly,
    );
    return address;
  });
}
