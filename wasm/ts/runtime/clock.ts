/** `"wait"` is a delay that a test may skip. A `"background"` timer does not keep the process alive. */
export type TimerPurpose = "wait" | "background";

/** A source of timestamps and timers. `VirtualClock` in `yanagi/testing` implements it. */
export interface Clock {
  /** Returns a monotonic timestamp, in integer milliseconds. */
  now(): number;
  /**
   * Calls `callback` asynchronously, once `now()` has advanced by `ms`.
   * @param ms The delay.
   * @param callback The function to call.
   * @param purpose `"wait"` is a delay that a test may skip. A `"background"` timer must not keep the process alive.
   * @returns A function that cancels the timer.
   */
  timer(ms: number, callback: () => void, purpose?: TimerPurpose): () => void;
}

/** `setTimeout` fires immediately if its delay exceeds this. */
const MAX_TIMER_MS = 2 ** 31 - 1;
/** A real timer fires at most this early. */
const TIMER_TOLERANCE_MS = 2;

const originalSetTimeout = setTimeout;
let installedSetTimeout = setTimeout;
let monotonic = performance;
let offsetMs = 0;
let latestTime = 0;

/** Whether `setTimeout` has been replaced since this module was imported, as by a test's fake timers. */
export const hasReplacedTimers = (): boolean => setTimeout !== originalSetTimeout;

/** Reads the `performance` that belongs to the current `setTimeout`, and continues from the previous one's time. */
function readReplacedClock(): number {
  if (setTimeout !== installedSetTimeout) {
    latestTime = Math.max(latestTime, Math.floor(monotonic.now() + offsetMs));
    [installedSetTimeout, monotonic, offsetMs] = [setTimeout, performance, -Infinity];
  }
  const time = Math.floor(monotonic.now());
  // A fake clock also steps back when it is reset.
  offsetMs = Math.max(offsetMs, latestTime - time);
  latestTime = time + offsetMs;
  return latestTime;
}

export const systemClock: Clock = {
  // `performance` is a slow getter in Node, so it is read again only after the timers have changed.
  now: () =>
    hasReplacedTimers() || setTimeout !== installedSetTimeout
      ? readReplacedClock()
      : Math.floor(monotonic.now()) + offsetMs,
  timer(ms, callback, purpose) {
    const expiresAt = systemClock.now() + ms;
    const cancelTimeout = clearTimeout;
    const mayBeFake = hasReplacedTimers();
    let handle: ReturnType<typeof setTimeout>;
    const scheduleTimeout = (remainingMs: number): void => {
      handle = setTimeout(handleTimeout, Math.min(remainingMs, MAX_TIMER_MS));
      if (purpose === "background") handle.unref?.();
    };
    const handleTimeout = (): void => {
      const remainingMs = expiresAt - systemClock.now();
      // Some fake timers leave `performance` real, so the clock follows them instead.
      const isFake = mayBeFake && remainingMs > TIMER_TOLERANCE_MS && ms <= MAX_TIMER_MS;
      if (isFake) offsetMs += remainingMs;
      if (remainingMs > 0 && !isFake) scheduleTimeout(remainingMs);
      else callback();
    };
    scheduleTimeout(ms);
    return () => cancelTimeout(handle);
  },
};
