import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { startWorker } from "../hosts/workerd.js";

export const resolvePath = (path) => fileURLToPath(new URL(path, import.meta.url));

/** Starts a program that prints its URL, replies to each input line with a line of JSON, and exits when stdin closes. */
export async function startProcess(command, ...args) {
  const child = spawn(command, args, { stdio: ["pipe", "pipe", "inherit"] });
  const exited = once(child, "exit");
  const stop = async () => {
    child.stdin.end();
    await exited;
  };
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const readLine = async () =>
    (await lines.next()).value ?? assert.fail(`${args} exited; see its log on stderr`);
  const sendCommand = async (...tokens) => {
    child.stdin.write(`${tokens.join(" ")}\n`);
    return JSON.parse(await readLine());
  };
  return { url: await readLine(), sendCommand, stop };
}

export const startServer = (...args) => startProcess("python3", resolvePath("../servers/run.py"), ...args);

/** Starts workerd with the module `entry`. `killAndRestart` keeps its storage directory. */
export async function startWorkerd(entry = resolvePath("workerd-entry.js")) {
  const disk = mkdtempSync(join(tmpdir(), "yanagi-objects-"));
  const options = { objects: { RECORDS: "IdempotencyRecords" }, disk, flags: ["nodejs_compat"] };
  let worker = await startWorker(entry, options);
  return {
    get url() {
      return worker.url;
    },
    async killAndRestart() {
      await worker.stop();
      worker = await startWorker(entry, options);
    },
    stop: () => worker.stop().then(() => rmSync(disk, { recursive: true })),
  };
}
