export { IdempotencyRecords } from "../idempotency/stores/durable-object.js";
export { DurableObjectStore } from "../idempotency/stores/durable-object-store.js";
