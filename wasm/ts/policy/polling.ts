import {
  build_polling_ending,
  handle_pending_poll,
  has_polling_timed_out,
  start_poll,
} from "../generated/core.js";
import { fromWord, toWord } from "../native/core.js";
import { encodeEnding, readEnding } from "../native/ending.js";
import { unwatchSignal, watchSignal } from "../runtime/abort-signals.js";
import type { Clock } from "../runtime/clock.js";
import { type Duration, parseDurationMs } from "../runtime/duration.js";
import { attachEnding, type Ending, ending } from "../runtime/ending.js";
import { TimeoutError } from "../runtime/errors.js";
import { getScope, remainingMs } from "../runtime/scope.js";
import { checkFunction, checkOptions } from "../runtime/validation.js";
import type { Classification } from "./classify.js";
import type { Engine } from "./engine.js";
import {
  type AnyOperation,
  type AnyOptions,
  type BaseRunOptions,
  getOwnLimitMs,
  RUN_OPTIONS,
} from "./options.js";
import { runCall } from "./run.js";

/** The options of each poll's call, in which `idempotent` is true by default. */
export type PollOptions<T = unknown, Fallback = never> = BaseRunOptions<T, Fallback> &
  (Classification | { on?: undefined; classify?: undefined }) & {
    /** The limit for all polls and waits together. */
    timeout: Duration;
    /** The wait after each pending result. The default is `"1s"`. */
    interval?: Duration | undefined;
  };

/** Resolves after `ms`, or as soon as `signal` aborts. */
function sleep(clock: Clock, ms: number, signal: AbortSignal | null | undefined): Promise<void> {
  return new Promise((resolve) => {
    const handleAbort = (): void => {
      cancelTimer();
      if (signal) unwatchSignal(signal, watcher);
      resolve();
    };
    const watcher = { handleAbort };
    const cancelTimer = clock.timer(ms, handleAbort, "wait");
    if (signal?.aborted) handleAbort();
    else if (signal) watchSignal(signal, watcher);
  });
}

/** Calls `operation` under the policy of `engine` until `predicate` accepts its result. */
export async function pollUntil(
  engine: Engine,
  operation: AnyOperation,
  predicate: (result: unknown) => unknown,
  options: PollOptions<never, unknown>,
): Promise<unknown> {
  checkOptions(options, [...RUN_OPTIONS, "interval"]);
  checkFunction("predicate", predicate);
  const { interval = "1s", idempotent = true, signal } = options;
  const intervalMs = toWord(parseDurationMs("interval", interval));
  const timeoutMs = Math.min(
    parseDurationMs("timeout", options.timeout),
    getOwnLimitMs(options),
    remainingMs(signal),
  );
  const timeoutWord = toWord(timeoutMs);
  const startTime = engine.readClock();
  const getElapsedMs = (): number => engine.readClock() - startTime;
  let pollCount = 0;
  let errorOptions: ErrorOptions | undefined;
  for (;;) {
    const pollStart = getElapsedMs();
    const deadlineMs = fromWord(start_poll(timeoutWord, pollStart));
    if (deadlineMs === 0) break;
    pollCount++;
    let result: unknown;
    try {
      result = await runCall(engine, operation, { ...options, idempotent, deadlineMs } as AnyOptions);
    } catch (cause) {
      const pollEnding = encodeEnding(ending(cause));
      if (!has_polling_timed_out(engine.id, timeoutWord, pollStart, getElapsedMs(), ...pollEnding))
        throw cause;
      errorOptions = { cause };
      break;
    }
    if (await predicate(result)) return result;
    const waitMs = fromWord(handle_pending_poll(intervalMs, timeoutWord, pollStart, getElapsedMs()));
    if (waitMs === 0) break;
    await sleep(engine.clock, waitMs, signal);
  }
  const message = `${engine.name}: polling timed out after ${timeoutMs} ms and ${pollCount} polls`;
  const error = new TimeoutError(message, errorOptions);
  build_polling_ending(pollCount);
  const timeoutEnding = readEnding() as Ending;
  attachEnding(error, timeoutEnding);
  getScope(signal)?.handleCallEnd(timeoutEnding);
  throw error;
}
