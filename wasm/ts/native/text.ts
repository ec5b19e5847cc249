/** Jest's jsdom environment hides Node's globals. The generated bindings import these too. */
const host = globalThis.TextEncoder ? globalThis : globalThis.process.getBuiltinModule("node:util");

export const { TextDecoder, TextEncoder } = host as typeof globalThis;
