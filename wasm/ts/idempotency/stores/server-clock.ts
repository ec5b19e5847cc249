import { computeClockOffset, isClockReadingStale } from "../../generated/idempotency.js";
import { systemClock } from "../../runtime/clock.js";
import { load } from "../native.js";

/** Returns a server's time in Unix milliseconds, or `undefined` if it is not available. */
type TimeReader = () => Promise<number | undefined>;

/** Estimates a server's clock, so that workers whose own clocks disagree still agree on leases and expiry. */
export class ServerClock {
  #reading: { offsetMs: number; wallTime: number; monotonicTime: number } | undefined;
  readonly #pendingReads = new Map<TimeReader, Promise<number>>();

  /** Calls `readTime` if the last reading is stale. Concurrent calls with the same function share one request. */
  now(readTime: TimeReader): number | Promise<number> {
    load();
    const [reading, wallTime] = [this.#reading, Date.now()];
    if (
      reading &&
      !isClockReadingStale(wallTime - reading.wallTime, systemClock.now() - reading.monotonicTime)
    )
      return wallTime + reading.offsetMs;
    const pending =
      this.#pendingReads.get(readTime) ??
      this.#updateReading(readTime).finally(() => this.#pendingReads.delete(readTime));
    this.#pendingReads.set(readTime, pending);
    return pending;
  }

  discardReading(): void {
    this.#reading = undefined;
  }

  async #updateReading(readTime: TimeReader): Promise<number> {
    const sentAt = Date.now();
    const serverTime = await readTime();
    const wallTime = Date.now();
    const offsetMs = serverTime === undefined ? 0 : computeClockOffset(serverTime, 1, sentAt, wallTime);
    this.#reading = { offsetMs, wallTime, monotonicTime: systemClock.now() };
    return wallTime + offsetMs;
  }
}
