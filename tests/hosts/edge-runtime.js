// Runs a module in Vercel's edge runtime, where compiling WebAssembly is forbidden.

import { AsyncLocalStorage } from "node:async_hooks";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { EdgeRuntime } from "edge-runtime";
import { build } from "esbuild";

/** Returns a plugin that compiles each `.wasm?module` import into `modules`, as Vercel does before it deploys. */
const createWasmPlugin = (modules) => ({
  name: "wasm-module",
  setup(bundler) {
    bundler.onResolve({ filter: /\.wasm\?module$/ }, ({ path, resolveDir }) => ({
      path: join(resolveDir, path.replace("?module", "")),
      namespace: "wasm-module",
    }));
    bundler.onLoad({ filter: /./, namespace: "wasm-module" }, ({ path }) => ({
      contents: `export default wasmModules[${modules.push(new WebAssembly.Module(readFileSync(path))) - 1}];`,
    }));
  },
});

/** Next.js defines the methods of `process`, but they throw. */
const RESTRICTED_PROCESS = {
  env: {},
  getBuiltinModule() {
    throw new Error("process.getBuiltinModule is not supported in the edge runtime");
  },
};

/** Bundles `entry`, and returns the result of its export `runEdgeChecks(url)`. */
export async function runInEdgeRuntime(entry, url) {
  const wasmModules = [];
  const { outputFiles } = await build({
    entryPoints: [entry],
    bundle: true,
    write: false,
    globalName: "entry",
    conditions: ["edge-light", "worker", "browser"],
    plugins: [createWasmPlugin(wasmModules)],
  });
  const runtime = new EdgeRuntime({
    codeGeneration: { strings: false, wasm: false },
    extend: (context) =>
      Object.assign(context, { wasmModules, AsyncLocalStorage, process: RESTRICTED_PROCESS }),
    initialCode: outputFiles[0].text,
  });
  return JSON.parse(await runtime.evaluate(`entry.runEdgeChecks("${url}").then(JSON.stringify)`));
}
