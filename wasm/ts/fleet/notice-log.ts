// Each origin and limit key notices a fault of the store by itself. A policy logs only the first in each interval.

const MIN_WARNING_INTERVAL_MS = 60_000;

export class NoticeLog {
  #warnedAt = Number.NEGATIVE_INFINITY;
  #isRecoveryLogged = true;

  /** Logs a fault or a recovery, unless another member of the policy has just done so. */
  write(isFault: boolean, now: number, ...args: unknown[]): void {
    if (isFault ? Math.abs(now - this.#warnedAt) < MIN_WARNING_INTERVAL_MS : this.#isRecoveryLogged) return;
    if (isFault) this.#warnedAt = now;
    this.#isRecoveryLogged = !isFault;
    console.warn(...args);
  }
}
