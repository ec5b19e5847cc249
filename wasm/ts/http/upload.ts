import { is_client_side_failure } from "../generated/core.js";
import { toWord } from "../native/core.js";
import type { Clock } from "../runtime/clock.js";

/** A streamed request body. Each chunk may restart the attempt's timeout, and the waits for chunks are measured. */
export class Upload {
  readonly body: ReadableStream;
  readonly #clock: Clock;
  readonly #timeoutMs: number;
  /** The total of the completed waits for the source, since the timeout last started. */
  #waitMs = 0;
  #waitStartTime = Infinity;

  /** `onProgress` returns whether it has restarted the attempt's timeout. */
  constructor(clock: Clock, timeoutMs: number, source: BodyInit, onProgress: () => boolean) {
    // `Response` validates and converts the source as `fetch` would.
    const reader = (new Response(source).body as ReadableStream).getReader();
    const pull = async (controller: ReadableStreamDefaultController): Promise<void> => {
      this.#waitStartTime = clock.now();
      const { done, value } = await reader.read().catch((error) => {
        // The source has failed, which is never the server's failure.
        this.#waitMs = Infinity;
        throw error;
      });
      this.#waitMs = onProgress() ? 0 : this.#getWaitMs();
      this.#waitStartTime = Infinity;
      if (done) controller.close();
      else controller.enqueue(value);
    };
    this.body = new ReadableStream({ pull, cancel: (reason) => reader.cancel(reason) }, { highWaterMark: 0 });
    this.#clock = clock;
    this.#timeoutMs = timeoutMs;
  }

  /** Whether the source, rather than the server, caused the attempt to fail. */
  get isClientSideFailure(): boolean {
    return is_client_side_failure(toWord(this.#getWaitMs()), toWord(this.#timeoutMs));
  }

  #getWaitMs(): number {
    return this.#waitMs + Math.max(0, this.#clock.now() - this.#waitStartTime);
  }
}
