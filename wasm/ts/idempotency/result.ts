import { isBytes } from "./bytes.js";
import { describeError, ResultLost } from "./errors.js";
import { toExactJson } from "./json.js";
import { parseExactJson } from "./json-parser.js";

/** Converts results of other types to and from JSON values or bytes. */
export interface Codec<T = never> {
  /**
   * Converts a result for storage.
   * @param result The handler's result.
   * @returns A JSON value or bytes.
   */
  encode(result: T): unknown;
  /**
   * Rebuilds a stored result.
   * @param stored The value that `encode` returned.
   * @returns The result to replay.
   */
  decode(stored: never): unknown;
}

/** A serialized result. Only a `MemoryStore` retains the `original` of a result that cannot be serialized. */
export type StoredResult =
  | { readonly kind: "empty" }
  | { readonly kind: "json"; readonly body: string }
  | { readonly kind: "bytes"; readonly body: Uint8Array }
  | { readonly kind: "lost"; readonly body: string; readonly original?: unknown };

export const EMPTY_RESULT: StoredResult = { kind: "empty" };

/** Returns `result`. Throws for a generator, whose body has not run yet and must not be recorded as done. */
export function rejectGenerator<T>(result: T): T {
  const tag = (result as { [Symbol.toStringTag]?: unknown } | undefined)?.[Symbol.toStringTag];
  if (tag !== "Generator" && tag !== "AsyncGenerator") return result;
  throw new TypeError(
    "handler returned a generator, which would run after the call; consume it inside the handler",
  );
}

/** Copies `result`, so that later mutation does not affect replays. Never throws. */
export function encodeResult(result: unknown, codec?: Codec): StoredResult {
  try {
    const value = codec ? codec.encode(result as never) : result;
    if (value === undefined) return EMPTY_RESULT;
    if (isBytes(value)) return { kind: "bytes", body: new Uint8Array(value) };
    return { kind: "json", body: toExactJson(value) };
  } catch (error) {
    return { kind: "lost", body: describeError(error), ...(!codec && { original: result }) };
  }
}

export function decodeResult(stored: StoredResult, scope: string, key: string, codec?: Codec): unknown {
  if (stored.kind === "lost") {
    if ("original" in stored) return stored.original;
    throw new ResultLost(scope, key, stored.body);
  }
  if (stored.kind === "empty") return undefined;
  const value = stored.kind === "json" ? parseExactJson(stored.body) : stored.body.slice();
  return codec ? codec.decode(value as never) : value;
}
