import assert from "node:assert/strict";
import { once as waitForEvent } from "node:events";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import test from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import express from "express";
import { Idempotency, MemoryStore, Policy, TimeoutError } from "yanagi";
import { runOf, storedResponse, withIdempotencyKey } from "yanagi/idempotency-key";
import { idempotencyKey } from "yanagi/idempotency-key/node";
import { listener } from "yanagi/node";
import { ManualClock } from "./manual-clock.js";
import { MapStore } from "./map-store.js";
import { collectAll, createDeferred, DeclinedError, rejectWith } from "./support.js";

async function startServer(t, listener) {
  const server = createServer(listener).listen(0, "127.0.0.1");
  await waitForEvent(server, "listening");
  t.after(() => server.close().closeAllConnections());
  return (path, init) => fetch(`http://127.0.0.1:${server.address().port}${path}`, init);
}

// Each adapter serves `route(body, request)`, which returns `{ status, headers, body }`. An error becomes 599.

async function startFetchAdapter(_, once, route, options) {
  const handleRequest = async (request) => {
    const { body, ...init } = await route(await request.text(), request);
    return new Response(body, init);
  };
  const handler = withIdempotencyKey(once, handleRequest, options);
  const handleError = (error) => new Response(error.message, { status: 599 });
  return (path, init) => handler(new Request(`http://localhost${path}`, init)).catch(handleError);
}

function startNodeAdapter(t, once, route, options) {
  const middleware = idempotencyKey(once, options);
  return startServer(t, (request, response) => {
    const handleRequest = async () => {
      const { status = 200, headers = [], body } = await route(await text(request), request);
      response.writeHead(status, headers.flat());
      if (body) response.write(body.slice(0, 1));
      response.end(body?.slice(1));
    };
    middleware(request, response, handleRequest).catch((error) => response.writeHead(599).end(error.message));
  });
}

function startExpressAdapter(t, once, route, options) {
  const middleware = idempotencyKey(once, options);
  const handleRequest = async (request, response) => {
    const { status = 200, headers = [], body } = await route(request.body ?? "", request);
    for (const [name, value] of headers) response.append(name, value);
    response.status(status).send(body);
  };
  // The delay lets part or all of the body arrive before the middleware reads it.
  const delayRequest = (_request, _response, next) => setTimeout(next, 2);
  const handleError = (error, _request, response, _next) => response.status(599).send(error.message);
  const parseBody = express.text({ type: () => true, limit: "2mb" });
  return startServer(
    t,
    express().use(delayRequest, middleware, parseBody, handleRequest, middleware.errors, handleError),
  );
}

const adapters = { fetch: startFetchAdapter, node: startNodeAdapter, express: startExpressAdapter };

