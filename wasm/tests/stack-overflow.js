// Run as a child process: calls one scenario at every stack depth near the limit, then checks that it still works.

import assert from "node:assert/strict";
import { Idempotency, MemoryStore, Overloaded, Policy } from "yanagi";

const options = { on: [] };
const resolveLater = () => new Promise(setImmediate);

function createRunScenario(document, runOptions) {
  const policy = new Policy(document);
  return {
    call: () => policy.run(resolveLater, runOptions),
    async verify() {
      assert.equal(await policy.run(() => "result", options), "result");
      assert.deepEqual([policy.stats().inProgress, policy.stats().queued], [0, 0]);
    },
  };
}

function createIdempotencyScenario(getOnce, runOptions) {
  let keyCount = 0;
  return {
    call: () => getOnce().run(`key-${keyCount++}`, () => "result", runOptions),
    async verify() {
      await assert.rejects(
        getOnce().run("", assert.fail),
        (error) => error instanceof Error && /key/.test(error.message),
      );
      assert.equal(await getOnce().run("last", () => "first"), "first");
      assert.equal(await getOnce().run("last", () => "second"), "first");
    },
  };
}

const createIdempotency = () => new Idempotency("charges", { store: new MemoryStore({ capacity: 100_000 }) });

const SCENARIOS = {
  "fast-path": () => createRunScenario({}, options),
  permits: () => createRunScenario({ concurrency: { max: 100, queue: 1000 } }, options),
  signal: () =>
    createRunScenario({ concurrency: { max: 100 } }, { ...options, signal: new AbortController().signal }),
  fetch() {
    const policy = new Policy({ concurrency: { max: 100 } }, { fetch: async () => ({ status: 200 }) });
    let callCount = 0;
    const getUrl = (index) => `http://host-${index % 500}.test/`;
    return {
      call: () => policy.fetch(getUrl(callCount++)),
      async verify() {
        for (let index = 0; index < 500; index++)
          assert.equal((await policy.fetch(getUrl(index))).status, 200);
        assert.equal(policy.stats().inProgress, 0);
      },
    };
  },
  "step-loop"() {
    const policy = new Policy({ concurrency: { max: 30_000 } });
    const calls = [];
    return {
      call() {
        calls[calls.length] = policy.start();
        calls.at(-1).report(1, "success");
      },
      verify() {
        for (const call of calls) assert.equal(call.cancel().kind, "end");
        assert.equal(policy.stats().inProgress, 0);
      },
    };
  },
  "first-policy": () => ({
    call: () =>
      new Policy('{"retry": {"base": "1.5s"}, "http": {"propagate_to": ["https://a.test"]}}').settings(),
    verify: () => assert.equal(new Policy({ name: "last" }).settings().name, "last"),
  }),
  idempotency() {
    const once = createIdempotency();
    return createIdempotencyScenario(() => once);
  },
  "first-idempotency"() {
    let once;
    return createIdempotencyScenario(
      () => {
        once ??= createIdempotency();
        return once;
      },
      { payload: { amount: [1] } },
    );
  },
};

/** Each extra argument takes one stack slot. Together they span more than a frame of `recurse`. */
const PADDINGS = Array.from({ length: 8 }, (_, index) => Array(index * 2).fill(0));
/** This many frames of `recurse` take more stack than any scenario does. */
const DEPTH_COUNT = 2500;

/** Calls `call` at each depth, from the stack limit upwards. Resolves with the errors of those calls. */
async function sweepStackDepths(call) {
  const results = [];
  const errors = [];
  let remainingDepthCount = DEPTH_COUNT;
  function recurse() {
    try {
      recurse();
    } catch {}
    if (remainingDepthCount-- <= 0) return;
    for (let index = 0; index < PADDINGS.length; index++) {
      try {
        results[results.length] = Reflect.apply(call, undefined, PADDINGS[index]);
      } catch (error) {
        errors[errors.length] = error;
      }
    }
  }
  recurse();
  const settled = await Promise.allSettled(results);
  for (const { status, reason } of settled) if (status === "rejected") errors.push(reason);
  return errors;
}

const { call, verify } = SCENARIOS[process.argv[2]]();
// In the first round, functions are compiled near the stack limit. In the second, some are optimised.
for (let round = 0; round < 2; round++) {
  const errors = (await sweepStackDepths(call)).filter((error) => !(error instanceof Overloaded));
  for (const error of errors) assert.match(error.message, /Maximum call stack size exceeded/);
  assert.ok(errors.length > 0, "the sweep must overflow the stack");
  assert.ok(errors.length < DEPTH_COUNT * PADDINGS.length, "the sweep must reach depths with enough stack");
  await verify();
}
console.log("passed");
