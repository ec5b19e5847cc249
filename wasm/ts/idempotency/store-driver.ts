import { ANSWERS, EFFECTS, EXECUTION_EVENTS, OPERATIONS } from "../generated/idempotency.constants.js";
import type { ExecutionMachine } from "../generated/idempotency.js";
import type { Clock } from "../runtime/clock.js";
import { TimeoutError } from "../runtime/errors.js";
import type { Answer, Effect, ExecutionEvent, Operation } from "./enums.js";
import { releaseMachine } from "./machine-pool.js";
import type { RecordHandle, RecordRepository } from "./repository.js";
import { Timer } from "./timer.js";

/**
 * Performs the store operations and runs the timer that an execution's state machine requests. It can outlive
 * the caller, to finish a write or to roll back a late claim.
 */
export class StoreDriver {
  /** The errors of the store operations that failed first and last. */
  firstError: unknown;
  lastError: unknown;
  /** True once `machine` has been released, after which another execution may be using it. */
  isFreed = false;
  readonly #machine: ExecutionMachine;
  readonly #record: RecordHandle;
  readonly #clock: Clock;
  readonly #storeTimeoutMs: number;
  readonly #onEvent: (event: ExecutionEvent) => void;
  readonly #timer: Timer;
  #pendingCount = 0;
  #isDetached = false;
  #wakeCaller: (() => void) | undefined;

  constructor(
    machine: ExecutionMachine,
    { clock, storeTimeoutMs }: RecordRepository,
    record: RecordHandle,
    onEvent: (event: ExecutionEvent) => void,
  ) {
    this.#machine = machine;
    this.#record = record;
    this.#clock = clock;
    this.#storeTimeoutMs = storeTimeoutMs;
    this.#onEvent = onEvent;
    this.#timer = new Timer(clock, () => {
      machine.handleTimeout(clock.now());
      this.processOutputs();
    });
  }

  /** Starts every pending operation. A `MemoryStore` has answered them when this returns. */
  startOperations(): void {
    const machine = this.#machine;
    for (
      let operation = machine.pollOperation();
      operation !== undefined;
      operation = machine.pollOperation()
    ) {
      const name = OPERATIONS[operation] as Operation;
      if (name === "abandon") this.#record.effect = EFFECTS[machine.getEffect()] as Effect;
      const answer = this.#record.performOperation(name);
      if (typeof answer === "string")
        machine.handleAnswer(operation, ANSWERS.indexOf(answer), this.#clock.now());
      else this.#awaitAnswer(operation, answer);
    }
  }

  /** Call it after every input to the state machine, before yielding to the event loop. */
  processOutputs(): void {
    if (this.isFreed) return;
    const machine = this.#machine;
    this.startOperations();
    const isWaiting = machine.isWaiting();
    const deadline = machine.pollTimeout();
    this.#timer.setDeadline(deadline, isWaiting ? undefined : "background");
    if (!isWaiting) this.#wakeCaller?.();
    const events: ExecutionEvent[] = [];
    for (let event = machine.pollEvent(); event !== undefined; event = machine.pollEvent()) {
      events.push(EXECUTION_EVENTS[event] as ExecutionEvent);
    }
    if (this.#isDetached && this.#pendingCount === 0 && deadline === undefined) this.#freeMachine();
    // Last, because a listener may re-enter.
    for (const event of events) this.#onEvent(event);
  }

  /** Resolves when the caller is no longer blocked on the store. */
  waitForStore(): Promise<void> {
    return new Promise((resolve) => {
      this.#wakeCaller = resolve;
      this.processOutputs();
    });
  }

  /** Reports that the caller has its final step. The state machine is freed once no operation or retry is pending. */
  detachCaller(): void {
    this.#isDetached = true;
    this.processOutputs();
  }

  /** A client cannot cancel a command, so an answer that arrives after the timeout is reported too. */
  async #awaitAnswer(operation: number, answer: Promise<Answer>): Promise<void> {
    let hasFailed = false;
    const handleError = (error: unknown): void => {
      if (hasFailed) return;
      hasFailed = true;
      this.firstError ??= error;
      this.lastError = error;
      this.#machine.handleStoreError(operation, this.#clock.now());
    };
    const handleTimeout = (): void => {
      handleError(new TimeoutError(`no reply within storeTimeout (${this.#storeTimeoutMs} ms)`));
      this.processOutputs();
    };
    const cancelTimer = this.#clock.timer(this.#storeTimeoutMs, handleTimeout, "background");
    this.#pendingCount++;
    try {
      this.#machine.handleAnswer(operation, ANSWERS.indexOf(await answer), this.#clock.now());
    } catch (error) {
      handleError(error);
    }
    cancelTimer();
    this.#pendingCount--;
    this.processOutputs();
  }

  #freeMachine(): void {
    this.isFreed = true;
    releaseMachine(this.#machine);
    this.#record.free?.();
  }
}
