export { type BatchOptions, type BatchResponse, batchHandler } from "../idempotency/batch.js";
export { BatchFailed } from "../idempotency/errors.js";
export type { KinesisRecord, SqsRecord } from "../idempotency/event-records.js";