for (const [name, startAdapter] of Object.entries(adapters)) {
  const defineTest = (title, runTest) =>
    test(`${name}: ${title}`, (t) =>
      runTest(async (route, options, idempotencyOptions) => {
        const once = new Idempotency("orders", {
          store: new MemoryStore({ capacity: 99 }),
          ...idempotencyOptions,
        });
        const app = { once, runCount: 0 };
        const sendRequest = await startAdapter(t, once, (...args) => route(++app.runCount, ...args), options);
        app.sendPost = (key, { path = "/orders", headers, ...init } = {}) => {
          const allHeaders = key === undefined ? headers : { "idempotency-key": key, ...headers };
          return sendRequest(path, {
            method: "POST",
            body: "tea",
            duplex: "half",
            headers: allHeaders,
            ...init,
          });
        };
        app.getStatus = async (...args) => (await app.sendPost(...args)).status;
        app.getText = async (...args) => (await app.sendPost(...args)).text();
        return app;
      }));
  const echoRunNumber = (run, body) => ({ body: `${run} ${body.length}` });

  defineTest("replays status, headers and body, for a quoted or unquoted key", async (startApp) => {
    const headers = [
      ["location", "/caf\xe9"],
      ["set-cookie", "a=1"],
      ["set-cookie", "b=2"],
    ];
    const { sendPost } = await startApp((run) => ({
      status: 201,
      headers,
      body: Buffer.from([run, 10, 255]),
    }));
    for (const [key, replayed] of [
      ["k", null],
      ['"k"', "true"],
    ]) {
      const response = await sendPost(key);
      assert.equal(response.status, 201);
      assert.equal(response.headers.get("location"), "/caf\xe9");
      assert.deepEqual(response.headers.getSetCookie(), ["a=1", "b=2"]);
      assert.equal(response.headers.get("idempotent-replayed"), replayed);
      assert.deepEqual(Buffer.from(await response.arrayBuffer()), Buffer.from([1, 10, 255]));
    }
  });

  defineTest("an empty request and response are replayed", async (startApp) => {
    const app = await startApp(() => ({ status: 204 }));
    for (const _ of [1, 2]) assert.equal(await app.getStatus("k", { body: undefined }), 204);
    assert.equal(app.runCount, 1);
  });

  defineTest(
    "other methods and requests without a key pass through, unless one is required",
    async (startApp) => {
      const app = await startApp(echoRunNumber);
      for (const _ of [1, 2]) await Promise.all([app.getText(), app.getText("k", { method: "PUT" })]);
      assert.equal(app.runCount, 4);
      const problem = await (
        await startApp(echoRunNumber, { required: true, documentation: "/keys" })
      ).sendPost();
      assert.equal(problem.headers.get("content-type"), "application/problem+json");
      const { type, title } = await problem.json();
      assert.deepEqual([problem.status, type, title], [400, "/keys", "Idempotency-Key is missing"]);
      for (const key of ["", '""', "a, b", "k".repeat(256), "\xe9"])
        assert.equal(await app.getStatus(key), 400);
      assert.equal(await app.getStatus("k".repeat(255)), 200);
    },
  );

  defineTest("409 in flight, and 422 for another body, path, query or method", async (startApp) => {
    const [started, finish] = [createDeferred(), createDeferred()];
    const { sendPost, getStatus } = await startApp(() => finish.then(() => ({}), started.resolve()));
    const first = sendPost("k");
    await started;
    const conflict = await sendPost("k");
    assert.deepEqual([conflict.status, conflict.headers.get("retry-after")], [409, "1"]);
    finish.resolve();
    await first;
    for (const other of [
      { body: "coffee" },
      { path: "/refunds" },
      { path: "/orders?a" },
      { method: "PATCH" },
    ]) {
      assert.equal(await getStatus("k", other), 422);
    }
  });

  defineTest("callers that send the same key do not receive each other's responses", async (startApp) => {
    const { getText } = await startApp(echoRunNumber);
    const callers = [
      { authorization: "a" },
      { authorization: "b" },
      { cookie: "c" },
      {},
      { "x-api-key": "d" },
      { authorization: "a", "x-api-key": "d" },
    ];
    for (const _ of [1, 2]) {
      for (const [index, headers] of callers.entries())
        assert.equal(await getText("k", { headers, body: `te${index}` }), `${index + 1} 3`);
    }
    for (const headers of callers.slice(1))
      assert.equal(JSON.parse(await getText("k", { headers, body: "te0" })).status, 422);
    const named = await startApp(echoRunNumber, { caller: async () => 7 });
    for (const headers of callers) assert.equal(await named.getText("k", { headers }), "1 3");
    assert.match(
      await (await startApp(echoRunNumber, { caller: () => undefined })).getText("k"),
      /caller must return/,
    );
  });

  defineTest("neither a 503 response nor a thrown error releases the key", async (startApp) => {
    const app = await startApp((run) => (run === 1 ? { status: 503 } : rejectWith(new DeclinedError())()));
    assert.deepEqual([await app.getStatus("a"), await app.getStatus("a")], [503, 503]);
    assert.equal(await app.getStatus("b"), 599);
    const unknown = await app.sendPost("b");
    assert.deepEqual([unknown.status, unknown.headers.get("x-should-retry")], [500, "false"]);
    const [record] = await collectAll(app.once.unknown());
    await app.once.resolve(record, await storedResponse(new Response("found")));
    assert.equal(await app.getText("b"), "found");
    assert.equal(app.runCount, 2);
  });

  defineTest(
    "the key is released by a releaseOn error, or by an error status before beginEffect",
    async (startApp) => {
      const handleRoute = (run, _, request) => {
        if (run > 1) runOf(request).beginEffect();
        if (run === 2) throw new DeclinedError();
        return { status: 400 + run };
      };
      const { getStatus } = await startApp(handleRoute, {}, { marksEffect: true, releaseOn: DeclinedError });
      for (const expected of [401, 599, 403, 403]) assert.equal(await getStatus("k"), expected);
    },
  );

  defineTest("an onUnknown lookup can supply the response", async (startApp) => {
    const onUnknown = () => ({ result: new Response("found", { status: 201 }) });
    const { getStatus, getText } = await startApp(rejectWith(new DeclinedError()), {}, { onUnknown });
    assert.deepEqual([await getStatus("k"), await getStatus("k"), await getText("k")], [599, 201, "found"]);
  });

  defineTest(
    "a body up to the limit reaches the handler intact, and a larger one gets 413",
    async (startApp) => {
      const app = await startApp(echoRunNumber);
      const createStreamInit = (size) => ({ body: new Blob(["x".repeat(size - 9), "x".repeat(9)]).stream() });
      assert.equal(await app.getText("k", createStreamInit(2 ** 20)), `1 ${2 ** 20}`);
      assert.equal(await app.getText("k", { body: "x".repeat(2 ** 20) }), `1 ${2 ** 20}`);
      assert.equal(await app.getStatus("l", createStreamInit(2 ** 20 + 1)), 413);
      assert.equal(await (await startApp(echoRunNumber, { bodyLimit: 2 })).getStatus("k"), 413);
    },
  );

  defineTest(
    "a response too large to store is sent in full, and the handler does not rerun",
    async (startApp) => {
      const app = await startApp(() => ({ body: "x".repeat(500_000) }));
      assert.equal((await app.getText("k")).length, 500_000);
      assert.match(await app.getText("k"), /The response was not stored/);
      assert.equal(app.runCount, 1);
    },
  );

  defineTest("an unavailable store causes 503 without running the handler", async (startApp) => {
    const reported = [];
    const idempotencyOptions = {
      store: { swap: rejectWith(new Error("down")) },
      onError: (e) => reported.push(e.name),
    };
    const app = await startApp(echoRunNumber, {}, idempotencyOptions);
    assert.deepEqual([await app.getStatus("k"), app.runCount, reported], [503, 0, ["StoreUnavailable"]]);
  });
}

