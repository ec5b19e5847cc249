// The size of a minified bundle, and the CPU time from loading it to the end of a first call.

import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { buildSync } from "esbuild";
import { computeMedian, printTable } from "./harness.js";

const YANAGI_SOURCE =
  'import { Policy } from "yanagi"; globalThis.first = () => new Policy().run(() => 1, { on: [] });';
const PEER_SOURCE = `import * as c from "cockatiel"; globalThis.first = () => c.wrap(
  c.retry(c.handleAll, { maxAttempts: 3, backoff: new c.ExponentialBackoff() }),
  c.circuitBreaker(c.handleAll, { halfOpenAfter: 500, breaker: new c.SamplingBreaker({ threshold: 0.9, duration: 30000 }) }),
  c.timeout(10000, c.TimeoutStrategy.Aggressive)).execute(() => 1);`;

function buildBundle(contents, conditions = []) {
  const stdin = { contents, resolveDir: fileURLToPath(new URL(".", import.meta.url)) };
  const options = {
    bundle: true,
    minify: true,
    format: "esm",
    write: false,
    outdir: "out",
    loader: { ".wasm": "copy" },
  };
  return buildSync({ stdin, conditions, ...options }).outputFiles;
}

function measureStartupMs(code) {
  const script = `const code = require("fs").readFileSync(0, "utf8"); const start = process.cpuUsage();
    new Function(code)(); first().then(() => { const { user, system } = process.cpuUsage(start); console.log((user + system) / 1000); process.exit(); });`;
  return Number(execFileSync(process.execPath, ["-e", script], { input: code }));
}

const formatGzippedKilobytes = (files) =>
  (files.reduce((sum, { contents }) => sum + gzipSync(contents, { level: 9 }).length, 0) / 1000).toFixed(1);
const [ours, theirs] = [buildBundle(YANAGI_SOURCE), buildBundle(PEER_SOURCE)];
const rounds = Array.from({ length: 15 }, () => [ours, theirs].map(([{ text }]) => measureStartupMs(text)));
const formatStartupMs = (side) => computeMedian(rounds.map((round) => round[side])).toFixed(1);
printTable(
  ["Bundle", "Gzipped, kB", "Ready in a new Node process, CPU ms"],
  [
    ["Policy with fetch, WebAssembly inlined", formatGzippedKilobytes(ours), formatStartupMs(0)],
    [
      "The same for Workers, with a .wasm file",
      formatGzippedKilobytes(buildBundle(YANAGI_SOURCE, ["workerd"])),
      "",
    ],
    ["cockatiel retry + breaker + timeout", formatGzippedKilobytes(theirs), formatStartupMs(1)],
  ],
);
