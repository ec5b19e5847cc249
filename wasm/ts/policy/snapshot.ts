import { MAX_DOCUMENT_LEN } from "../generated/core.constants.js";
import { readReturnText } from "../native/core.js";
import { SnapshotError } from "../runtime/errors.js";

/** Runs a native `restore`, and throws its error message as a `SnapshotError`. */
export function restoreSnapshot(snapshot: Uint8Array, restore: (bytes: Uint8Array) => number): void {
  if (!ArrayBuffer.isView(snapshot) || !snapshot.subarray)
    throw new TypeError(`snapshot must be a Uint8Array, got ${snapshot?.constructor?.name}`);
  // A prefix is enough for the core to reject an oversized snapshot, and linear memory never shrinks.
  const message = readReturnText(restore(snapshot.subarray(0, MAX_DOCUMENT_LEN)));
  if (message) throw new SnapshotError(message);
}
