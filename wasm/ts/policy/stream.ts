// A stream is a call until its first item, and is never retried after it.

import { isolatesRequests } from "../native/core.js";
import { unwatchSignal, watchSignal } from "../runtime/abort-signals.js";
import { attachmentCount, type Ending } from "../runtime/ending.js";
import { TimeoutError } from "../runtime/errors.js";
import { remainingMs } from "../runtime/scope.js";
import { describeType } from "../runtime/validation.js";
import type { ActiveAttempt } from "./active-attempt.js";
import { classifyAttempt } from "./classify.js";
import { callWithAttempt } from "./current-attempt.js";
import type { Engine } from "./engine.js";
import { failStream, getReadTimeoutMs, limitRead } from "./idle.js";
import { classifyError } from "./known-errors.js";
import type { AnyOperation, AnyOptions } from "./options.js";
import { permitFinalizer, runWithPermit } from "./permits.js";
import { runCall } from "./run.js";

export type AnyIterable<Item> = AsyncIterable<Item> | Iterable<Item>;
type Result = IteratorResult<unknown, unknown>;

/** The iterator of one attempt. */
class Source {
  firstResult: Result | undefined;
  /** Set if the call ended with this source's first item. */
  ending: Ending | undefined;
  readonly #engine: Engine;
  readonly #options: AnyOptions;
  readonly #attempt: ActiveAttempt;
  #iterator: AsyncIterator<unknown, unknown, unknown> | undefined;
  #isClosed = false;
  #releasePermit: (() => void) | undefined;
  #rejectRead: ((reason: unknown) => void) | undefined;

  constructor(engine: Engine, options: AnyOptions, attempt: ActiveAttempt) {
    this.#engine = engine;
    this.#options = options;
    this.#attempt = attempt;
  }

  /** Returns the first item, or `undefined` if there is none. */
  async readFirstItem(operation: AnyOperation): Promise<unknown> {
    const iterable = (await operation(this.#attempt as never)) as AsyncIterable<unknown> & Iterable<unknown>;
    const getIterator = iterable?.[Symbol.asyncIterator] ?? iterable?.[Symbol.iterator];
    if (!getIterator) throw new TypeError(`operation must return an iterable, got ${describeType(iterable)}`);
    const iterator = getIterator.call(iterable);
    this.#iterator = iterator;
    if (this.#isClosed) return this.abandon();
    this.firstResult = await callWithAttempt(this.#attempt, iterator.next, iterator, []);
    if (!this.firstResult.done) return this.firstResult.value;
    this.#iterator = undefined;
    return undefined;
  }

  handleCallEnd(ending: Ending, releasePermit: (() => void) | undefined): void {
    const { signal } = this.#options;
    this.ending = ending;
    this.#releasePermit = releasePermit;
    if (releasePermit) this.#attempt.scope.permitOwner = this.#engine;
    if (signal) watchSignal(signal, this);
  }

  /** Interrupts the read itself, because some SDKs end an aborted stream as if it were complete. */
  handleAbort(): void {
    this.#rejectRead?.(this.#options.signal?.reason);
    this.abandon();
  }

  async readNext(input: unknown): Promise<Result> {
    const [engine, options, initialAttachmentCount] = [this.#engine, this.#options, attachmentCount];
    const { signal } = options;
    const timeoutMs = getReadTimeoutMs(engine, remainingMs(signal));
    const startTime = engine.clock.now();
    const callNext = () => this.#iterator?.next(input);
    try {
      const read = new Promise((resolve, reject) => {
        signal?.throwIfAborted();
        this.#rejectRead = reject;
        const next = this.#releasePermit ? runWithPermit(engine, this.#attempt, callNext) : callNext();
        Promise.resolve(next).then(resolve, reject);
      });
      const result = (await limitRead(engine, read, timeoutMs)) as Result;
      if (result.done) this.#iterator = undefined;
      return result;
    } catch (value) {
      const { nestedEnding } = this.#attempt;
      const expired = engine.clock.now() - startTime >= timeoutMs;
      this.abandon(value instanceof TimeoutError ? value : undefined);
      const report =
        signal?.aborted && remainingMs(signal) > 0
          ? undefined
          : classifyAttempt(
              { value, threw: true, expired, nestedEnding, initialAttachmentCount },
              options,
              engine.id,
            );
      failStream(engine, this.ending as Ending, options, report ?? { outcome: "cancelled" }, value);
      throw value;
    }
  }

  /** Closes the iterator unless it has finished, and releases the permit. */
  async close(): Promise<void> {
    const iterator = this.#iterator;
    this.#iterator = undefined;
    this.#isClosed = true;
    try {
      await iterator?.return?.();
    } finally {
      this.#releaseResources();
      if (iterator) this.#attempt.scope.abort(undefined);
    }
  }

  /** Like `close`, but does not wait: a generator closes only after its pending read. */
  abandon(reason?: unknown): void {
    if (this.#iterator) this.#attempt.scope.abort(reason ?? this.#options.signal?.reason);
    this.close().catch(() => {});
    this.#releaseResources();
  }

  #releaseResources(): void {
    const { signal } = this.#options;
    if (signal) unwatchSignal(signal, this);
    if (!this.#releasePermit) return;
    this.#attempt.scope.permitOwner = undefined;
    this.#releasePermit();
  }
}

/** Yields the items of the iterable that `operation` returns. The call starts at the first read. */
export async function* streamItems(
  engine: Engine,
  operation: AnyOperation,
  options: AnyOptions,
): AsyncGenerator<unknown, unknown, unknown> {
  const { classify } = options;
  let source: Source | undefined;
  const startAttempt: AnyOperation = (attempt) => {
    source?.abandon();
    source = new Source(engine, options, attempt as unknown as ActiveAttempt);
    return source.readFirstItem(operation);
  };
  const callOptions = {
    ...options,
    classify:
      classify && classify !== classifyError
        ? (value, threw) => (threw || !source?.firstResult?.done ? classify(value, threw) : undefined)
        : classify,
    transfer: {
      overlap: false,
      keepsPermit: engine.hasConcurrencyLimit && !isolatesRequests,
      handleResult: (_, ending, releasePermit) => source?.handleCallEnd(ending, releasePermit),
    },
  } as AnyOptions;
  /** Only this generator's frame refers to it, so it is collected if the consumer drops the generator. */
  const frameToken = {};
  try {
    const fallbackItems = await runCall(engine, startAttempt, callOptions);
    if (!source?.ending) {
      source?.abandon();
      return yield* fallbackItems as AnyIterable<unknown>;
    }
    permitFinalizer?.register(frameToken, source.abandon.bind(source), frameToken);
    let result = source.firstResult as Result;
    while (!result.done) result = await source.readNext(yield result.value);
    return result.value;
  } catch (error) {
    source?.abandon();
    throw error;
  } finally {
    permitFinalizer?.unregister(frameToken);
    await source?.close();
  }
}
