import assert from "node:assert/strict";
import test from "node:test";
import { Idempotency, MemoryStore } from "yanagi";
import { batchHandler } from "yanagi/batch";
import { withIdempotencyKey } from "yanagi/idempotency-key";
import { load } from "../../lib/esm/idempotency/native.js";
import { MapStore } from "./map-store.js";
import { DeclinedError, rejectWith } from "./support.js";

test("finished calls free their WebAssembly memory without garbage collection", async (t) => {
  // Disables the finalizers of new objects, as in Workers that have no FinalizationRegistry.
  t.mock.method(FinalizationRegistry.prototype, "register", () => {});
  const store = new MapStore();
  const once = new Idempotency("s", { store });
  const result = new Uint8Array(20_000);
  const headers = { "idempotency-key": "k", "x-padding": "x".repeat(20_000) };
  const handleRequest = withIdempotencyKey(once, () => new Response(result, { headers }));
  const handleBatch = batchHandler(once, () => {});
  const runCalls = async (roundCount) => {
    for (let round = 0; round < roundCount; round++) {
      store.values.clear();
      for (const _ of ["fresh", "replay"]) {
        await once.run("result", async () => result);
        await once.run("x".repeat(20_000), rejectWith(new DeclinedError())).catch(() => {});
        await handleRequest(new Request("http://localhost/", { method: "POST", headers }));
        await handleBatch({ Records: [{ messageId: "m".repeat(20_000), body: "" }] });
      }
    }
    return load().memory.buffer.byteLength;
  };
  const sizeAfterWarmUp = await runCalls(5);
  assert.equal(await runCalls(200), sizeAfterWarmUp);
});

test("a stack overflow in run leaves no key claimed without its handler having run", async () => {
  const once = new Idempotency("s", { store: new MemoryStore({ capacity: 10_000 }) });
  const calls = [];
  function recurseAndRun() {
    try {
      recurseAndRun();
    } catch {}
    if (calls.length < 3000) calls[calls.length] = once.run(calls.length, () => "first");
  }
  recurseAndRun();
  const outcomes = await Promise.allSettled(calls);
  assert.deepEqual(new Set(outcomes.map(({ reason }) => reason?.name)), new Set(["RangeError", undefined]));
  for (const [key, { status }] of outcomes.entries()) {
    assert.equal(await once.run(key, () => "second"), status === "fulfilled" ? "first" : "second");
  }
});
