// `JSON.stringify` is lossy (every Map becomes {} and NaN becomes null), so different values would compare equal.

import { MAX_JSON_DEPTH } from "../generated/idempotency.constants.js";
import { DATE_SUFFIX } from "./json-parser.js";

const NEEDS_ESCAPE = /[^ !#-[\]-\ud7ff]/;
const MAX_CACHED_FIELDS = 64;

type Field = { name: string; prefix: string };
/** The most recently serialized object shape at each depth. */
type ShapeCache = { names: string[]; fields: Field[] }[];

const canonicalShapes: ShapeCache = [];
const exactShapes: ShapeCache = [];

/** Serializes as RFC 8785, with a `bigint` as its exact digits. Calls `toJSON`, so a `Date` becomes a string. */
export const toCanonicalJson = (value: unknown): string => serializeValue(value, true, 0);

/** Returns JSON that `parseExactJson` parses into an equal value, or throws a `TypeError`. */
export const toExactJson = (value: unknown): string => serializeValue(value, false, 0);

function rejectValue(description: string): never {
  throw new TypeError(`JSON cannot represent ${description}`);
}

function serializeValue(value: unknown, canonical: boolean, depth: number): string {
  if (typeof value === "string") return serializeString(value);
  if (typeof value !== "object" || value === null) return serializeScalar(value, canonical);
  if (depth === MAX_JSON_DEPTH) rejectValue(`a circular value, or one nested over ${MAX_JSON_DEPTH} levels`);
  if (Array.isArray(value)) return serializeArray(value, canonical, depth + 1);
  return serializeObject(value as Record<string, unknown>, canonical, depth + 1);
}

function serializeScalar(value: unknown, canonical: boolean): string {
  if (typeof value === "number") {
    if (!Number.isFinite(value)) rejectValue(`${value}`);
    // Without an exponent, it would be parsed as a bigint.
    return !canonical && Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : `${value}`;
  }
  if (typeof value === "bigint") {
    if (!canonical && Number.isSafeInteger(Number(value))) rejectValue("a bigint in the safe integer range");
  } else if (typeof value !== "boolean" && value !== null) {
    rejectValue(value === undefined ? "undefined" : `a ${typeof value}`);
  }
  return `${value}`;
}

const serializeString = (text: string): string =>
  NEEDS_ESCAPE.test(text) ? JSON.stringify(text) : `"${text}"`;

function serializeArray(items: unknown[], canonical: boolean, depth: number): string {
  let json = "";
  for (let index = 0; index < items.length; index++) {
    if (index) json += ",";
    json += serializeValue(canonical ? (items[index] ?? null) : items[index], canonical, depth);
  }
  return `[${json}]`;
}

function serializeObject(members: Record<string, unknown>, canonical: boolean, depth: number): string {
  if (canonical && typeof members.toJSON === "function")
    return serializeValue(members.toJSON(), canonical, depth);
  if (members instanceof Date && members.constructor === Date)
    return `"${members.toISOString().slice(0, -1)}${DATE_SUFFIX}`;
  const names = Object.keys(members);
  if (!isPlainObject(members) && !(canonical && hasEnumerableState(members, names))) {
    rejectValue(`an instance of ${members.constructor?.name || "a class"}`);
  }
  let json = "";
  for (const { name, prefix } of getFields(names, canonical, depth)) {
    const member = members[name];
    if (member !== undefined) json += (json && ",") + prefix + serializeValue(member, canonical, depth);
  }
  return `{${json}}`;
}

/** Returns the fields in output order. Consecutive objects at one depth usually have the same names. */
function getFields(names: string[], canonical: boolean, depth: number): Field[] {
  const cache = canonical ? canonicalShapes : exactShapes;
  const cached = cache[depth];
  if (cached?.names.length === names.length && cached.names.every((name, index) => name === names[index])) {
    return cached.fields;
  }
  // The default sort order, by UTF-16 code unit, is the one that RFC 8785 specifies.
  const fields = (canonical ? names.toSorted() : names).map((name) => ({
    name,
    prefix: `${serializeString(name)}:`,
  }));
  if (names.length <= MAX_CACHED_FIELDS) cache[depth] = { names, fields };
  return fields;
}

/** Also true for an object from another realm, such as a test runner's sandbox. */
function isPlainObject(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

const hasEnumerableState = (instance: object, names: string[]): boolean =>
  names.length > 0 && Object.prototype.toString.call(instance) === "[object Object]";
