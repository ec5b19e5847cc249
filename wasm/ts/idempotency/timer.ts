import type { Clock, TimerPurpose } from "../runtime/clock.js";

/** One resettable timer, for the deadline that a state machine's `pollTimeout` returns. */
export class Timer {
  readonly #clock: Clock;
  readonly #onExpiry: () => void;
  #deadline: number | undefined;
  #purpose: TimerPurpose | undefined;
  #cancelTimer: (() => void) | undefined;

  constructor(clock: Clock, onExpiry: () => void) {
    this.#clock = clock;
    this.#onExpiry = onExpiry;
  }

  /** An undefined `deadline` cancels the timer. */
  setDeadline(deadline: number | undefined, purpose?: TimerPurpose): void {
    if (deadline === this.#deadline && purpose === this.#purpose) return;
    this.#cancelTimer?.();
    this.#cancelTimer = undefined;
    this.#deadline = deadline;
    this.#purpose = purpose;
    if (deadline === undefined) return;
    const handleExpiry = (): void => {
      this.#deadline = this.#cancelTimer = undefined;
      this.#onExpiry();
    };
    this.#cancelTimer = this.#clock.timer(Math.max(0, deadline - this.#clock.now()), handleExpiry, purpose);
  }
}
