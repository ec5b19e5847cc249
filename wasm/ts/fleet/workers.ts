// Workers cancel a request's I/O when its response is complete, unless `waitUntil` covers it.

import { isolatesRequests } from "../native/core.js";

/** It is a variable, so that a bundler for another host does not try to resolve it. */
const WORKERS_MODULE = ["cloudflare", "workers"].join(":");

type WaitUntil = (work: Promise<unknown>) => void;
let waitUntil: WaitUntil | undefined;

/**
 * Lets `work` finish after the current request has ended. Where that is not possible, the core abandons the
 * cancelled exchange and a later call starts another.
 */
export function keepRequestAlive(work: Promise<void>): void {
  if (!isolatesRequests) return;
  const register = async (): Promise<void> => {
    waitUntil ??= (await import(/* webpackIgnore: true */ /* @vite-ignore */ WORKERS_MODULE)).waitUntil;
    waitUntil?.(work);
  };
  register().catch(() => {});
}
