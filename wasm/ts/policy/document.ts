import { MAX_DOCUMENT_LEN } from "../generated/core.constants.js";
import { configure_policy } from "../generated/core.js";
import { getRegisters, readReturnText } from "../native/core.js";
import { TextEncoder } from "../native/text.js";
import { ConfigError } from "../runtime/errors.js";
import type { PolicySettings } from "./settings.js";

/** Matches a `Record<string, unknown>`, as a parser returns it, but not an object that has a misspelled key. */
interface LoadedSettings {
  /** The location of the JSON Schema, for editors. */
  readonly $schema?: unknown;
}

/** A policy document: an object, JSON text, or that text's bytes. Every key is optional. */
export type PolicyDocument = PolicySettings | LoadedSettings | string | Uint8Array;

/** Converts a value that JSON would serialise as `null` or `{}` to a string, so that the core rejects its key. */
function replaceNonJsonValue(_key: string, value: unknown): unknown {
  const kind = Object.prototype.toString.call(value).slice(8, -1);
  const isJsonValue = Number.isFinite(value) || /^(Object|Array|String|Boolean|Null|Undefined)$/.test(kind);
  return isJsonValue ? value : String(value);
}

function encodeDocument(document: PolicyDocument): Uint8Array {
  // One byte past the limit is enough for the core to reject the document.
  const maxLength = MAX_DOCUMENT_LEN + 1;
  if (ArrayBuffer.isView(document)) return document.subarray(0, maxLength);
  const text = typeof document === "string" ? document : JSON.stringify(document, replaceNonJsonValue);
  return new TextEncoder().encode(text?.slice(0, maxLength));
}

/** Replaces a native policy's settings, or merges them if `amend` is true. On an error, they are unchanged. */
export function configurePolicy(id: number, document: PolicyDocument, amend: boolean, now: number): void {
  const [key, message] = readReturnText(configure_policy(id, encodeDocument(document), amend, now)).split(
    "\n",
  );
  if (!message) return;
  const [line, column] = getRegisters();
  throw Object.assign(new ConfigError(message), {
    key: key || undefined,
    position: line ? { line, column } : undefined,
  });
}
