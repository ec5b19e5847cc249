import { DurableRepository } from "./durable-repository.js";
import { StoreUnavailable } from "./errors.js";
import { Execution, type ExecutionContext } from "./execution.js";
import type { EncodedPayload } from "./input.js";
import type { Codec } from "./result.js";
import type { Run } from "./run.js";
import type { DurableStore, TransactionalStore } from "./store.js";

/** Claims the key, runs the handler and completes the record in one transaction of `store`. */
export async function runInTransaction<Client, T>(
  store: TransactionalStore<Client>,
  context: ExecutionContext,
  { key, payload, codec }: { key: string; payload: EncodedPayload; codec: Codec | undefined },
  handler: (client: Client, run: Run) => T | PromiseLike<T>,
): Promise<T> {
  const { scope, config, storeTimeoutMs } = context.repository;
  let hasBegun = false;
  const runExecution = async (client: Client, transactionStore: DurableStore): Promise<T> => {
    hasBegun = true;
    let hasEnded = false;
    // An operation that timed out must not send another swap, which would run outside the transaction.
    const guardedStore: DurableStore = {
      swap: (swap) =>
        hasEnded ? Promise.reject(new Error("the transaction has ended")) : transactionStore.swap(swap),
      unfinished: () => transactionStore.unfinished(),
      now: () => transactionStore.now?.() ?? Date.now(),
    };
    const record = new DurableRepository(guardedStore, scope, config, storeTimeoutMs).openRecord(
      key,
      payload,
      { handler: context.handlerNames.addName(handler.name) },
    );
    const execution = new Execution(context, record, { codec, inTransaction: true });
    const step = await execution.runToCompletion((run) => handler(client, run));
    hasEnded = true;
    return execution.getResult(step) as T;
  };
  try {
    return await store.transaction(runExecution);
  } catch (error) {
    throw hasBegun ? error : new StoreUnavailable(scope, key, error);
  }
}
