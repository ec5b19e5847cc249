// Converts the comments that `export_constants!` adds to wasm-bindgen's type declarations into TypeScript.

const DECLARATION = /^\/\/ constant (\w+) (integer|string|list) <(.*)>$/gm;

function formatValue(kind, text) {
  if (kind === "list") return `${JSON.stringify(text.split("\t"))} as const`;
  return kind === "string" ? JSON.stringify(text) : text;
}

/** Returns the source of a module that exports each constant in `declarations`. */
export function generateConstants(declarations) {
  const exports = Array.from(
    declarations.matchAll(DECLARATION),
    ([, name, kind, text]) => `export const ${name} = ${formatValue(kind, text)};\n`,
  );
  return `// Generated from \`export_constants!\` in the Rust source.\n${exports.sort().join("")}export {};\n`;
}

export const removeConstants = (declarations) => declarations.replace(DECLARATION, "");