const keyedPost = { method: "POST", headers: { "idempotency-key": "k" }, body: "tea" };
const createIdempotency = (clock) => new Idempotency("s", { store: new MemoryStore({ capacity: 9, clock }) });

test("fetch: an event stream is not buffered", async () => {
  const headers = { "content-type": "text/event-stream" };
  const handler = withIdempotencyKey(
    createIdempotency(),
    () => new Response(new ReadableStream(), { headers }),
  );
  assert.equal((await handler(new Request("http://localhost/", keyedPost))).status, 200);
});

test("node: a response with trailers is replayed without them", async (t) => {
  const sendWithTrailers = (_request, response) => {
    response.writeHead(200, { trailer: "x-sum" }).addTrailers({ "x-sum": "1" });
    response.end("tea");
  };
  const sendRequest = await startServer(
    t,
    express().use(idempotencyKey(createIdempotency()), sendWithTrailers),
  );
  for (const trailer of ["x-sum", null]) {
    const response = await sendRequest("/", keyedPost);
    assert.deepEqual([await response.text(), response.headers.get("trailer")], ["tea", trailer]);
  }
});

test("node: a truncated response is not replayed", async (t) => {
  const sendTruncated = (_request, response) => response.writeHead(200, { "content-length": 9 }).end("tea");
  const sendRequest = await startServer(t, express().use(idempotencyKey(createIdempotency()), sendTruncated));
  await (await sendRequest("/", keyedPost)).body.cancel();
  assert.equal((await (await sendRequest("/", keyedPost)).json()).title, "The response was not stored");
});

/** Asserts that the lease is renewed for 5 minutes after a disconnect, and then expires. */
async function assertDisconnectTimeout(clock, run, sendRetry) {
  clock.advance(299_999);
  assert.deepEqual([(await sendRetry()).status, run.signal.aborted], [409, false]);
  clock.advance(1);
  assert.ok(run.signal.reason instanceof TimeoutError);
  assert.throws(run.beginEffect, TimeoutError);
  clock.advance(60_000);
  assert.equal((await sendRetry()).status, 500);
  assert.equal(clock.timers.size, 0);
}

/** Sends a request whose client disconnects once `startResponse` has been called. */
async function disconnectFromNode(t, clock, startResponse = () => {}) {
  const [controller, closed] = [new AbortController(), createDeferred()];
  const abortClient = (request, response) => {
    response.on("close", () => closed.resolve({ response, run: runOf(request) }));
    startResponse(response);
    controller.abort();
  };
  const sendRequest = await startServer(
    t,
    express().use(idempotencyKey(createIdempotency(clock)), abortClient),
  );
  await assert.rejects(sendRequest("/", { ...keyedPost, signal: controller.signal }));
  return { ...(await closed), sendRetry: () => sendRequest("/", keyedPost) };
}

test("node: the handler is stopped 5 minutes after a disconnect, and a late response is still stored", async (t) => {
  const clock = new ManualClock();
  const { response, run, sendRetry } = await disconnectFromNode(t, clock);
  await assertDisconnectTimeout(clock, run, sendRetry);
  response.json("late");
  assert.equal(await (await sendRetry()).json(), "late");
});

test("node: an event stream is stopped as soon as its client disconnects", async (t) => {
  const clock = new ManualClock();
  const startStream = (response) => response.writeHead(200, { "content-type": "text/event-stream" });
  const { run, sendRetry } = await disconnectFromNode(t, clock, startStream);
  clock.advance(0);
  assert.equal(run.signal.aborted, true);
  clock.advance(60_000);
  assert.equal((await sendRetry()).status, 500);
});

