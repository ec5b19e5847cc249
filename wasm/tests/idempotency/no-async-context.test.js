// A host without `AsyncLocalStorage`.

import assert from "node:assert/strict";
import test from "node:test";
import { CircuitOpen, Idempotency, MemoryStore, OutcomeUnknown, Policy } from "yanagi";
import { createDeferred, createOpenPolicy, DeclinedError, failIfCalled } from "./support.js";

process.getBuiltinModule = undefined;

const openPolicy = await createOpenPolicy();
const callRejected = () => openPolicy.run(failIfCalled, { on: DeclinedError });
const writeOnce = (signal) => new Policy().run(() => "written", { on: DeclinedError, signal });
const createOnce = () => new Idempotency("s", { store: new MemoryStore({ capacity: 9 }), marksEffect: true });

test("a write with no signal keeps the key unknown while other handlers run", async () => {
  const [once, finish] = [createOnce(), createDeferred()];
  const other = once.run("other", () => finish);
  await assert.rejects(
    once.run("k", () =>
      Promise.resolve()
        .then(() => writeOnce())
        .then(callRejected),
    ),
    CircuitOpen,
  );
  await assert.rejects(once.run("k", failIfCalled), OutcomeUnknown);
  finish.resolve();
  await other;
});

test("a write with another handler's signal does not prevent a release", async () => {
  const [once, written] = [createOnce(), createDeferred()];
  const rejected = once.run("k", () => written.then(callRejected));
  await once.run("writer", ({ signal }) => writeOnce(signal));
  written.resolve();
  await assert.rejects(rejected, CircuitOpen);
  assert.equal(await once.run("k", () => 1), 1);
});
