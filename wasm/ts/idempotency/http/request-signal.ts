import { getScope, Scope } from "../../runtime/scope.js";
import type { ActiveRun } from "../run.js";

/**
 * Replaces `request.signal` with a signal that a client disconnect does not abort until the returned function is
 * called. A client that times out retries with the same key, and cancelling the handler's calls would leave the
 * outcome unknown. The signal of a server middleware already defers a disconnect.
 */
export function deferDisconnect(request: { signal?: AbortSignal }, run: ActiveRun): () => void {
  const { signal } = request;
  if (!signal?.addEventListener || getScope(signal)) return () => {};
  const scope = new Scope(run.scope.clock, Infinity, run.signal);
  Object.defineProperty(request, "signal", { configurable: true, get: () => scope.signal });
  return () => {
    if (signal.aborted) scope.abort(signal.reason);
    else signal.addEventListener("abort", () => scope.abort(signal.reason));
  };
}