test("fetch: the handler is stopped 5 minutes after a disconnect, and a late response is still stored", async () => {
  const [clock, controller] = [new ManualClock(), new AbortController()];
  const [started, finish] = [createDeferred(), createDeferred()];
  const handler = withIdempotencyKey(createIdempotency(clock), (request) => {
    started.resolve(runOf(request));
    return finish;
  });
  const sendRequest = (signal) => handler(new Request("http://localhost/", { ...keyedPost, signal }));
  const first = sendRequest(controller.signal);
  const run = await started;
  // There is no limit while the client is connected.
  clock.advance(3_600_000);
  controller.abort();
  await assertDisconnectTimeout(clock, run, sendRequest);
  finish.resolve(new Response("late"));
  await first;
  assert.equal(await (await sendRequest()).text(), "late");
});

test("node: a piped body that reaches its Content-Length is stored before it is sent, and ends", async (t) => {
  const [store, finished] = [new MapStore(), createDeferred()];
  const swap = (request) => sleep(request.expected ? 50 : 0).then(() => store.swap(request));
  const pipeBody = (_request, response) =>
    finished.resolve(pipeline(Readable.from(["t", "ea", ""]), response.set("content-length", 3)));
  const sendRequest = await startServer(
    t,
    express().use(idempotencyKey(new Idempotency("s", { store: { swap } })), pipeBody),
  );
  for (const replayed of [null, "true"]) {
    const response = await sendRequest("/", keyedPost);
    assert.deepEqual([await response.text(), response.headers.get("idempotent-replayed")], ["tea", replayed]);
  }
  await finished;
});

test("node: the response ends only after it is stored, and headers of outer middleware are not replayed", async (t) => {
  let requestCount = 0;
  const store = new MapStore();
  const swap = (request) => sleep(request.expected ? 50 : 0).then(() => store.swap(request));
  const setRequestNumber = (_request, response, next) => next(void response.set("x-number", ++requestCount));
  const middleware = idempotencyKey(new Idempotency("s", { store: { swap } }));
  const sendRequest = await startServer(
    t,
    express().use(setRequestNumber, middleware, (_, response) => response.json(requestCount)),
  );
  assert.equal(await (await sendRequest("/", keyedPost)).json(), 1);
  const replay = await sendRequest("/", keyedPost);
  assert.deepEqual([await replay.json(), replay.headers.get("x-number")], [1, "2"]);
});

test("node: an already consumed body is an error, not an empty payload", async (t) => {
  const handleError = (error, _request, response, _next) => response.send(error.message);
  const sendRequest = await startServer(
    t,
    express().use(express.text(), idempotencyKey(createIdempotency()), handleError),
  );
  assert.match(await (await sendRequest("/", keyedPost)).text(), /must come before/);
});

/** Serves `handle` behind the deadline and Idempotency-Key middleware, and sends a POST through a policy. */
async function postThroughLayers(t, handle, onStatus = () => {}) {
  const middleware = idempotencyKey(createIdempotency());
  const sendRequest = await startServer(
    t,
    listener((request, response) => middleware(request, response, () => handle(request, response))),
  );
  const statuses = [];
  const fetchAndRecordStatus = async (_url, init) => {
    const response = await sendRequest("/", { ...keyedPost, signal: init?.signal });
    onStatus(statuses.push(response.status));
    return response;
  };
  const client = new Policy({ retry: { base: "1ms" }, breaker: false }, { fetch: fetchAndRecordStatus });
  return { response: await client.fetch("http://127.0.0.1/", keyedPost), statuses, sendRequest };
}

test("after a lost response, the client retries through 409 and receives the replay", async (t) => {
  const conflictReceived = createDeferred();
  let chargeCount = 0;
  const chargeCard = async (request, response) => {
    request.socket.destroy();
    await conflictReceived;
    response.end(`charge ${++chargeCount}`);
  };
  const { response, statuses } = await postThroughLayers(t, chargeCard, conflictReceived.resolve);
  assert.deepEqual([await response.text(), statuses], ["charge 1", [409, 200]]);
});

test("an open breaker after the handler's effect does not release the key", async (t) => {
  const downstream = new Policy();
  downstream.open();
  let chargeCount = 0;
  const chargeCard = () => ++chargeCount && downstream.run(() => {}, { on: Error });
  const { statuses, sendRequest } = await postThroughLayers(t, chargeCard);
  assert.deepEqual([statuses[0], (await sendRequest("/", keyedPost)).status, chargeCount], [500, 500, 1]);
});
