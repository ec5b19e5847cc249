import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import test from "node:test";
import { fileURLToPath } from "node:url";

const SCRIPT = fileURLToPath(new URL("stack-overflow.js", import.meta.url));
const SCENARIOS = {
  "fast-path": "policy.run on the fast path",
  permits: "policy.run with a concurrency limit",
  signal: "policy.run with a signal",
  fetch: "policy.fetch",
  "step-loop": "policy.start and call.report",
  "first-policy": "the first use of the policy module",
  idempotency: "once.run",
  "first-idempotency": "the first use of the idempotency module",
};

for (const [scenario, description] of Object.entries(SCENARIOS)) {
  test(`later calls work after a stack overflow at any depth of ${description}`, () => {
    // Node logs each promise that is rejected with too little stack to track it.
    const options = { encoding: "utf8", maxBuffer: Infinity };
    const { stdout, stderr } = spawnSync(process.execPath, [SCRIPT, scenario], options);
    assert.equal(stdout, "passed\n", stderr.slice(-2000));
  });
}
