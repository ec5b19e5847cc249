import { EXECUTION_STEPS } from "../generated/idempotency.constants.js";
import { BatchScheduler, extractPayload } from "../generated/idempotency.js";
import { globalState } from "../runtime/global-state.js";
import { protectedFunctions } from "../runtime/protected-functions.js";
import { openScope } from "../runtime/scope.js";
import { checkFunction, checkOptions, describeType } from "../runtime/validation.js";
import type { Step } from "./enums.js";
import { BatchFailed, suppressErrors } from "./errors.js";
import { type KinesisRecord, type Message, parseRecord, type SqsRecord } from "./event-records.js";
import { Execution } from "./execution.js";
import { Idempotency } from "./idempotency.js";
import { type Key, normalizeKey } from "./input.js";
import type { RecordHandle } from "./repository.js";
import { rejectGenerator } from "./result.js";
import type { Run } from "./run.js";

/** The options of `batchHandler`. */
export interface BatchOptions<EventRecord> {
  /** Returns a message's key, if a producer may send one operation twice. By default, the id from AWS. */
  key?: (record: EventRecord) => Key;
  /**
   * Set it if the event source enables `ReportBatchItemFailures`. By default the handler throws `BatchFailed`
   * if any message failed, because Lambda would otherwise delete it.
   */
  reportBatchItemFailures?: boolean;
  /** Receives the error of each message that failed. `console.error` by default. */
  onError?: (error: unknown, record: EventRecord) => void;
}

/** Lambda reads it only if the event source enables `ReportBatchItemFailures`. */
export interface BatchResponse {
  /** The messages that failed or did not run. */
  batchItemFailures: { itemIdentifier: string }[];
  /** The unchanged state of a tumbling window. Lambda treats a response without it as a failure. */
  state?: object;
}

function createScheduler(messages: Message[]): BatchScheduler {
  const firstIndexes = new Map<string, number>();
  const groups = Int32Array.from(messages, ({ group }, index) => {
    if (group === undefined) return -1;
    if (!firstIndexes.has(group)) firstIndexes.set(group, index);
    return firstIndexes.get(group) as number;
  });
  return new BatchScheduler(groups);
}

/**
 * Creates a Lambda handler that processes each message of an SQS or Kinesis batch at most once, in order. After a
 * failure, the rest of its FIFO group or shard fails without running.
 * @param idempotency Holds the records, for at least 29 days. It needs a durable store.
 * @param handler Receives one item of the event's `Records`. Its result is not stored.
 * @param options The key of a message, and how failures are reported.
 * @returns The handler, which rejects with `BatchFailed` if a message fails, unless `reportBatchItemFailures` is set.
 * @throws TypeError if `idempotency` has a `MemoryStore`, or an option is unknown or invalid.
 */
export function batchHandler<EventRecord extends SqsRecord | KinesisRecord = SqsRecord>(
  idempotency: Idempotency,
  handler: (record: EventRecord, run: Run) => unknown,
  options: BatchOptions<EventRecord> = {},
): (
  event: { Records: EventRecord[]; window?: object; state?: object },
  context?: { getRemainingTimeInMillis(): number },
) => Promise<BatchResponse> {
  if (!idempotency?.context?.repository?.isDurable) {
    const actual = describeType(idempotency?.options?.store ?? idempotency);
    throw new TypeError(
      `idempotency must use a shared store, as any instance may get a redelivery; got ${actual}`,
    );
  }
  checkFunction("handler", handler);
  checkOptions(options, ["key", "reportBatchItemFailures", "onError"]);
  // A copy, so that the longer retention does not apply to other calls.
  const { context: executionContext } = new Idempotency(idempotency.scope, idempotency.options);
  const { repository } = executionContext;
  repository.config.applyBatchRetention();
  const { releaseOn, marksEffect, onUnknown } = idempotency.options;
  const { key: getKey, reportBatchItemFailures = false, onError = (error) => console.error(error) } = options;
  if (typeof reportBatchItemFailures !== "boolean")
    throw new TypeError(
      `reportBatchItemFailures must be a boolean, got ${describeType(reportBatchItemFailures)}`,
    );
  const notifyError = suppressErrors(onError);
  // With `key`, two consumers can use one key for different operations, so an anonymous handler needs a name too.
  const handlerName = idempotency.context.handlerNames.addName(
    handler.name ||
      (getKey ? `anonymous ${repository.config.computeStableKey(`${handler}`).slice(0, 8)}` : ""),
  );

  function openRecord(record: EventRecord, { key, payload }: Message): RecordHandle {
    if (!getKey) return repository.openRecord(normalizeKey(key), payload, { handler: handlerName });
    const identity = { handler: handlerName, legacyPayload: payload };
    return repository.openRecord(normalizeKey(getKey(record)), extractPayload(payload), identity);
  }

  /** Returns the final step of the message's execution, or `undefined` if `timeoutMs` elapses first. */
  async function processMessage(
    record: EventRecord,
    message: Message,
    timeoutMs: number,
    reportError: typeof notifyError,
  ) {
    const [{ signal }, closeScope] = openScope(timeoutMs, undefined);
    try {
      const execution = new Execution(executionContext, openRecord(record, message), {
        releaseOn,
        marksEffect,
        onUnknown,
        signal,
        isProtected: protectedFunctions.has(handler),
      });
      const step = await new Promise<Step | undefined>((resolve, reject) => {
        signal.addEventListener("abort", () => resolve(undefined));
        execution
          .runToCompletion(async (run) => void rejectGenerator(await handler(record, run)))
          .then(resolve, reject);
      });
      if (step !== "succeeded" && step !== "replay")
        reportError(step ? execution.getError(step) : signal.reason, record);
      return step;
    } catch (error) {
      reportError(error, record);
      return "failed";
    } finally {
      closeScope();
    }
  }

  return async (event, context) => {
    const records = event?.Records;
    if (!Array.isArray(records))
      throw new TypeError(`event.Records must be an array, got ${describeType(records)}`);
    const messages = records.map(parseRecord);
    const scheduler = createScheduler(messages);
    const { clock } = globalState;
    let firstError: unknown;
    const reportError = (error: unknown, record: EventRecord): void => {
      firstError ??= error;
      notifyError(error, record);
    };
    try {
      for (;;) {
        const index = scheduler.pollMessage(context?.getRemainingTimeInMillis() ?? Infinity, clock.now());
        if (index === undefined) break;
        const step = await processMessage(
          records[index] as EventRecord,
          messages[index] as Message,
          scheduler.timeoutMs,
          reportError,
        );
        if (step) scheduler.handleResult(EXECUTION_STEPS.indexOf(step), clock.now());
        else scheduler.handleTimeout(clock.now());
      }
      const itemIdentifiers = Array.from(
        scheduler.getFailedIndexes(),
        (index) => (messages[index] as Message).id,
      );
      if (scheduler.shouldThrow(reportBatchItemFailures))
        throw new BatchFailed(idempotency.scope, itemIdentifiers, firstError);
      const batchItemFailures = itemIdentifiers.map((itemIdentifier) => ({ itemIdentifier }));
      return event.window ? { batchItemFailures, state: event.state ?? {} } : { batchItemFailures };
    } finally {
      scheduler.free();
    }
  };
}
