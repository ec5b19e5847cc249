import type { Clock } from "./clock.js";
import { type Duration, parseDurationMs, validateMs } from "./duration.js";

interface Timer {
  expiresAt: number;
  callback: () => void;
}

/** Captured at import time, since a test framework may replace the globals later. */
const scheduleMacrotask = globalThis.setImmediate ?? globalThis.setTimeout;
/** Resolves after all pending microtasks have run. */
const flushMicrotasks = (): Promise<void> => new Promise((resolve) => scheduleMacrotask(resolve));

const toMilliseconds = (time: number | Duration): number =>
  typeof time === "string" ? parseDurationMs("time", time) : validateMs("time", time);

/** A clock that advances only on request. Times are milliseconds, or durations such as `"2s"`. */
export class VirtualClock implements Clock {
  #now: number;
  /** Sorted by descending expiry time. Timers that expire together fire in creation order. */
  readonly #timers: Timer[] = [];

  /**
   * Creates a clock that has no timers.
   * @param now The initial time in milliseconds. The default is 0.
   */
  constructor(now = 0) {
    this.#now = now;
  }

  now(): number {
    return this.#now;
  }

  /** The number of timers that have not fired or been cancelled. */
  get pendingTimerCount(): number {
    return this.#timers.length;
  }

  /**
   * Schedules a callback, which fires when the clock advances past it.
   * @param ms The delay.
   * @param callback The function to call.
   * @returns A function that cancels the timer.
   */
  timer(ms: number, callback: () => void): () => void {
    const timer = { expiresAt: this.#now + ms, callback };
    this.#timers.splice(
      this.#timers.findLastIndex(({ expiresAt }) => expiresAt > timer.expiresAt) + 1,
      0,
      timer,
    );
    return () => {
      const index = this.#timers.lastIndexOf(timer);
      if (index >= 0) this.#timers.splice(index, 1);
    };
  }

  /**
   * Waits on this clock. Use it to simulate a slow call.
   * @param time The duration of the wait.
   * @param signal Rejects the promise with its reason if it aborts first.
   */
  sleep(time: number | Duration, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const handleAbort = (): void => {
        cancelTimer();
        reject(signal?.reason);
      };
      const cancelTimer = this.timer(toMilliseconds(time), () => {
        signal?.removeEventListener("abort", handleAbort);
        resolve();
      });
      signal?.addEventListener("abort", handleAbort);
    });
  }

  /**
   * Advances the clock, and fires each timer at its expiry time.
   * @param time The time to add.
   */
  async advance(time: number | Duration): Promise<void> {
    const endTime = this.#now + toMilliseconds(time);
    do await flushMicrotasks();
    while (this.#fireNextTimer(endTime));
    this.#now = Math.max(this.#now, endTime);
  }

  /**
   * Fires timers in order until `work` settles. Real I/O would time out immediately, so use `noWait` for it.
   * @param work The promise of a call that has started.
   * @returns The result of `work`.
   */
  async run<T>(work: PromiseLike<T>): Promise<T> {
    let settled = false;
    const markSettled = (): void => {
      settled = true;
    };
    work.then(markSettled, markSettled);
    for (await flushMicrotasks(); !settled; await flushMicrotasks()) this.#fireNextTimer(Number.MAX_VALUE);
    return work;
  }

  #fireNextTimer(endTime: number): boolean {
    const timer = this.#timers.at(-1);
    if (!timer || timer.expiresAt > endTime) return false;
    this.#timers.pop();
    this.#now = Math.max(this.#now, timer.expiresAt);
    timer.callback();
    return true;
  }
}
