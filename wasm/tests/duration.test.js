import assert from "node:assert/strict";
import test from "node:test";
import { parseDurationMs } from "../lib/esm/runtime/duration.js";

test("a duration must have a unit", () => {
  assert.equal(parseDurationMs("ttl", "1.5s"), 1500);
  assert.throws(() => parseDurationMs("ttl", 5), { name: "ConfigError", key: "ttl" });
  assert.throws(() => parseDurationMs("ttl", "5"), /ttl: "5" is not allowed/);
});
