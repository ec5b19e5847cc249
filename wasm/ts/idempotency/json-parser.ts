/** Matches an integer of 16 or more digits. Digits after a quote, a dot or a letter belong to a string or a fraction. */
const LONG_DIGITS = /(?<![\w."])\d{16}/;
/**
 * Ends the string of a `Date`. No serializer escapes a "Z", so this marks the type, and every other JSON parser
 * reads an ordinary ISO 8601 string.
 */
export const DATE_SUFFIX = '\\u005a"';

/**
 * Like `JSON.parse`, but restores each `Date`, and returns a `bigint` for an integer outside the safe range,
 * which Python may write.
 */
export function parseExactJson(text: string): unknown {
  if (!LONG_DIGITS.test(text) && !text.includes(DATE_SUFFIX)) return JSON.parse(text);
  // Parse a second copy in which those integers are strings, and dates are null.
  const marked = text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g, (token) => {
    if (/^"[\d:.T+-]+\\u005a"$/.test(token)) return "null";
    return /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)) ? `"${token}"` : token;
  });
  return restoreTypes(JSON.parse(text), JSON.parse(marked));
}

function restoreTypes(value: unknown, marked: unknown): unknown {
  if (typeof value === "number" && typeof marked === "string") return BigInt(marked);
  if (typeof value === "string" && marked === null) return new Date(value);
  if (typeof value === "object" && value !== null) {
    const [members, markedMembers] = [value as Record<string, unknown>, marked as Record<string, unknown>];
    for (const name of Object.keys(members)) members[name] = restoreTypes(members[name], markedMembers[name]);
  }
  return value;
}
