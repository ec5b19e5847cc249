// The JavaScript section of an LRU snapshot: a version byte, one line of JSON with a row per slot, then the
// binary results.

import { SnapshotError } from "../runtime/errors.js";
import { concatBytes, toBytes, toText } from "./bytes.js";
import type { Effect } from "./enums.js";
import type { Entry, Table } from "./memory-storage.js";
import { mapNativeError } from "./native.js";
import { estimateSize } from "./result-size.js";

/** Version 1 has no `names`, and no effect in an unfinished row. */
const VERSION = 2;
const NEWLINE = 10;

type Row =
  null | ["empty"] | ["json" | "lost", string] | ["bytes", number] | ["unfinished", string, string, Effect?];

function toRow(entry: Entry): Row {
  if (!entry) return null;
  switch (entry.kind) {
    case "empty":
      return [entry.kind];
    case "bytes":
      return [entry.kind, entry.body.length];
    case "unfinished":
      return [entry.kind, entry.scope, entry.key, entry.effect];
    default:
      return [entry.kind, entry.body];
  }
}

export function createSnapshot({ lru, entries, names }: Table, now: number): Uint8Array {
  const head = toBytes(`${JSON.stringify({ at: Date.now(), rows: Array.from(entries, toRow), names })}\n`);
  const bodies = entries.flatMap((entry) => (entry?.kind === "bytes" ? [entry.body] : []));
  return lru.createSnapshot(concatBytes([Uint8Array.of(VERSION), head, ...bodies]), now);
}

/** Restores into `scratch` first, so that `table` is modified only if the whole snapshot is valid. */
export function restoreSnapshot(
  table: Table,
  scratch: Table,
  bytes: Uint8Array,
  now: number,
  elapsedMs?: number,
): void {
  const section = mapNativeError(SnapshotError, () => scratch.lru.restoreSnapshot(bytes, 0, now));
  const { at, entries, names } = decodeEntries(section);
  table.lru.restoreSnapshot(bytes, elapsedMs ?? Math.max(0, Date.now() - at), now);
  table.entries = entries;
  table.names = names;
  for (const [slot, entry] of entries.entries())
    if (entry && entry.kind !== "unfinished") table.lru.setResultSize(slot, estimateSize(entry));
}

function decodeEntries(section: Uint8Array): { at: number } & Omit<Table, "lru"> {
  try {
    if (section[0] !== 1 && section[0] !== VERSION)
      throw new RangeError(`unsupported snapshot results version ${section[0]}`);
    let offset = section.indexOf(NEWLINE) + 1;
    const {
      at,
      rows,
      names = [],
    } = JSON.parse(toText(section.subarray(1, offset))) as {
      at: number;
      rows: Row[];
      names?: (string | null)[];
    };
    const entries = rows.map((row): Entry => {
      if (!row) return undefined;
      switch (row[0]) {
        case "empty":
          return { kind: row[0] };
        case "bytes":
          offset += row[1];
          return { kind: row[0], body: section.slice(offset - row[1], offset) };
        case "unfinished":
          return {
            kind: row[0],
            scope: row[1],
            key: row[2],
            effect: row[3] ?? "unrecorded",
            guard: undefined,
          };
        default:
          return { kind: row[0], body: row[1] };
      }
    });
    return { at, entries, names: names.map((name) => name ?? undefined) };
  } catch (cause) {
    throw new SnapshotError("the snapshot was written by another language or a newer version of yanagi", {
      cause,
    });
  }
}
