import { merge_endings } from "../generated/core.js";
import { loadCore } from "../native/core.js";
import { type Ending, encodeEnding, readEnding } from "../native/ending.js";

export type { Ending };

const attachedEndings = new WeakMap<object, { ending: Ending; sequenceNumber: number }>();

/** The number of endings attached so far. A rethrown error may carry the ending of an older call. */
export let attachmentCount = 0;

const isObject = (value: unknown): value is object => Object(value) === value;

/** An error from another realm does not extend this realm's `Error`. */
export const isError = (value: object): boolean => value instanceof Error || "stack" in value;

export function attachEnding(value: unknown, ending: Ending): void {
  if (isObject(value)) attachedEndings.set(value, { ending, sequenceNumber: ++attachmentCount });
}

function mergeEndings(first: Ending | undefined, second: Ending): Ending | undefined {
  if (!first) return second;
  loadCore();
  merge_endings(...encodeEnding(first), ...encodeEnding(second));
  return readEnding();
}

/** Returns `value` and, recursively, the objects that each error refers to. */
export function collectCauses(value: unknown): Set<object> {
  const causes = new Set(isObject(value) ? [value] : []);
  for (const object of causes) {
    if (!isError(object)) continue;
    // Of what `fetch` handled, an axios error keeps only the request, and an SDK's only the response's headers.
    const { cause, response, request, headers, errors } = object as Record<string, unknown>;
    for (const next of [cause, response, request, headers].concat(errors))
      if (isObject(next)) causes.add(next);
  }
  return causes;
}

/** Like `ending`, but ignores the endings attached before `attachmentCount` exceeded `count`. */
export function findEndingSince(value: unknown, count: number): Ending | undefined {
  if (count === attachmentCount) return undefined;
  let merged: Ending | undefined;
  for (const object of collectCauses(value)) {
    const attached = attachedEndings.get(object);
    if (attached && attached.sequenceNumber > count) merged = mergeEndings(merged, attached.ending);
  }
  return merged;
}

/**
 * Finds out how the call that produced an error or a result ended.
 * @param value An error or a result that is an object. An error's chain of causes is searched too.
 * @returns The ending, or `undefined` if `value` has none. It is `spent` or `unknown` if any ending in the chain is.
 */
export function ending(value: unknown): Ending | undefined {
  return findEndingSince(value, 0);
}
