// Installs the packed package outside the checkout, and runs it in each host with no configuration.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test, { after, before } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify, stripVTControlCharacters } from "node:util";
import express from "express";
import { chromium } from "playwright-core";
import webpack from "webpack";
import { Policy } from "yanagi";
import { getClosedPortUrl } from "../../wasm/tests/support.js";
import { runInEdgeRuntime } from "./edge-runtime.js";
import { startWorker } from "./workerd.js";

const resolvePath = (path) => fileURLToPath(new URL(path, import.meta.url));
const OFFLINE_ENV = { DENO_NO_UPDATE_CHECK: "1", DO_NOT_TRACK: "1", npm_config_update_notifier: "false" };
const [directories, cleanups] = [[], []];
let app, server, url, browser;

async function runProgram(cwd, program, ...args) {
  return (await promisify(execFile)(program, args, { cwd, env: { ...process.env, ...OFFLINE_ENV } })).stdout;
}

async function installPackage(source) {
  const directory = mkdtempSync(join(tmpdir(), "yanagi-app-"));
  directories.push(directory);
  cpSync(resolvePath("app"), directory, { recursive: true });
  writeFileSync(join(directory, "package.json"), '{ "type": "module" }');
  await runProgram(directory, "npm", "install", "--no-audit", "--no-fund", "--prefer-offline", source);
  return directory;
}

before(async () => {
  app = await installPackage(process.env.PACKAGE);
  const bodies = new Map();
  let streamingResponse;
  const closed = await getClosedPortUrl({ after: (cleanup) => cleanups.push(cleanup) });
  server = express()
    .all("/flaky/:id", express.text({ type: () => true }), ({ params, body = "" }, response) => {
      if (bodies.has(params.id))
        response.send(bodies.get(params.id) === body ? `same ${body !== ""}` : "changed");
      else response.sendStatus(503);
      bodies.set(params.id, body);
    })
    .get("/down", (_, response) => response.sendStatus(503))
    .get("/stream", (_, response) => {
      streamingResponse = response;
      response.write("slow");
    })
    .get("/end-stream", (_, response) => response.end(void streamingResponse.end(" body")))
    .get("/busy", (_, response) => response.sendStatus(429))
    .post("/see-other", (_, response) => response.redirect(303, "/busy"))
    .get("/closed", (_, response) => response.send(closed))
    .use(express.static(app))
    .listen(0, "127.0.0.1");
  // Closing an idle connection would race with a client that is about to use it.
  server.keepAliveTimeout = 0;
  await once(server, "listening");
  url = `http://127.0.0.1:${server.address().port}`;
  browser = await chromium.launch({
    executablePath: (await runProgram(app, "which", "chromium")).trim(),
    args: [
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      "--no-first-run",
    ],
  });
});

after(async () => {
  await browser?.close();
  server?.close().closeAllConnections();
  for (const cleanup of cleanups) cleanup();
  for (const directory of directories) rmSync(directory, { recursive: true });
});

const EXPECTED = {
  fingerprint: new Policy().fingerprint,
  run: 3,
  timeout: "TimeoutError outcome_unknown 1",
  get: "200 success 2 same false",
  request: "same true",
  form: "same true",
  post: "503 outcome_unknown 1",
  redirect: "429 outcome_unknown 1 true",
  gateway: "503 false",
  once: [1, 1],
  stackOverflow: [true, 0],
  bodies: ["same false", "same false"],
  stream: [1, 2],
  poll: 3,
  plainPort: "permanent",
  refused: "attempts",
};
/** Browsers and Workers do not report whether a failed request was sent, so a POST is not retried. */
const EXPECTED_WITH_OPAQUE_ERRORS = { ...EXPECTED, plainPort: "outcome_unknown", refused: "outcome_unknown" };

