// Caller identity and temporary failures, with each idempotency middleware inside its server middleware.

import assert from "node:assert/strict";
import { once as waitForEvent } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import test from "node:test";
import express from "express";
import { Idempotency, MemoryStore, Policy, remainingMs } from "yanagi";
import { withIdempotencyKey } from "yanagi/idempotency-key";
import { idempotencyKey } from "yanagi/idempotency-key/node";
import { errorMiddleware, middleware } from "yanagi/node";
import { handler } from "yanagi/server";
import { MapStore } from "./map-store.js";
import { collectAll, createDeferred, createOpenPolicy, DeclinedError, failIfCalled } from "./support.js";

const ignoreError = () => {};
const openPolicy = await createOpenPolicy();
const callRejected = () => openPolicy.run(failIfCalled, { on: DeclinedError });

// Each adapter returns a listener that responds with the `[status, body]` from `route(request)`.

function createFetchListener(once, route, options) {
  const handleRequest = async (request) => {
    const [status, body] = await route(request);
    return new Response(body, { status });
  };
  const serve = handler(withIdempotencyKey(once, handleRequest, options), { onError: ignoreError });
  return async (incoming, outgoing) => {
    const controller = new AbortController();
    outgoing.on("close", () => controller.abort());
    const { method, headers, url } = incoming;
    const init = { method, headers, body: await buffer(incoming), signal: controller.signal };
    // A `Request` follows its signal only while it is referenced.
    outgoing.request = new Request(`http://localhost${url}`, init);
    outgoing.request.cf = {
      tlsClientAuth: { certSubjectDN: incoming.socket.getPeerCertificate?.().subject.CN },
    };
    const response = await serve(outgoing.request);
    outgoing.writeHead(response.status, [...response.headers].flat()).end(await response.text());
  };
}

function createExpressListener(once, route, options) {
  const keyed = idempotencyKey(once, options);
  const handleRequest = async (request, response) => {
    const [status, body] = await route(request);
    response.status(status).send(body);
  };
  return express()
    .set("env", "test")
    .use(middleware(), keyed, express.text(), handleRequest, keyed.errors, errorMiddleware());
}

