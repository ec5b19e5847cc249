import { globalState } from "./global-state.js";

export type Seed = number | bigint;

export function validateSeed(seed: Seed | undefined): bigint | undefined {
  if (seed === undefined) return seed;
  if (typeof seed === "bigint" || Number.isInteger(seed)) return BigInt(seed);
  throw new TypeError(`seed must be an integer, got ${String(seed)}`);
}

/**
 * Returns `seed`, the global seed or a random one. Call it lazily, since Workers have no randomness at module
 * scope. Jitter needs no secure generator, and Node takes longer to load `crypto` than to start the module.
 */
export const resolveSeed = (seed: bigint | undefined): bigint =>
  seed ?? BigInt(globalState.seed ?? Math.floor(Math.random() * 2 ** 53));

/** Browsers do not provide `randomUUID` to pages served over plain HTTP. */
export const generateId = (): string =>
  crypto.randomUUID?.() ?? crypto.getRandomValues(new Uint32Array(4)).join("-");

const HEX_DIGITS = "0123456789abcdef";
const IDS_PER_SUFFIX = 256;
let idCount = 0;
let idSuffix = "";

/**
 * Returns a unique id for the events of a call. A random id costs as much as the rest of a call, so consecutive
 * ids differ only in their first two digits. Use `generateId` for an id that must be unpredictable.
 */
export function generateEventId(): string {
  if (idCount === 0) idSuffix = generateId().slice(2);
  idCount = (idCount + 1) % IDS_PER_SUFFIX;
  return HEX_DIGITS.charAt(idCount >> 4) + HEX_DIGITS.charAt(idCount & 15) + idSuffix;
}
