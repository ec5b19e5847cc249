// The reads of a stream or a response body, after its call has ended.

import { compute_item_timeout, fail_stream } from "../generated/core.js";
import { fromWord, reserveStack, toWord } from "../native/core.js";
import { type Ending, readEnding } from "../native/ending.js";
import { attachEnding } from "../runtime/ending.js";
import { TimeoutError } from "../runtime/errors.js";
import { getScope, remainingMs } from "../runtime/scope.js";
import type { Engine } from "./engine.js";
import { encodeHint, encodeReport, type Report } from "./report.js";

/** Returns the timeout of a read that starts now, or `Infinity`. */
export const getReadTimeoutMs = (engine: Engine, callerRemainingMs = Infinity): number =>
  fromWord(compute_item_timeout(engine.id, toWord(callerRemainingMs)));

/** Settles like `read`, or rejects with a `TimeoutError` after `timeoutMs`. */
export function limitRead<T>(engine: Engine, read: Promise<T>, timeoutMs: number): Promise<T> {
  if (timeoutMs === Infinity) return read;
  return new Promise((resolve, reject) => {
    const cancelTimer = engine.clock.timer(timeoutMs, () =>
      reject(new TimeoutError(`${engine.name}: the stream produced nothing for ${timeoutMs} ms`)),
    );
    read.finally(cancelTimer).then(resolve, reject);
  });
}

/** Records the `report` of a failed read, and attaches the stream's ending to `error`. */
export function failStream(
  engine: Engine,
  { attempts }: Ending,
  { idempotent, signal }: { idempotent?: boolean | undefined; signal?: AbortSignal | null | undefined },
  report: Report,
  error: unknown,
): void {
  reserveStack();
  const [callerRemainingMs, now] = [toWord(remainingMs(signal)), engine.readClock()];
  fail_stream(
    engine.id,
    attempts,
    !!idempotent,
    encodeReport(report),
    encodeHint(report),
    callerRemainingMs,
    now,
  );
  const ending = readEnding() as Ending;
  attachEnding(error, ending);
  getScope(signal)?.handleCallEnd(ending);
  engine.dispatchEvents();
}
