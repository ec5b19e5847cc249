// Standalone components. Each takes a complete policy document and uses its own section.

import * as core from "../generated/core.js";
import { createFinalizer, fromOptionalWord, getRegisters, readReturnBytes } from "../native/core.js";
import { type Outcome, STATES, type State } from "../native/enums.js";
import { CircuitOpen } from "../runtime/errors.js";
import { globalState } from "../runtime/global-state.js";
import { resolveSeed, validateSeed } from "../runtime/random.js";
import { checkOptions } from "../runtime/validation.js";
import type { PolicyDocument } from "./document.js";
import { validateInteger } from "./endpoints.js";
import { Engine, type EngineOptions } from "./engine.js";
import { encodeReport, toReport } from "./report.js";
import { restoreSnapshot } from "./snapshot.js";

/** The options of `Backoff`, `Breaker`, `Budget` and `Reconnect`. */
export type PartOptions = Pick<EngineOptions, "seed" | "clock">;

const finalizer = /* @__PURE__ */ createFinalizer(core.free_components);

/** The native state. It is created lazily because it needs a seed, and again after `yanagi/testing` resets. */
class NativeComponents {
  readonly engine: Engine;
  readonly #seed: bigint | undefined;
  #instance = { id: -1, epoch: -1 };

  constructor(document: PolicyDocument, options: PartOptions) {
    checkOptions(options, ["seed", "clock"]);
    this.engine = new Engine(document, options);
    this.#seed = validateSeed(options.seed);
  }

