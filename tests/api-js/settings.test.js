import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { Policy } from "yanagi";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const EVERY_KEY = JSON.stringify(new Policy({ concurrency: true, rate: true, hedge: true }).settings());

const ACCEPTED = [
  'import { applyEnvironment, Backoff, Breaker, Budget, Policy, type PolicySettings, Reconnect } from "yanagi";',
  'import { parseToml } from "yanagi/toml";',
  'import file from "./policy.json" with { type: "json" };',
  "const policy = new Policy(); new Policy({}); new Policy(file);",
  `new Policy(${EVERY_KEY});`,
  'new Policy({ $schema: "policy.schema.json", name: "stock", retry: { maxAttempts: 3 }, breaker: false });',
  'new Policy({ retry: { max_attempts: "unlimited", base: undefined }, budget: { ratio: "10%" } });',
  'new Policy({ http: { statuses: [429, "5xx"], methods: ["GET"] }, hedge: { after: "p95" } });',
  'new Policy("{}"); new Policy(new Uint8Array()); new Policy(JSON.parse("{}")); new Policy(parseToml(""));',
  'new Policy(policy.settings()); new Policy({ ...policy.settings(), name: "other" });',
  'const inferred = { retry: { jitter: "full" }, breaker: { failure_ratio: false } }; new Policy(inferred);',
  'const settings: PolicySettings = { timeout: { total: "2s" } }; new Policy(settings);',
  'policy.reconfigure(applyEnvironment(file, "STOCK_", {})); policy.derive("other", { retry: false });',
];
const REJECTED = [
  "new Policy({ retry: { max_atempts: 3 } });",
  'new Policy({ name: "stock", retry: { base: "1s", maxAtempts: 3 } });',
  'new Policy({ $schema: "policy.schema.json", retry: { base: "1s", max_atempts: 3 } });',
  'new Policy({ name: "stock", rety: { max_attempts: 3 } });',
  "new Policy({ retry: { base: 200 } });",
  "const misspelled = { retry: { max_atempts: 3 } }; new Policy(misspelled);",
  'const annotated: PolicySettings = { retry: { base: "1s", max_atempts: 3 } };',
  'policy.derive("other", { retry: { max_atempts: 3 } });',
  "policy.reconfigure({ retry: { max_atempts: 3 } });",
  'applyEnvironment({ retry: { max_atempts: 3 } }, "STOCK_");',
  "new Backoff({ retry: { max_atempts: 3 } });",
  "new Reconnect({ retry: { max_atempts: 3 } });",
  "new Breaker({ breaker: { min_cals: 3 } });",
  "new Budget({ budget: { burts: 3 } });",
];

test("tsc rejects exactly the invalid settings", (t) => {
  const directory = mkdtempSync(join(tmpdir(), "yanagi-"));
  t.after(() => rmSync(directory, { recursive: true }));
  mkdirSync(join(directory, "node_modules"));
  symlinkSync(ROOT, join(directory, "node_modules/yanagi"));
  const lines = [...ACCEPTED, ...REJECTED];
  writeFileSync(join(directory, "policy.json"), EVERY_KEY);
  writeFileSync(join(directory, "program.mts"), lines.join("\n"));
  const options = "--strict --exactOptionalPropertyTypes --noEmit --skipLibCheck --module nodenext".split(
    " ",
  );
  const { stdout } = spawnSync(join(ROOT, "node_modules/.bin/tsc"), [...options, "program.mts"], {
    cwd: directory,
    encoding: "utf8",
  });
  const numbers = new Set(Array.from(stdout.matchAll(/^program\.mts\((\d+),/gm), (match) => match[1]));
  const rejected = Array.from(numbers, (number) => lines[number - 1]);
  assert.deepEqual(rejected, REJECTED, stdout);
});
