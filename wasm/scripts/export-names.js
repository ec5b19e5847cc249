// Shortens the names of a WebAssembly module's exports. A minifier cannot, and a bundle has each name twice.

/** Returns a map from each function that the module in `bytes` exports to its short name. */
export function assignShortNames(bytes) {
  const exports = WebAssembly.Module.exports(new WebAssembly.Module(bytes));
  const functions = exports.filter(({ kind }) => kind === "function");
  return new Map(functions.map(({ name }, index) => [name, `_${index.toString(36)}`]));
}

/** Returns wasm-bindgen's `bindings`, with each export that they use renamed according to `shortNames`. */
export const renameInBindings = (bindings, shortNames) =>
  bindings.replace(/\bwasm\.(\w+)/g, (match, name) =>
    shortNames.has(name) ? `wasm.${shortNames.get(name)}` : match,
  );
