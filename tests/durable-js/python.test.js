import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Idempotency } from "yanagi";
import { batchHandler } from "yanagi/batch";
import { withIdempotencyKey } from "yanagi/idempotency-key";
import { collectAll, DeclinedError, failIfCalled, rejectWith } from "../../wasm/tests/idempotency/support.js";
import { openStore } from "./clients.js";
import { resolvePath, startProcess, startServer } from "./servers.js";

const VALUES = [
  { "\uffff": 1, "😀": [1.5, 1e-7, 1e21, -0.1], 10: null, 9: true, é: '"\\\n\x1f\x7f\u2028' },
  [2n ** 53n + 1n, -(2n ** 70n), 2 ** 53 - 1],
  "text",
  Uint8Array.of(0, 255, 10),
];

/** The JavaScript equivalents of the steps in peer.py. */
const steps = {
  async run_records(once) {
    const executed = [];
    for (const [key, value] of VALUES.entries()) {
      assert.deepEqual(await once.run(key, () => executed.push(key) && value, { payload: value }), value);
    }
    assert.equal((await once.run("nothing é", () => void executed.push("nothing"))) ?? null, null);
    return executed;
  },

  async send_request(once) {
    const responseHeaders = [
      ["x-from", "javascript caf\xe9"],
      ["set-cookie", "a=1"],
      ["set-cookie", "b=2"],
    ];
    const handler = withIdempotencyKey(
      once,
      () => new Response(Uint8Array.of(10, 255), { status: 201, headers: responseHeaders }),
    );
    const headers = { authorization: "Bearer \xe9", "idempotency-key": "k 1" };
    const response = await handler(
      new Request("http://localhost/orders/café 1?a=%20b", { method: "POST", headers, body: "tea" }),
    );
    return {
      status: response.status,
      headers: [...response.headers],
      body: [...new Uint8Array(await response.arrayBuffer())],
    };
  },

  async run_batch(once) {
    let runCount = 0;
    const kinesisRecord = {
      eventSourceARN: "arn",
      eventID: "shard:1",
      kinesis: { sequenceNumber: "1", data: "/wA=" },
    };
    const report = await batchHandler(
      once,
      () => runCount++,
    )({ Records: [{ messageId: "m", body: "é" }, kinesisRecord] });
    return { run_count: runCount, ...report };
  },
};

async function createFixture(kind) {
  const server = await startServer(kind);
  const { store, close } = await openStore(kind, server.url);
  const peer = await startProcess(process.env.PYTHON, resolvePath("peer.py"), server.url);
  return { kind, store, peer, stop: () => peer.stop().then(close).then(server.stop) };
}

const fixtures = await Promise.all(["redis", "postgres"].map(createFixture));
after(() => Promise.all(fixtures.map(({ stop }) => stop())));

for (const { kind, store, peer } of fixtures) {
  const languages = {
    python: peer.sendCommand,
    javascript: (step, scope) => steps[step](new Idempotency(scope, { store })),
  };

  for (const [first, second] of [
    ["python", "javascript"],
    ["javascript", "python"],
  ]) {
    const runInBothLanguages = async (step) => [
      await languages[first](step, first),
      await languages[second](step, first),
    ];

    test(`${kind}: ${second} replays the records and messages of ${first}`, async () => {
      assert.deepEqual(await runInBothLanguages("run_records"), [[0, 1, 2, 3, "nothing"], []]);
      assert.deepEqual(
        await runInBothLanguages("run_batch"),
        [2, 0].map((runCount) => ({ run_count: runCount, batchItemFailures: [] })),
      );
    });

    test(`${kind}: ${second} replays the response of ${first}`, async () => {
      const [, replay] = await runInBothLanguages("send_request");
      const headers = new Headers(replay.headers);
      assert.deepEqual([replay.status, replay.body], [201, [10, 255]]);
      assert.deepEqual([headers.get("x-from"), headers.getSetCookie()], [`${first} caf\xe9`, ["a=1", "b=2"]]);
      assert.equal(headers.get("idempotent-replayed"), "true");
    });
  }

  test(`${kind}: each language lists and resolves the other's unknown records`, async () => {
    const once = new Idempotency("unknown-records", { store });
    await assert.rejects(once.run("javascript é", rejectWith(new DeclinedError())), DeclinedError);
    assert.deepEqual(await peer.sendCommand("resolve_unknown", "unknown-records"), ["javascript é"]);
    assert.equal(await once.run("javascript é", failIfCalled), "resolved");
    await peer.sendCommand("create_unknown", "unknown-records");
    const [record] = await collectAll(once.unknown());
    assert.deepEqual([record.key, await once.release(record)], ["python é", true]);
  });
}
