// Replays tests/conformance/stores through the binding.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import {
  checkRedisEviction,
  computeClockOffset,
  isClockReadingStale,
} from "../../lib/esm/generated/idempotency.js";
import { load } from "../../lib/esm/idempotency/native.js";

const scenarios = JSON.parse(
  readFileSync(new URL("../../../tests/conformance/stores/scenarios.json", import.meta.url)),
);
load();

for (const { name, server_ms, resolution_ms, sent_ms, received_ms, expected } of scenarios.clock_offset) {
  test(`clock offset: ${name}`, () =>
    assert.equal(computeClockOffset(server_ms, resolution_ms, sent_ms, received_ms), expected));
}

for (const { name, wall_elapsed_ms, monotonic_elapsed_ms, is_stale } of scenarios.clock_reading) {
  test(`clock reading: ${name}`, () =>
    assert.equal(isClockReadingStale(wall_elapsed_ms, monotonic_elapsed_ms), is_stale));
}

for (const { name, info, rejected_policy } of scenarios.redis_eviction) {
  test(`Redis eviction: ${name}`, () =>
    assert.equal(checkRedisEviction(info)?.split(" ").at(-1) ?? null, rejected_policy));
}
