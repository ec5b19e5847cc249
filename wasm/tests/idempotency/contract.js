// Contract tests for `Idempotency` on every store. No Node imports, so that they also run in Workers.

import { InFlight, OutcomeUnknown, PayloadMismatch, ResultLost } from "yanagi";
import { collectAll, createDeferred, DeclinedError, failIfCalled, rejectWith } from "./support.js";

/** Each test takes `assert` and a function returned by `createFactory`. */
export const contract = {
  async "runs once and replays each kind of result"(assert, createIdempotency) {
    const once = createIdempotency();
    const results = [
      { id: 7, tags: ["é", "\u0000", "😀", "\ud800"], nested: { price: 0.1, none: null } },
      JSON.parse('{"__proto__": {"big": 1e20}, "digits": "12345678901234567890"}'),
      [2n ** 64n, -(2n ** 53n), 2 ** 53],
      "",
      false,
      null,
      undefined,
      new Uint8Array([0, 255, 10]),
      new Uint8Array(0),
    ];
    for (const [key, result] of results.entries()) {
      assert.equal(await once.run(key, () => result), result);
      assert.deepEqual(await once.run(`${key}`, failIfCalled), result);
    }
  },

  async "mutating a result does not affect later replays"(assert, createIdempotency) {
    const once = createIdempotency();
    (await once.run("k", () => ({ items: [1] }))).items.push(2);
    (await once.run("k", failIfCalled)).items.push(3);
    assert.deepEqual(await once.run("k", failIfCalled), { items: [1] });
  },

  async "concurrent calls with one key run the handler once"(assert, createIdempotency) {
    const [once, finish, rejections] = [createIdempotency(), createDeferred(), []];
    let runCount = 0;
    const handler = () => finish.then(() => ++runCount);
    const recordRejection = (error) => rejections.push(error) === 19 && finish.resolve();
    await Promise.all(Array.from({ length: 20 }, () => once.run("k", handler).catch(recordRejection)));
    assert.equal(runCount, 1);
    assert.ok(rejections.every((error) => error instanceof InFlight));
  },

  async "scopes are isolated, and JSON member order does not affect the fingerprint"(
    assert,
    createIdempotency,
  ) {
    assert.equal(await createIdempotency({}, "a").run("bc", () => 1, { payload: { x: 1, y: [2] } }), 1);
    assert.equal(await createIdempotency({}, "b").run("bc", () => 2), 2);
    assert.equal(await createIdempotency({}, "ab").run("c", () => 3), 3);
    assert.equal(await createIdempotency({}, "a").run("bc", failIfCalled, { payload: { y: [2], x: 1 } }), 1);
    await assert.rejects(
      createIdempotency({}, "a").run("bc", failIfCalled, { payload: { x: 1, y: [3] } }),
      PayloadMismatch,
    );
    await assert.rejects(createIdempotency({}, "a").run("bc", failIfCalled), PayloadMismatch);
  },

  async "a handler that throws leaves its record unknown"(assert, createIdempotency) {
    const once = createIdempotency();
    await assert.rejects(once.run("k", rejectWith(new DeclinedError())), DeclinedError);
    await assert.rejects(once.run("k", failIfCalled), OutcomeUnknown);
  },

  async "releaseOn releases the key, by class, list or predicate"(assert, createIdempotency) {
    for (const [key, releaseOn] of [
      DeclinedError,
      [RangeError, DeclinedError],
      (e) => e.message === "no",
    ].entries()) {
      const once = createIdempotency({ releaseOn });
      await assert.rejects(once.run(key, rejectWith(new DeclinedError("no"))), DeclinedError);
      await assert.rejects(once.run(key, rejectWith(new TypeError("ran")), { payload: 1 }), /ran/);
      await assert.rejects(once.run(key, failIfCalled, { payload: 1 }), OutcomeUnknown);
    }
  },

  async "a releaseOn error caused by an unknown outcome does not release the key"(assert, createIdempotency) {
    const once = createIdempotency({ releaseOn: DeclinedError });
    const error = new DeclinedError("no", { cause: new OutcomeUnknown("inner", "k") });
    await assert.rejects(once.run("k", rejectWith(error)), DeclinedError);
    await assert.rejects(once.run("k", failIfCalled), OutcomeUnknown);
  },

  async "with marksEffect, a failure releases the key only before beginEffect"(assert, createIdempotency) {
    const once = createIdempotency({ marksEffect: true });
    await assert.rejects(once.run("k", rejectWith(new DeclinedError())), DeclinedError);
    const chargeCard = ({ beginEffect }) => {
      beginEffect();
      throw new DeclinedError();
    };
    await assert.rejects(once.run("k", chargeCard), DeclinedError);
    await assert.rejects(once.run("k", failIfCalled), OutcomeUnknown);
  },

  async "a rerun that fails without effect leaves the record unknown"(assert, createIdempotency) {
    const once = createIdempotency({ releaseOn: DeclinedError });
    await assert.rejects(once.run("k", rejectWith(new RangeError())), RangeError);
    await assert.rejects(
      once.run("k", rejectWith(new DeclinedError()), { onUnknown: "rerun" }),
      DeclinedError,
    );
    await assert.rejects(once.run("k", failIfCalled), OutcomeUnknown);
    assert.equal(await once.run("k", () => 2, { onUnknown: "rerun" }), 2);
    assert.equal(await once.run("k", failIfCalled, { onUnknown: "rerun" }), 2);
  },

  async "an onUnknown lookup resolves the record or leaves it unknown"(assert, createIdempotency) {
    const once = createIdempotency({ releaseOn: DeclinedError });
    const runWithLookup = (key, onUnknown, handler = failIfCalled) => once.run(key, handler, { onUnknown });
    let sentKey;
    const sendAndFail = ({ stableKey }) => {
      sentKey = stableKey;
      throw new RangeError();
    };
    for (const key of ["lost", "found"]) await assert.rejects(once.run(key, sendAndFail), RangeError);
    await assert.rejects(runWithLookup("found", rejectWith(new DeclinedError())), DeclinedError);
    await assert.rejects(
      runWithLookup("found", () => "refuse"),
      OutcomeUnknown,
    );
    await assert.rejects(
      runWithLookup("found", () => undefined),
      /must return/,
    );
    assert.equal(await runWithLookup("found", ({ stableKey }) => ({ result: stableKey })), sentKey);
    assert.equal(await once.run("found", failIfCalled), sentKey);
    assert.equal(
      await runWithLookup(
        "lost",
        () => "rerun",
        () => 5,
      ),
      5,
    );
  },

  async "unknown records are listed and resolved"(assert, createIdempotency) {
    const [once, other, longKey] = [createIdempotency(), createIdempotency({}, "other"), "é".repeat(2000)];
    for (const key of ["a", "b", longKey])
      await once.run(key, rejectWith(new DeclinedError()), { payload: 1 }).catch(() => {});
    await other.run("c", rejectWith(new DeclinedError())).catch(() => {});
    await once.run("done", () => 1);
    const listed = (await collectAll(once.unknown())).sort((a, b) => a.key.localeCompare(b.key));
    assert.deepEqual(
      listed.map(({ key }) => key[0]),
      ["a", "b", "é"],
    );

    await assert.rejects(once.resolve("a", new Map()), /cannot be stored/);
    assert.deepEqual((await Promise.all([once.resolve("a", 9), once.resolve("a", 9)])).sort(), [false, true]);
    assert.equal(await once.release("b"), true);
    assert.equal(await once.resolve(listed[2], "long"), true);
    assert.deepEqual([await once.release("done"), await once.resolve("absent", 1)], [false, false]);

    assert.equal(await once.run("a", failIfCalled, { payload: 1 }), 9);
    assert.equal(await once.run("b", () => "again"), "again");
    assert.equal(await once.run(longKey, failIfCalled, { payload: 1 }), "long");
    assert.equal(await once.run("absent", () => 2), 2);
    assert.deepEqual(await collectAll(once.unknown()), []);
  },

  async "a codec serializes other types, and an encode error still completes the record"(
    assert,
    createIdempotency,
  ) {
    const once = createIdempotency({
      codec: { encode: (date) => date.getTime(), decode: (ms) => new Date(ms) },
    });
    await once.run("date", () => new Date(5));
    assert.deepEqual(await once.run("date", failIfCalled), new Date(5));
    assert.equal(await once.run("text", () => "no date"), "no date");
    await assert.rejects(once.run("text", failIfCalled), ResultLost);
  },
};
