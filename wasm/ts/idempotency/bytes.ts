import { TextDecoder, TextEncoder } from "../native/text.js";

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export const EMPTY_BYTES = new Uint8Array(0);

export const toBytes = (value: string | Uint8Array): Uint8Array =>
  typeof value === "string" ? encoder.encode(value) : value;

const scratch = new Uint8Array(64 * 1024);

/** Like `toBytes`, but the result is valid only until the next call. It avoids an allocation, which is slow. */
export function toTemporaryBytes(value: string | Uint8Array): Uint8Array {
  // UTF-8 takes at most three bytes for each UTF-16 code unit.
  if (typeof value !== "string" || value.length * 3 > scratch.length) return toBytes(value);
  return scratch.subarray(0, encoder.encodeInto(value, scratch).written);
}

export const toText = (bytes: Uint8Array): string => decoder.decode(bytes);

/** Do not call at module scope: Workers forbid random number generation there. */
export const generateToken = (): Uint8Array => crypto.getRandomValues(new Uint8Array(16));

export function concatBytes(parts: readonly Uint8Array[]): Uint8Array<ArrayBuffer> {
  const result = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    result.set(part, offset);
    offset += part.length;
  }
  return result;
}

export const areBytesEqual = (left: Uint8Array, right: Uint8Array): boolean =>
  left.length === right.length && left.every((byte, index) => byte === right[index]);

/** Unlike `instanceof`, it accepts an array from another realm, such as a `Buffer` in Jest's jsdom environment. */
export const isBytes = (value: unknown): value is Uint8Array =>
  ArrayBuffer.isView(value) && (value as Uint8Array)[Symbol.toStringTag] === "Uint8Array";
