export {
  FunctionMismatch,
  IdempotencyError,
  InFlight,
  LeaseLost,
  OutcomeUnknown,
  PayloadMismatch,
  ResultLost,
  StoreFull,
  StoreUnavailable,
} from "./errors.js";
export { Idempotency } from "./idempotency.js";
export type { Key } from "./input.js";
export { type Claim, type ClaimTicket, MemoryStore, type MemoryStoreOptions } from "./memory-store.js";
export type {
  Finding,
  IdempotencyOptions,
  RunOptions as IdempotentRunOptions,
} from "./options.js";
export type { UnknownRecord } from "./repository.js";
export type { Codec } from "./result.js";
export type { Run } from "./run.js";
export type { DurableStore, Swap, Swapped, TransactionalStore } from "./store.js";
