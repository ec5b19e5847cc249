import { EMPTY_KEY_MESSAGE } from "../generated/idempotency.constants.js";
import { describeType } from "../runtime/validation.js";
import { EMPTY_BYTES } from "./bytes.js";
import { toCanonicalJson } from "./json.js";

/** A string, or an integer, which is equivalent to its decimal string. */
export type Key = string | number | bigint;

export function normalizeKey(key: Key): string {
  if (typeof key === "string" && key !== "") {
    // UTF-8 encodes every lone surrogate as U+FFFD, so different keys would collide.
    if ((key as string & { isWellFormed(): boolean }).isWellFormed()) return key;
    throw new TypeError("the idempotency key is not well-formed Unicode");
  }
  if (typeof key === "bigint" || Number.isSafeInteger(key)) return `${key}`;
  if (key === "" || key === undefined || key === null) throw new TypeError(EMPTY_KEY_MESSAGE);
  const actual = typeof key === "number" ? key : describeType(key);
  throw new TypeError(`the idempotency key must be a string, a safe integer or a bigint, got ${actual}`);
}

/** What is hashed into a fingerprint: bytes, or text in UTF-8. */
export type EncodedPayload = Uint8Array | string;

export function encodePayload(payload: unknown): EncodedPayload {
  if (payload === undefined) return EMPTY_BYTES;
  if (ArrayBuffer.isView(payload))
    return new Uint8Array(payload.buffer, payload.byteOffset, payload.byteLength);
  if (payload instanceof ArrayBuffer) return new Uint8Array(payload);
  try {
    return toCanonicalJson(payload);
  } catch (cause) {
    // A stack overflow does not mean that the payload is invalid.
    if (cause instanceof RangeError) throw cause;
    throw new TypeError(`payload must be bytes or JSON: ${(cause as Error).message}`, { cause });
  }
}
