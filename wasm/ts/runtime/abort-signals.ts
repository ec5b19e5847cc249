// Calls that share a signal share one listener, since Node warns when a signal has more than ten.

import { createFinalizer, isNode } from "../native/core.js";

interface Watcher {
  handleAbort(): void;
}

const watchers = new WeakMap<AbortSignal, Set<Watcher>>();

function dispatchAbort(this: AbortSignal): void {
  for (const watcher of watchers.get(this) ?? []) watcher.handleAbort();
}

export function watchSignal(signal: AbortSignal, watcher: Watcher): void {
  const signalWatchers = watchers.get(signal) ?? new Set();
  if (signalWatchers.size === 0) {
    watchers.set(signal, signalWatchers);
    signal.addEventListener("abort", dispatchAbort);
  }
  signalWatchers.add(watcher);
}

export function unwatchSignal(signal: AbortSignal, watcher: Watcher): void {
  const signalWatchers = watchers.get(signal);
  if (signalWatchers?.delete(watcher) && signalWatchers.size === 0)
    signal.removeEventListener("abort", dispatchAbort);
}

const watcherFinalizer = createFinalizer<[AbortSignal, Watcher]>((held) => unwatchSignal(...held));

/** Returns a signal that aborts with `controller` or `outer`. The caller must keep `controller` alive. */
export function combineSignals(controller: AbortController, outer: AbortSignal): AbortSignal {
  // In Node 20, each `AbortSignal.any` leaks an entry in `outer`. Vercel's edge runtime does not have it.
  if (!isNode && "any" in AbortSignal) return AbortSignal.any([controller.signal, outer]);
  if (outer.aborted) {
    controller.abort(outer.reason);
    return controller.signal;
  }
  const watcher = createWeakWatcher(new WeakRef(controller), outer);
  watchSignal(outer, watcher);
  watcherFinalizer?.register(controller, [outer, watcher]);
  return controller.signal;
}

const createWeakWatcher = (controller: WeakRef<AbortController>, outer: AbortSignal): Watcher => ({
  handleAbort: () => controller.deref()?.abort(outer.reason),
});
