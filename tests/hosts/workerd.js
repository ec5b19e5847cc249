// Runs a worker under workerd, on a free port, with a network that reaches only loopback.
//
//   node tests/hosts/workerd.js worker.js [NAME=value ...]
//
// prints the worker's URL and serves until it is terminated or its input closes. Each NAME is in `env`.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import workerd from "workerd";

function generateConfig(
  files,
  { env = {}, objects = {}, disk, date = "2026-01-01", flags = [], v8Flags = [] },
) {
  const modules = files.map(
    (file) => `(name = "${file}", ${file.endsWith(".wasm") ? "wasm" : "esModule"} = embed "${file}")`,
  );
  const bindings = [
    ...Object.entries(env).map(([name, text]) => `(name = "${name}", text = ${JSON.stringify(text)})`),
    ...Object.entries(objects).map(
      ([name, type]) => `(name = "${name}", durableObjectNamespace = "${type}")`,
    ),
  ];
  const namespaces = Object.values(objects).map(
    (type) => `(className = "${type}", uniqueKey = "${type}", enableSql = true)`,
  );
  return `using Workerd = import "/workerd/workerd.capnp";
    const config :Workerd.Config = (
      services = [
        (name = "main", worker = (modules = [${modules}], bindings = [${bindings}],
          ${disk ? `durableObjectNamespaces = [${namespaces}], durableObjectStorage = (localDisk = "disk"),` : ""}
          compatibilityDate = "${date}", compatibilityFlags = ${JSON.stringify(flags)})),
        (name = "internet", network = (allow = ["127.0.0.0/8"])),
        ${disk ? `(name = "disk", disk = (path = ${JSON.stringify(disk)}, writable = true)),` : ""}
      ],
      sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "main")],
      v8Flags = ${JSON.stringify(v8Flags)},
    );`;
}

/**
 * Bundles `entry` as Wrangler does, and returns `{ url, stop }`. `options.objects` maps bindings to
 * Durable Object classes, which are stored in the directory `options.disk`.
 */
export async function startWorker(entry, options = {}) {
  const directory = mkdtempSync(join(tmpdir(), "yanagi-worker-"));
  await build({
    entryPoints: [entry],
    outfile: join(directory, "worker.js"),
    bundle: true,
    format: "esm",
    conditions: ["workerd", "worker", "browser"],
    external: ["node:*", "cloudflare:*"],
    loader: { ".wasm": "copy" },
  });
  const files = ["worker.js", ...readdirSync(directory).filter((file) => file.endsWith(".wasm"))];
  const path = join(directory, "config.capnp");
  writeFileSync(path, generateConfig(files, options));
  const child = spawn(workerd.default, ["serve", "--control-fd=3", path], {
    stdio: ["ignore", "ignore", options.stderr ?? "inherit", "pipe"],
  });
  const exited = once(child, "exit").finally(() => rmSync(directory, { recursive: true }));
  for await (const line of createInterface(child.stdio[3])) {
    const stop = () => {
      child.kill("SIGKILL");
      return exited;
    };
    return { url: `http://127.0.0.1:${JSON.parse(line).port}`, stop };
  }
  throw new Error("workerd did not start");
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const [entry, ...pairs] = process.argv.slice(2);
  const env = Object.fromEntries(pairs.map((pair) => pair.split(/=(.*)/s)));
  const { url, stop } = await startWorker(entry, { env });
  const stopAndExit = () => stop().then(() => process.exit());
  process.on("SIGTERM", stopAndExit).on("SIGINT", stopAndExit).stdin.on("end", stopAndExit).resume();
  console.log(url);
}
