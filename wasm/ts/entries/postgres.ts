export { PostgresStore, type PostgresStoreOptions } from "../idempotency/stores/postgres.js";
export { NotWriter, RolledBack } from "../postgres/errors.js";
export {
  FailoverPool,
  type FailoverPoolOptions,
  type StatementOptions,
  type TransactionOptions,
} from "../postgres/failover-pool.js";
