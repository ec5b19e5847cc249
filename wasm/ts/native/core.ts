import { BUFFER_REGISTER, REGISTER_COUNT, UNLIMITED } from "../generated/core.constants.js";
import { get_registers_address, initSync } from "../generated/core.js";
import { source } from "../generated/core.source.js";
import { createLoader } from "./loader.js";
import { TextDecoder } from "./text.js";

/** Instantiates the module on the first call. Call it before any function of `generated/core.js`. */
export const loadCore = createLoader(initSync, source);

/**
 * Throws the host's stack overflow error now, or guarantees that the runtime's synchronous code will not.
 * Call it before a sequence of state changes that must not be interrupted, and never within one.
 */
export const reserveStack = (): void => loadCore().reserve_stack();

/** True in Workers and edge runtimes, which cancel a request's timers and abandon its calls when the request ends. */
export const isolatesRequests = typeof source !== "string";

export const isNode = !isolatesRequests && /^Node/.test(globalThis.navigator?.userAgent ?? "Node");

let view = new Int32Array(0);

/** Returns the fields of the latest result. Read them before calling user code, which may overwrite them. */
export function getRegisters(): Int32Array & Record<0 | 1 | 2 | 3 | 4 | 5, number> {
  // Growing the memory detaches the view's buffer.
  if (view[0] === undefined)
    view = new Int32Array(loadCore().memory.buffer, get_registers_address(), REGISTER_COUNT);
  return view as never;
}

/** Returns a copy of the first `length` bytes of the return buffer. */
export const readReturnBytes = (length: number): Uint8Array =>
  new Uint8Array(loadCore().memory.buffer, getRegisters()[BUFFER_REGISTER] >>> 0, length).slice();

const decoder = /* @__PURE__ */ new TextDecoder("utf-8", { ignoreBOM: true });
export const readReturnText = (length: number): string =>
  length ? decoder.decode(readReturnBytes(length)) : "";

// `UNLIMITED` is -1 as a signed word.
export const fromWord = (word: number): number => ((word | 0) === -1 ? Infinity : word >>> 0);
export const fromOptionalWord = (word: number): number | undefined => (word === -1 ? undefined : word >>> 0);
export const toWord = (ms: number): number => (ms === Infinity ? -1 : Math.min(ms, UNLIMITED - 1));

/** Returns a registry that calls `release` for each collected object, or `undefined` in older Workers. */
export function createFinalizer<Held>(release: (held: Held) => void): FinalizationRegistry<Held> | undefined {
  return globalThis.FinalizationRegistry && new FinalizationRegistry(release);
}
