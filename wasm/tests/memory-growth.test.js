import assert from "node:assert/strict";
import test from "node:test";
import { Idempotency, MemoryStore, Policy } from "yanagi";

/** Calls `create`, which instantiates a module, and returns that module's memory. */
function captureMemory(t, create) {
  const instantiate = t.mock.method(WebAssembly, "Instance");
  create();
  return instantiate.mock.calls.at(-1).result.exports.memory;
}

/** Creates `objectCount` live objects, and returns how many of them grew `memory`. */
function countGrowths(memory, objectCount, create) {
  const objects = [];
  let growthCount = 0;
  while (objects.length < objectCount) {
    const { buffer } = memory;
    objects.push(create());
    if (memory.buffer !== buffer) growthCount++;
  }
  return growthCount;
}

// V8 runs a garbage collection on almost every growth, so a linear number of growths takes quadratic time.

test("30,000 policies grow the memory a logarithmic number of times", (t) => {
  const create = () => new Policy();
  const growthCount = countGrowths(captureMemory(t, create), 30_000, create);
  assert.ok(growthCount > 0 && growthCount <= 30, `${growthCount} growths`);
});

test("30,000 idempotency stores grow the memory a logarithmic number of times", (t) => {
  const create = () => new Idempotency("charges", { store: new MemoryStore({ capacity: 1 }) });
  const growthCount = countGrowths(captureMemory(t, create), 30_000, create);
  assert.ok(growthCount > 0 && growthCount <= 30, `${growthCount} growths`);
});
