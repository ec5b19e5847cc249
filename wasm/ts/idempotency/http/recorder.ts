import { Recorder } from "../../generated/idempotency.js";
import type { Clock } from "../../runtime/clock.js";
import { concatBytes } from "../bytes.js";
import { load, mapNativeError } from "../native.js";
import { Timer } from "../timer.js";

export type HeaderList = [name: string, value: string][];

/** Keeps the part of a response that the core's `Recorder` selects, and runs its disconnect timer. */
export class ResponseRecorder {
  readonly #machine: Recorder;
  readonly #clock: Clock;
  readonly #timer: Timer;
  #chunks: Uint8Array[] = [];

  /** `onTimeout` is called when the handler must stop, after a client disconnect. */
  constructor(clock: Clock, onTimeout: () => void) {
    load();
    this.#machine = new Recorder();
    this.#clock = clock;
    this.#timer = new Timer(clock, onTimeout);
  }

  /** Zero until `handleHead` is called. */
  get status(): number {
    return this.#machine.getStatus();
  }

  get isComplete(): boolean {
    return this.#machine.isComplete();
  }

  get isWorthFinishing(): boolean {
    return this.#machine.isWorthFinishing();
  }

  handleHead(status: number, headers: HeaderList): void {
    this.#machine.handleHead(status, headers.flat());
    this.#updateTimer();
  }

  handleChunk(chunk: Uint8Array): void {
    const length = this.#machine.handleChunk(chunk.length);
    // Copied, because the application may reuse its buffer.
    if (length) this.#chunks.push(new Uint8Array(chunk.subarray(0, length)));
    this.#updateTimer();
  }

  handleEnd(): void {
    this.#machine.handleEnd();
  }

  handleDisconnect(): void {
    this.#machine.handleDisconnect(this.#clock.now());
    this.#updateTimer();
  }

  /** Returns the stored form of the response. Throws a `RangeError` if its body cannot be stored. */
  encodeResponse(credentials?: Uint8Array): Uint8Array {
    return mapNativeError(RangeError, () =>
      this.#machine.encodeResponse(concatBytes(this.#chunks), credentials),
    );
  }

  free(): void {
    this.#timer.setDeadline(undefined);
    this.#chunks = [];
    this.#machine.free();
  }

  #updateTimer(): void {
    this.#timer.setDeadline(this.#machine.pollTimeout(), "background");
  }
}
