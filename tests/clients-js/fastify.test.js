import assert from "node:assert/strict";
import { once } from "node:events";
import test from "node:test";
import Fastify from "fastify";
import { Idempotency, MemoryStore, remainingMs } from "yanagi";
import { plugin } from "yanagi/fastify";
import { idempotencyKey, runOf } from "yanagi/idempotency-key/fastify";
import { createShortDelayPolicy, hangForever, RETRY_FLAKY, throwFlakyError } from "./support.js";

/** Serves `handler` on loopback, after `configure` has added its plugins. */
async function startApp(t, handler, configure = (app) => app.register(plugin()), routeOptions = {}) {
  const app = Fastify({ forceCloseConnections: true });
  configure(app);
  app.register(async (child) => child.all("/", routeOptions, handler));
  t.after(() => app.close());
  return app.listen({ port: 0, host: "127.0.0.1" });
}

const post = (url, headers, init) =>
  fetch(url, {
    method: "POST",
    body: '{"tea":1}',
    headers: { "content-type": "application/json", ...headers },
    ...init,
  });

test("the caller's deadline is on the signal, which reading the body does not abort", async (t) => {
  const url = await startApp(t, async ({ signal, body }) => {
    await new Promise(setImmediate);
    return [body.tea, signal.aborted, remainingMs(signal) <= 60_000];
  });
  const response = await post(url, { "x-request-timeout-ms": "60000" });
  assert.deepEqual(
    [await response.json(), response.headers.get("x-accepts-request-timeout")],
    [[1, false, true], "1"],
  );
});

test("an expired deadline gets 504 without running the handler", async (t) => {
  const url = await startApp(t, assert.fail);
  assert.equal((await post(url, { "x-request-timeout-ms": "0" })).status, 504);
});

test("a rejection, a timeout and a spent failure get their statuses and headers", async (t) => {
  const openPolicy = createShortDelayPolicy();
  openPolicy.open();
  for (const [call, status, hasRetryAfter] of [
    [() => openPolicy.run(assert.fail, { on: [] }), 503, true],
    [
      (signal) => createShortDelayPolicy().run(hangForever, { idempotent: true, timeout: "20ms", signal }),
      504,
    ],
    [(signal) => createShortDelayPolicy().run(throwFlakyError, { ...RETRY_FLAKY, signal }), 500, false],
  ]) {
    const response = await fetch(await startApp(t, ({ signal }) => call(signal)));
    assert.deepEqual([response.status, (await response.json()).statusCode], [status, status]);
    if (status === 504) continue;
    assert.deepEqual(
      [response.headers.get("x-should-retry"), response.headers.has("retry-after")],
      ["false", hasRetryAfter],
    );
  }
});

test("the application's error handler can set another status", async (t) => {
  const policy = createShortDelayPolicy();
  policy.open();
  const configure = (app) =>
    app.register(plugin()).setErrorHandler((error, _, reply) => reply.code(200).send(error.name));
  const response = await fetch(await startApp(t, () => policy.run(assert.fail, { on: [] }), configure));
  assert.deepEqual([response.status, await response.text()], [200, "CircuitOpen"]);
});

test("a client's disconnect and handlerTimeout each abort the signal", async (t) => {
  for (const [routeOptions, expectedCode] of [
    [{}, DOMException.ABORT_ERR],
    [{ handlerTimeout: 200 }, "FST_ERR_HANDLER_TIMEOUT"],
  ]) {
    const [controller, aborted] = [new AbortController(), new EventTarget()];
    const handler = async ({ signal }) => {
      if (!routeOptions.handlerTimeout) controller.abort();
      await once(signal, "abort");
      aborted.dispatchEvent(Object.assign(new Event("abort"), { code: signal.reason.code }));
    };
    fetch(await startApp(t, handler, undefined, routeOptions), { signal: controller.signal }).catch(() => {});
    assert.equal((await once(aborted, "abort"))[0].code, expectedCode);
  }
});

const addKeyPlugin = (app) =>
  app
    .register(
      idempotencyKey(new Idempotency("orders", { store: new MemoryStore({ capacity: 10 }) }), {
        caller: ({ user }) => user,
      }),
    )
    .addHook("onRequest", async (request, reply) => {
      request.user = request.headers["x-user"] ?? "ada";
      reply.header("x-trace", request.id);
    });

for (const [name, configure] of Object.entries({
  alone: addKeyPlugin,
  "with the server plugin": (app) => addKeyPlugin(app.register(plugin())),
})) {
  test(`the key plugin ${name} replays each caller's response`, async (t) => {
    let orderCount = 0;
    const url = await startApp(
      t,
      async (request, reply) => {
        reply.code(201).header("location", "/orders");
        return [++orderCount, request.body.tea, !!runOf(request), request.signal.aborted];
      },
      configure,
    );
    const responses = [];
    for (const user of ["ada", "ada", "bob"]) {
      const response = await post(url, { "idempotency-key": "order-17", "x-user": user });
      responses.push([
        response.status,
        ...["location", "x-trace"].map((name) => response.headers.get(name)),
        await response.json(),
      ]);
    }
    assert.deepEqual(responses, [
      [201, "/orders", "req-1", [1, 1, true, false]],
      [201, "/orders", "req-2", [1, 1, true, false]],
      [201, "/orders", "req-3", [2, 1, true, false]],
    ]);
    assert.equal((await post(url, { "idempotency-key": "order-17" }, { body: "{}" })).status, 422);
  });

  test(`the key plugin ${name} does not rerun a handler that threw, or store its error page`, async (t) => {
    const handler = t.mock.fn(throwFlakyError);
    const url = await startApp(t, handler, configure);
    assert.equal((await (await post(url, { "idempotency-key": "order-17" })).json()).message, "down");
    const retry = await post(url, { "idempotency-key": "order-17" });
    assert.deepEqual(
      [retry.headers.get("content-type"), handler.mock.callCount()],
      ["application/problem+json", 1],
    );
  });

  test(`the key plugin ${name} sends one response if an async handler calls reply.send`, async (t) => {
    const url = await startApp(t, async (_, reply) => void reply.send({ order: 1 }), configure);
    for (let count = 0; count < 2; count++)
      assert.deepEqual(await (await post(url, { "idempotency-key": "order-17" })).json(), { order: 1 });
  });
}
