import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Idempotency, MemoryStore, remainingMs } from "yanagi";
import { batchHandler } from "yanagi/batch";
import { reset, virtualClock } from "yanagi/testing";
import {
  collectAll,
  createDeferred,
  createFactory,
  DeclinedError,
  failIfCalled,
} from "../../wasm/tests/idempotency/support.js";
import { openStore } from "./clients.js";
import { waitUntil } from "./polling.js";
import { startServer } from "./servers.js";

const server = await startServer("redis");
const { client, store, close } = await openStore("ioredis", server.url);
after(() => server.stop(close()));

const createSqsRecord = (body, group, queue = group ? "orders.fifo" : "orders") => ({
  messageId: body,
  body,
  eventSourceARN: `arn:aws:sqs:us-east-1:000000000000:${queue}`,
  attributes: { MessageGroupId: group },
});
const createKinesisRecord = (shard, sequenceNumber, text) => ({
  eventID: `shardId-${shard}:${sequenceNumber}`,
  eventSourceARN: "arn:aws:kinesis:us-east-1:000000000000:stream/orders",
  kinesis: { sequenceNumber, data: btoa(text) },
});
const createContext = (ms) => ({ getRemainingTimeInMillis: () => ms });

/** Creates a batch handler that appends each body to `processed`, and throws for the bodies in `failing`. */
function createFixture(options) {
  const [processed, failing, errors] = [[], new Set(), []];
  const processRecord = (record) => {
    const text = record.body ?? atob(record.kinesis.data);
    if (failing.has(text)) throw new DeclinedError(text);
    processed.push(text);
    return new Map();
  };
  const onError = (error) => errors.push(error.name);
  const handler = batchHandler(createFactory(store)({ releaseOn: DeclinedError }), processRecord, {
    onError,
    reportBatchItemFailures: true,
    ...options,
  });
  const sendBatch = async (Records, context = createContext(60_000)) =>
    (await handler({ Records }, context)).batchItemFailures.map(({ itemIdentifier }) => itemIdentifier);
  return { processed, failing, errors, sendBatch };
}

test("a failure in a FIFO group skips the rest of that group only", async () => {
  const { processed, failing, sendBatch } = createFixture();
  const batch = ["A1", "B1", "A2", "B2"].map((body) => createSqsRecord(body, body[0]));
  failing.add("A1");
  assert.deepEqual(await sendBatch(batch), ["A1", "A2"]);
  failing.clear();
  assert.deepEqual(await sendBatch(batch), []);
  assert.deepEqual(processed, ["B1", "B2", "A1", "A2"]);
});

test("on a standard queue only the failed message is reported, even if onError throws", async () => {
  const { processed, failing, sendBatch } = createFixture({ onError: failIfCalled });
  failing.add("a");
  assert.deepEqual(await sendBatch([createSqsRecord("a"), createSqsRecord("b"), createSqsRecord("b")]), [
    "a",
  ]);
  assert.deepEqual(processed, ["b"]);
});

test("on a fair queue a failure does not block the tenant's other messages", async () => {
  const { failing, sendBatch } = createFixture();
  failing.add("a");
  assert.deepEqual(await sendBatch(["a", "b"].map((body) => createSqsRecord(body, "tenant", "orders"))), [
    "a",
  ]);
});

test("the state of a tumbling window is returned unchanged", async () => {
  const [handler, state] = [batchHandler(createFactory(store)(), () => {}), { seen: 1 }];
  const event = { Records: [createKinesisRecord(0, "1", "a")], window: {}, state };
  assert.deepEqual(await handler(event), { batchItemFailures: [], state });
});

test("a shard stops at its first failure, reported by sequence number", async () => {
  const { processed, failing, sendBatch } = createFixture();
  const batch = [
    createKinesisRecord(0, "1", "a"),
    createKinesisRecord(0, "2", "b"),
    createKinesisRecord(1, "7", "\xff"),
    createKinesisRecord(0, "3", "c"),
  ];
  failing.add("b");
  assert.deepEqual(await sendBatch(batch), ["2", "3"]);
  failing.clear();
  assert.deepEqual(await sendBatch(batch), []);
  assert.deepEqual(processed, ["a", "\xff", "b", "c"]);
});