  get id(): number {
    if (this.#instance.epoch !== globalState.epoch) {
      this.#instance = {
        id: core.new_components(this.engine.id, resolveSeed(this.#seed)),
        epoch: globalState.epoch,
      };
      finalizer?.register(this.#instance, this.#instance.id);
    }
    return this.#instance.id;
  }

  get now(): number {
    return this.engine.readClock();
  }
}

/** The delays of the `retry` section, in milliseconds. Its iterator is infinite. */
export class Backoff {
  readonly #native: NativeComponents;

  /**
   * Creates a sequence of delays.
   * @param document A policy document, whose `retry` section is used.
   * @param options The seed and clock, for tests.
   * @throws ConfigError if a key is unknown, a value is out of range, or two values conflict.
   */
  constructor(document: PolicyDocument = {}, options: PartOptions = {}) {
    this.#native = new NativeComponents(document, options);
  }

  /** Returns the delay before the next retry, in milliseconds. */
  nextMs(): number {
    return core.draw_backoff_delay(this.#native.id, 0);
  }

  /**
   * Moves the sequence to one retry, and draws its delay.
   * @param retry The retry's number, starting at 1.
   * @returns The delay in milliseconds.
   * @throws RangeError if `retry` is not a positive integer.
   */
  delayMs(retry: number): number {
    return core.draw_backoff_delay(this.#native.id, validateInteger("retry", retry, 1, 2 ** 32 - 1));
  }

  /** Restarts the sequence of delays. */
  reset(): void {
    core.reset_backoff(this.#native.id);
  }

  *[Symbol.iterator](): Generator<number, never> {
    for (;;) yield this.nextMs();
  }
}

/** Permission for one attempt. A ticket issued before the breaker's last state change is ignored. */
export interface Ticket {
  /** Identifies the breaker's state at admission. */
  readonly generation: number;
  /** The time of admission on the breaker's clock, in milliseconds. */
  readonly admitted: number;
}

/** The circuit breaker of the `breaker` section. Recording a ticket is optional. */
export class Breaker {
  readonly #native: NativeComponents;

  /**
   * Creates a closed breaker.
   * @param document A policy document, whose `breaker` section is used.
   * @param options The seed and clock, for tests.
   * @throws ConfigError if a key is unknown, a value is out of range, or two values conflict.
   */
  constructor(document: PolicyDocument = {}, options: PartOptions = {}) {
    this.#native = new NativeComponents(document, options);
  }

  /** The current state. */
  get state(): State {
    return STATES[core.get_breaker_state(this.#native.id, this.#native.now)] as State;
  }

  /**
   * Requests permission for one attempt.
   * @returns The ticket to pass to `record`.
   * @throws CircuitOpen if the breaker is open, or is half open with all its probes in progress.
   */
  admit(): Ticket {
    const { id, now, engine } = this.#native;
    if (core.admit_breaker_attempt(id, now)) return { generation: getRegisters()[0], admitted: now };
    throw new CircuitOpen(engine.name, {
      reason: "circuit_open",
      retryAfterMs: fromOptionalWord(getRegisters()[0]),
    });
  }

  /**
   * Records the outcome of an attempt.
   * @param ticket The ticket that `admit` returned for the attempt.
   * @param outcome The attempt's outcome, such as `"success"` or `"transient"`.
   * @throws TypeError if `outcome` is not an outcome.
   */
  record({ generation, admitted }: Ticket, outcome: Outcome): void {
    core.record_breaker_outcome(
      this.#native.id,
      generation,
      admitted,
      encodeReport(toReport(outcome)),
      this.#native.now,
    );
  }

  /** Holds the breaker open until `reset`. */
  open(): void {
    core.set_breaker_held_open(this.#native.id, true);
  }

  /** Closes the breaker and clears its statistics. */
  reset(): void {
    core.set_breaker_held_open(this.#native.id, false);
  }
}

/** The token bucket of the `budget` section. */
export class Budget {
  readonly #native: NativeComponents;

  /**
   * Creates a full bucket.
   * @param document A policy document, whose `budget` section is used.
   * @param options The seed and clock, for tests.
   * @throws ConfigError if a key is unknown, a value is out of range, or two values conflict.
   */
  constructor(document: PolicyDocument = {}, options: PartOptions = {}) {
    this.#native = new NativeComponents(document, { seed: 0, ...options });
  }

  /** The number of tokens in the bucket, which may have a fraction. */
  get tokens(): number {
    return core.get_budget_tokens(this.#native.id, this.#native.now);
  }

  /**
   * Takes a token for a retry.
   * @returns Whether there was a token. If not, do not retry.
   */
  withdraw(): boolean {
    return core.withdraw_budget_token(this.#native.id, this.#native.now);
  }

  /** Adds `budget.ratio` tokens for a successful call. */
  deposit(): void {
    core.add_budget_tokens(this.#native.id, false);
  }

  /** Puts back the token of a retry that succeeded or never ran. */
  refund(): void {
    core.add_budget_tokens(this.#native.id, true);
  }
}

/** Backoff for a long-lived connection. The delays reset once a connection has stayed up for `retry.reset_after`. */
export class Reconnect {
  readonly #native: NativeComponents;

  /**
   * Creates the backoff of a connection that is not established yet.
   * @param document A policy document, whose `retry` section is used.
   * @param options The seed and clock, for tests.
   * @throws ConfigError if a key is unknown, a value is out of range, or two values conflict.
   */
  constructor(document: PolicyDocument = {}, options: PartOptions = {}) {
    this.#native = new NativeComponents(document, options);
  }

  /** Records that a connection was established. */
  connected(): void {
    core.handle_connect(this.#native.id, this.#native.now);
  }

  /**
   * Records a lost or failed connection.
   * @returns The delay before reconnecting, in milliseconds.
   */
  disconnected(): number {
    return core.handle_disconnect(this.#native.id, this.#native.now);
  }

  /** Returns the state, as bytes that every language can restore. */
  snapshot(): Uint8Array {
    return readReturnBytes(core.write_reconnect_snapshot(this.#native.id, this.#native.now));
  }

  /**
   * Restores the state that `snapshot` returned, as disconnected.
   * @param snapshot The bytes of the snapshot.
   * @throws SnapshotError if `snapshot` is invalid. The state is unchanged.
   */
  restore(snapshot: Uint8Array): void {
    restoreSnapshot(snapshot, (bytes) => core.restore_reconnect(this.#native.id, bytes));
  }
}