for (const [adapterName, createListener] of Object.entries({
  fetch: createFetchListener,
  express: createExpressListener,
})) {
  for (const [storeName, createStore] of Object.entries({
    memory: () => new MemoryStore({ capacity: 99 }),
    durable: () => new MapStore(),
  })) {
    const defineTest = (title, runTest) =>
      test(`${adapterName}, ${storeName}: ${title}`, (t) =>
        runTest(async (route, idempotencyOptions, options) => {
          const app = { runCount: 0, warnings: [] };
          const onError = (error) => app.warnings.push(error.message);
          app.once = new Idempotency("s", { store: createStore(), onError, ...idempotencyOptions });
          app.server = createServer(
            createListener(app.once, (request) => route(++app.runCount, request), options),
          );
          await waitForEvent(app.server.listen(0, "127.0.0.1"), "listening");
          t.after(() => app.server.close().closeAllConnections());
          app.url = `http://127.0.0.1:${app.server.address().port}/`;
          app.sendPost = async (headers, init) => {
            const response = await fetch(app.url, {
              method: "POST",
              body: "tea",
              headers: { "idempotency-key": "k", ...headers },
              ...init,
            });
            return { status: response.status, headers: response.headers, body: await response.text() };
          };
          return app;
        }));
    const createOrder = (runCount) => [201, `order ${runCount}`];

    defineTest("the same request with other credentials is neither replayed nor run", async (startApp) => {
      for (const [first, second] of [
        [{ "x-forwarded-user": "ann" }, { "x-forwarded-user": "bob" }],
        [
          { authorization: "Basic gateway", cookie: "id=ann" },
          { authorization: "Basic gateway", cookie: "id=bob" },
        ],
        [{ authorization: "Bearer old" }, { authorization: "Bearer new" }],
        [{ cookie: "id=ann; _ga=1" }, { cookie: "id=ann; _ga=2" }],
      ]) {
        const app = await startApp(createOrder);
        await app.sendPost(first);
        const { status, body } = await app.sendPost(second);
        assert.deepEqual([status, /caller/.test(body)], [422, true]);
        assert.equal((await app.sendPost(first)).body, "order 1");
        assert.deepEqual([app.runCount, await collectAll(app.once.unknown())], [1, []]);
      }
    });

    defineTest("the name in a client certificate is a credential", async (startApp) => {
      const app = await startApp(createOrder);
      const statuses = [];
      const names = ["ann", "bob", "ann"];
      app.server.prependListener("request", ({ socket }) => {
        socket.getPeerCertificate = () => ({ subject: { CN: names[statuses.length] } });
      });
      for (const _ of names) statuses.push((await app.sendPost()).status);
      assert.deepEqual([statuses, app.runCount], [[201, 422, 201], 1]);
    });

    defineTest("with caller, a retry with a new token is replayed", async (startApp) => {
      const app = await startApp(createOrder, {}, { caller: () => "ann" });
      await app.sendPost({ authorization: "Bearer old" });
      assert.equal((await app.sendPost({ authorization: "Bearer new" })).body, "order 1");
    });

    defineTest("after a 401 or a 429 the retry runs, even with a new token", async (startApp) => {
      for (const [status, authorization] of [
        [401, "Bearer new"],
        [429, "Bearer old"],
      ]) {
        const app = await startApp((runCount) =>
          runCount === 1 ? [status, "later"] : createOrder(runCount),
        );
        assert.equal((await app.sendPost({ authorization: "Bearer old" })).status, status);
        assert.equal((await app.sendPost({ authorization })).body, "order 2");
      }
    });

    defineTest("a 429 after a write is replayed", async (startApp) => {
      const app = await startApp(() => new Policy().run(() => [429, "later"], { on: DeclinedError }));
      assert.deepEqual(
        [(await app.sendPost()).status, (await app.sendPost()).status, app.runCount],
        [429, 429, 1],
      );
    });

    defineTest("with marksEffect, a rejected call invites a retry, which runs", async (startApp) => {
      const app = await startApp((runCount) => (runCount === 1 ? callRejected() : createOrder(runCount)), {
        marksEffect: true,
      });
      const { status, headers } = await app.sendPost();
      assert.deepEqual([status, headers.has("retry-after")], [503, true]);
      assert.equal((await app.sendPost()).status, 201);
    });

    defineTest(
      "without marksEffect, a rejected call invites no retry until its key is released",
      async (startApp) => {
        const renderError = () => callRejected().catch(() => [503, "unavailable"]);
        for (const fail of [callRejected, renderError]) {
          const app = await startApp((runCount) => (runCount === 1 ? fail() : createOrder(runCount)));
          const { headers } = await app.sendPost({ authorization: "Bearer old" });
          assert.deepEqual([headers.get("retry-after"), headers.get("x-should-retry")], [null, "false"]);
          assert.match(app.warnings.join(), /marksEffect/);
          const [record] = await collectAll(app.once.unknown());
          assert.deepEqual([record.effect, await app.once.release(record)], ["not_observed", true]);
          assert.equal((await app.sendPost({ authorization: "Bearer new" })).status, 201);
        }
      },
    );

    defineTest(
      "a client's timeout does not cancel the handler's call, and its retry is replayed",
      async (startApp) => {
        const [started, disconnected, client] = [createDeferred(), createDeferred(), new AbortController()];
        const charge = async ({ signal }) => {
          started.resolve();
          await disconnected;
          signal.throwIfAborted();
          return [201, "charged"];
        };
        let timeLeftMs;
        const app = await startApp((_, { signal }) => {
          timeLeftMs = remainingMs(signal);
          return new Policy({ timeout: false }).run(charge, { on: DeclinedError, signal });
        });
        app.server.once("request", (_, response) =>
          response.on("close", () => setImmediate(disconnected.resolve)),
        );
        const first = app.sendPost({ "x-request-timeout-ms": "1000" }, { signal: client.signal });
        await started;
        client.abort();
        await assert.rejects(first);
        await disconnected;
        const { status, body } = await app.sendPost();
        assert.deepEqual([status, body, app.runCount], [201, "charged", 1]);
        assert.ok(timeLeftMs > 60_000 && timeLeftMs < Infinity, `${timeLeftMs}`);
      },
    );
  }
}

test("after the handler has returned a stream, a disconnect aborts request.signal", async () => {
  const once = new Idempotency("s", { store: new MemoryStore({ capacity: 9 }) });
  const streamEvents = () =>
    new Response(new ReadableStream(), { headers: { "content-type": "text/event-stream" } });
  const client = new AbortController();
  const request = new Request("http://localhost/", {
    method: "POST",
    headers: { "idempotency-key": "k" },
    signal: client.signal,
  });
  await withIdempotencyKey(once, streamEvents)(request);
  assert.equal(request.signal.aborted, false);
  client.abort();
  assert.equal(request.signal.aborted, true);
});

test("without a server middleware, a disconnect aborts request.signal only after the handler has ended", async () => {
  const once = new Idempotency("s", { store: new MemoryStore({ capacity: 9 }) });
  const client = new AbortController();
  const request = new Request("http://localhost/", {
    method: "POST",
    headers: { "idempotency-key": "k" },
    signal: client.signal,
  });
  const response = await withIdempotencyKey(once, ({ signal }) => {
    client.abort();
    return Response.json(signal.aborted);
  })(request);
  assert.deepEqual([await response.json(), request.signal.aborted], [false, true]);
});