test("only the body is fingerprinted, and an invalid key fails only its own message", async () => {
  const { processed, errors, sendBatch } = createFixture({ key: ({ body }) => JSON.parse(body).id });
  const first = createSqsRecord('{"id":1}');
  const resent = { ...first, messageId: "other", receiptHandle: "new" };
  const invalid = ['{"id":1,"more":2}', "{}", "{"];
  assert.deepEqual(
    await sendBatch([first, resent, ...invalid.map((body) => createSqsRecord(body))]),
    invalid,
  );
  assert.deepEqual(processed, [first.body]);
  assert.deepEqual(errors, ["PayloadMismatch", "TypeError", "SyntaxError"]);
});

test("the record ttl exceeds 14 days in a queue plus 14 days in its dead-letter queue", async () => {
  let key;
  const captureKey = (_, { stableKey }) => {
    key = stableKey;
  };
  await batchHandler(createFactory(store)({ ttl: "1h" }), captureKey)({ Records: [createSqsRecord("a")] });
  assert.ok((await client.pttl(`yanagi:${key}`)) > 28 * 86_400_000);
});

test("no message starts when the remaining time is insufficient", async () => {
  const { processed, sendBatch } = createFixture();
  const context = { getRemainingTimeInMillis: () => (processed.length < 2 ? 60_000 : 400) };
  assert.deepEqual(
    await sendBatch(
      [..."abcd"].map((body) => createSqsRecord(body)),
      context,
    ),
    ["c", "d"],
  );
  assert.deepEqual(processed, ["a", "b"]);
});

test("the run's signal carries the invocation's deadline, until the handler is done", async () => {
  let [signal, timeLeftMs] = [];
  const captureSignal = (_, run) => {
    [signal, timeLeftMs] = [run.signal, remainingMs(run.signal)];
  };
  await batchHandler(createFactory(store)(), captureSignal)(
    { Records: [createSqsRecord("a")] },
    createContext(60_000),
  );
  assert.ok(timeLeftMs > 0 && timeLeftMs <= 59_500);
  assert.equal(remainingMs(signal), Number.POSITIVE_INFINITY);
});

test("a handler that hangs is aborted, and the response is returned before the deadline", async (t) => {
  t.after(reset);
  const clock = virtualClock();
  const [once, started] = [createFactory(store)(), createDeferred()];
  const waitForAbort = (_, { signal }) =>
    new Promise((_, reject) =>
      started.resolve(signal.addEventListener("abort", () => reject(signal.reason))),
    );
  const handler = batchHandler(once, waitForAbort, { onError: () => {}, reportBatchItemFailures: true });
  const report = handler({ Records: [createSqsRecord("a"), createSqsRecord("b")] }, createContext(1500));
  await started;
  await clock.advance(1000);
  assert.deepEqual((await report).batchItemFailures, [{ itemIdentifier: "a" }, { itemIdentifier: "b" }]);
  assert.equal((await waitUntil(async () => (await collectAll(once.unknown()))[0])).key, "a");
});

test("a message whose claim completes after the deadline does not run, and its key is released", async (t) => {
  t.after(reset);
  const [clock, createIdempotency, storeResumed, released] = [
    virtualClock(),
    createFactory(store),
    createDeferred(),
    createDeferred(),
  ];
  const swap = (request) =>
    storeResumed.then(() => store.swap(request)).finally(() => request.value ?? released.resolve());
  const [event, processed] = [{ Records: [createSqsRecord("a")] }, []];
  const report = batchHandler(createIdempotency({ store: { swap } }), () => processed.push("late"), {
    onError: () => {},
    reportBatchItemFailures: true,
  })(event, createContext(600));
  await clock.advance(100);
  assert.equal((await report).batchItemFailures.length, 1);
  storeResumed.resolve();
  await released;
  await batchHandler(createIdempotency(), () => processed.push("again"))(event);
  assert.deepEqual(processed, ["again"]);
});

test("a MemoryStore and an unsupported event source are rejected", async () => {
  const inMemory = new Idempotency("s", { store: new MemoryStore({ capacity: 1 }) });
  assert.throws(() => batchHandler(inMemory, failIfCalled), /shared store/);
  const { processed, sendBatch } = createFixture();
  await assert.rejects(sendBatch([createSqsRecord("a"), { s3: {} }]), /neither SQS nor Kinesis/);
  await assert.rejects(sendBatch(undefined), /Records must be an array/);
  assert.deepEqual(processed, []);
});
