// Builds the package in wasm/lib from wasm-bindgen's output in build/wasm and the TypeScript in wasm/ts.

import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";
import { generateConstants, removeConstants } from "./constants.js";
import { assignShortNames, renameInBindings } from "./export-names.js";

const MODULES = ["core", "fleet", "idempotency"];
const BINDGEN_OUTPUT = "build/wasm";
const GENERATED_SOURCES = "wasm/ts/generated";
const TEXT_CODEC_IMPORT = 'import { TextDecoder, TextEncoder } from "../native/text.js";';
const [ESM, CJS, WORKERD, EDGE_LIGHT] = ["esm", "cjs", "workerd", "edge-light"].map(
  (target) => `wasm/lib/${target}`,
);

const runTool = (name, ...args) => execFileSync(`node_modules/.bin/${name}`, args, { stdio: "inherit" });
const getModifiedTime = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
const listFiles = (directory, suffix) =>
  readdirSync(directory, { recursive: true }).filter((file) => file.endsWith(suffix));

const readShortNames = (name) => assignShortNames(readFileSync(`${BINDGEN_OUTPUT}/${name}_bg.wasm`));

async function optimiseModule(name) {
  const [input, optimised, output] = ["_bg", "_opt", ""].map(
    (suffix) => `${BINDGEN_OUTPUT}/${name}${suffix}.wasm`,
  );
  const sources = [input, "wasm/scripts/stack-checks.js", "wasm/scripts/export-names.js"];
  if (getModifiedTime(output) < Math.max(...sources.map(getModifiedTime))) {
    runTool(
      "wasm-opt",
      "-Os",
      "--strip-debug",
      "--strip-producers",
      "--strip-target-features",
      input,
      "-o",
      optimised,
    );
    // Loading binaryen takes a second, so skip it when only TypeScript has changed.
    const { addStackChecks } = await import("./stack-checks.js");
    writeFileSync(output, addStackChecks(readFileSync(optimised), readShortNames(name)));
  }
}

/** Returns wasm-bindgen's JavaScript for the module `name`, with the changes that the package needs. */
function adaptBindings(name) {
  const bindings = renameInBindings(
    readFileSync(`${BINDGEN_OUTPUT}/${name}.js`, "utf8"),
    readShortNames(name),
  );
  // Next.js compiles a module in another realm, so `instanceof` would take it for bytes.
  const realmSafeBindings = bindings.replace(
    "!(module instanceof WebAssembly.Module)",
    "ArrayBuffer.isView(module)",
  );
  if (realmSafeBindings === bindings) throw new Error(`${name}.js has no instanceof check to replace`);
  return `${TEXT_CODEC_IMPORT}\n${realmSafeBindings}`;
}

function buildEsm() {
  for (const directory of [GENERATED_SOURCES, `${ESM}/generated`]) {
    mkdirSync(directory, { recursive: true });
    for (const name of MODULES) {
      const declarations = readFileSync(`${BINDGEN_OUTPUT}/${name}.d.ts`, "utf8");
      writeFileSync(`${GENERATED_SOURCES}/${name}.constants.ts`, generateConstants(declarations));
      // The declarations use `Symbol.dispose`, which a user's `lib` may lack.
      const types = `/// <reference lib="esnext.disposable" />\n${removeConstants(declarations)}`;
      writeFileSync(`${directory}/${name}.d.ts`, types);
      writeFileSync(`${directory}/${name}.source.d.ts`, "export const source: string | object;\n");
    }
  }
  for (const name of MODULES) {
    const hex = readFileSync(`${BINDGEN_OUTPUT}/${name}.wasm`, "hex");
    writeFileSync(`${ESM}/generated/${name}.js`, adaptBindings(name));
    writeFileSync(`${ESM}/generated/${name}.source.js`, `export const source = "${hex}";\n`);
  }
  runTool("tsc", "--project", "wasm");
}

// For hosts that cannot `require` an ES module.
function buildCjs() {
  const entryPoints = listFiles(ESM, ".js").map((file) => `${ESM}/${file}`);
  buildSync({ entryPoints, outdir: CJS, format: "cjs", platform: "node", logLevel: "error" });
  for (const file of listFiles(ESM, ".d.ts")) cpSync(`${ESM}/${file}`, `${CJS}/${file}`);
  writeFileSync(`${CJS}/package.json`, '{ "type": "commonjs", "sideEffects": false }\n');
}

/** For hosts that cannot compile WebAssembly at run time. `getSpecifier(name)` returns the module's import path. */
function buildWithStaticImports(directory, getSpecifier) {
  cpSync(ESM, directory, { recursive: true, filter: (path) => !path.endsWith(".d.ts") });
  for (const name of MODULES) {
    const text = `import module from "${getSpecifier(name)}";\nexport const source = module;\n`;
    writeFileSync(`${directory}/generated/${name}.source.js`, text);
  }
}

function buildWorkerd() {
  buildWithStaticImports(WORKERD, (name) => `./${name}.wasm`);
  for (const name of MODULES) cpSync(`${BINDGEN_OUTPUT}/${name}.wasm`, `${WORKERD}/generated/${name}.wasm`);
}

// Vercel requires the `?module` suffix.
const buildEdgeLight = () =>
  buildWithStaticImports(EDGE_LIGHT, (name) => `../../workerd/generated/${name}.wasm?module`);

process.chdir(fileURLToPath(new URL("../..", import.meta.url)));
rmSync("wasm/lib", { recursive: true, force: true });
for (const name of MODULES) await optimiseModule(name);
buildEsm();
buildCjs();
buildWorkerd();
buildEdgeLight();
