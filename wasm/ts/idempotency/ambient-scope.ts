// Finds the handlers that enclose a policy call, so that its writes are recorded whatever its signal.

import type { AsyncLocalStorage } from "node:async_hooks";
import { createAsyncStorage } from "../runtime/async-storage.js";
import { type CallRecorder, globalState } from "../runtime/global-state.js";
import { listScopes } from "../runtime/scope.js";
import type { ActiveRun } from "./run.js";

/** Null if the host has no `AsyncLocalStorage`. */
let storage: AsyncLocalStorage<readonly ActiveRun[]> | null | undefined;
/** Every running handler, if `storage` is null. */
const runningHandlers = new Set<ActiveRun>();

/** An asynchronous context can outlive its handler. */
const listEnclosingRuns = (): ActiveRun[] => storage?.getStore()?.filter((run) => !run.isClosed) ?? [];

/** `parent` is the scope of the call's signal. If that names no handler, the call may belong to any. */
function listPossibleRuns(parent: CallRecorder | undefined): ActiveRun[] {
  const [runs, scopes] = [[...runningHandlers], listScopes(parent)];
  return runs.some((run) => scopes.includes(run.scope)) ? [] : runs;
}

export function getAmbientScope(parent?: CallRecorder): CallRecorder | undefined {
  const scopes = (storage ? listEnclosingRuns() : listPossibleRuns(parent)).map((run) => run.scope);
  if (scopes.length <= 1) return scopes[0];
  return {
    parent: undefined,
    handleWrite(ending) {
      for (const scope of scopes) scope.handleWrite(ending);
    },
    handleCallEnd(ending) {
      for (const scope of scopes) scope.handleCallEnd(ending);
    },
  };
}

function createStorage(): AsyncLocalStorage<readonly ActiveRun[]> | null {
  globalState.getAmbientScope = getAmbientScope;
  return createAsyncStorage();
}

/** Calls `callback` with `run`. Call `exitScope` when it has ended. */
export function runInScope(run: ActiveRun, callback: (run: ActiveRun) => unknown): unknown {
  if (storage === undefined) storage = createStorage();
  if (storage) return storage.run([...listEnclosingRuns(), run], callback, run);
  runningHandlers.add(run);
  return callback(run);
}

export function exitScope(run: ActiveRun): void {
  if (!storage) runningHandlers.delete(run);
}