const COMMANDS = {
  "Node, import": ["node", "command.js"],
  "Node, require": ["node", "command.cjs"],
  "Node, require of the CommonJS build": ["node", "--no-experimental-require-module", "command.cjs"],
  Deno: [resolvePath("node_modules/.bin/deno"), "run", "--allow-net=127.0.0.1", "--no-remote", "command.js"],
  Bun: [resolvePath("node_modules/.bin/bun"), "--no-install", "command.js"],
};
for (const [name, command] of Object.entries(COMMANDS)) {
  test(`the package works in ${name}`, async () =>
    assert.deepEqual(JSON.parse(await runProgram(app, ...command, url)), EXPECTED));
}

for (const name of ["Deno", "Bun"]) {
  test(`a response body can outlive the handler on ${name}'s built-in server`, async () => {
    assert.equal(
      stripVTControlCharacters(await runProgram(app, ...COMMANDS[name].with(-1, "serve.js"), url)),
      "slow body true\n",
    );
  });
}

for (const date of ["2023-07-01", "2026-01-01"]) {
  test(`the package works in workerd with the compatibility date ${date}`, async (t) => {
    const worker = await startWorker(join(app, "worker.js"), { env: { SERVER: url }, date });
    t.after(worker.stop);
    for (let request = 0; request < 2; request++)
      assert.deepEqual(await (await fetch(worker.url)).json(), EXPECTED_WITH_OPAQUE_ERRORS);
  });
}

test("the package works in Vercel's edge runtime", async () => {
  const expected = { ...EXPECTED, limited: "nested", sharedState: "open" };
  assert.deepEqual(await runInEdgeRuntime(join(app, "edge.js"), url), expected);
});

async function checkPage(t, path) {
  const page = await browser.newPage();
  t.after(() => page.close());
  page.setDefaultTimeout(300_000);
  await page.goto(url + path);
  assert.deepEqual(await page.evaluate("result"), EXPECTED_WITH_OPAQUE_ERRORS);
  return page;
}

test("the package works unbundled in Chromium, and retries a POST made offline", async (t) => {
  const page = await checkPage(t, "/plain.html");
  await page.context().setOffline(true);
  await page.waitForFunction("!navigator.onLine");
  const post = 'new Policy({ retry: { base: "1ms" } }).fetch("/down", { method: "POST" }).catch(ending)';
  const { attempts, unknown } = await page.evaluate(post);
  assert.deepEqual([attempts, unknown], [4, false]);
});

test("the package works when bundled by Vite", async (t) => {
  await runProgram(app, resolvePath("node_modules/.bin/vite"), "build", "--base", "./", "--outDir", "vite");
  await checkPage(t, "/vite/");
});

test("the package works when bundled by webpack", async (t) => {
  const stats = await promisify(webpack)({
    mode: "production",
    context: app,
    entry: "./page.js",
    output: { path: join(app, "webpack"), filename: "page.js" },
  });
  assert.deepEqual(stats.compilation.errors, []);
  cpSync(join(app, "index.html"), join(app, "webpack/index.html"));
  await checkPage(t, "/webpack/");
});

test("the types check from ESM and CommonJS, and the schema resolves", async () => {
  cpSync(join(app, "types.ts"), join(app, "types.cts"));
  const tsc = resolvePath("../../node_modules/.bin/tsc");
  const checked = runProgram(
    app,
    tsc,
    "--strict",
    "--noEmit",
    "--module",
    "node16",
    "--target",
    "es2022",
    "types.ts",
    "types.cts",
  );
  await checked.catch(({ stdout }) => assert.fail(stdout));
  const path = await runProgram(app, "node", "-p", 'require.resolve("yanagi/policy.schema.json")');
  assert.ok(JSON.parse(readFileSync(path.trim())).properties.retry);
});

test("the package installs from a git URL", async () => {
  const directory = await installPackage(`git+file://${resolvePath("../..")}`);
  assert.deepEqual(JSON.parse(await runProgram(directory, "node", "command.js", url)), EXPECTED);
});
