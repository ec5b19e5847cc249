/** The export that `wasm/scripts/stack-checks.js` adds. */
export interface StackChecks {
  /** Throws the host's stack overflow error, unless there is space to run our code and to call any export. */
  reserve_stack(): void;
}

/** This many arguments take more stack than instantiating a module does. */
const STACK_PROBE_ARGUMENT_COUNT = 8192;

/**
 * Returns a function that instantiates a WebAssembly module on its first call, and returns its exports.
 * `source` is the module in hexadecimal, or a compiled module if the host forbids compilation.
 */
export function createLoader<Exports>(
  initSync: (options: { module: BufferSource | WebAssembly.Module }) => Exports,
  source: string | object,
): () => Exports & StackChecks {
  let exports: (Exports & StackChecks) | undefined;
  const instantiate = (): Exports & StackChecks => {
    // A stack overflow inside `initSync` would leave the module half initialised, so overflow here instead.
    Reflect.apply(Object, undefined, Array(STACK_PROBE_ARGUMENT_COUNT));
    return initSync({ module: typeof source === "string" ? decodeHex(source) : source }) as never;
  };
  return () => (exports ??= instantiate());
}

/** Base64 is shorter than hexadecimal, but is a sixth larger after gzip. */
function decodeHex(hex: string): BufferSource {
  const { fromHex } = Uint8Array as { fromHex?: (hex: string) => BufferSource };
  // The last fallback takes several milliseconds.
  return (
    fromHex?.(hex) ??
    globalThis.Buffer?.from(hex, "hex") ??
    Uint8Array.from(hex.match(/../g) ?? [], (digits) => Number.parseInt(digits, 16))
  );
}
