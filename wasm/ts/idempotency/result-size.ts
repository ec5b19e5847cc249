import type { StoredResult } from "./result.js";

/** The most values that are counted in a result that was not serialized, which may reach the whole heap. */
const MAX_VALUE_COUNT = 100_000;
const BYTES_PER_VALUE = 16;

/** Engines store a string in one byte for each character if it is all Latin-1, and otherwise in two. */
const getStringSize = (text: string): number => (/[\u0100-\uffff]/.test(text) ? 2 : 1) * text.length;

/** Estimates the bytes of memory that a `MemoryStore` retains for `result`. */
export function estimateSize(result: StoredResult): number {
  if (result.kind === "empty") return 0;
  if (result.kind === "bytes") return result.body.length;
  return getStringSize(result.body) + ("original" in result ? estimateGraphSize(result.original) : 0);
}

function estimateGraphSize(root: unknown): number {
  const [values, visited] = [[root], new Set<object>()];
  let size = 0;
  for (const value of values) {
    size += BYTES_PER_VALUE + (typeof value === "string" ? getStringSize(value) : 0);
    if (typeof value !== "object" || value === null || visited.has(value)) continue;
    visited.add(value);
    if (ArrayBuffer.isView(value) || value instanceof ArrayBuffer) size += value.byteLength;
    else for (const child of listChildren(value)) if (values.length < MAX_VALUE_COUNT) values.push(child);
  }
  return size;
}

/** Reads descriptors, so that no getter runs. */
function listChildren(value: object): Iterable<unknown> {
  if (value instanceof Map) return [...value.keys(), ...value.values()];
  if (value instanceof Set || Array.isArray(value)) return value;
  return Object.values(Object.getOwnPropertyDescriptors(value)).map((descriptor) => descriptor.value);
}
