import assert from "node:assert/strict";
import test, { afterEach } from "node:test";
import express from "express";
import { Policy, remainingMs } from "yanagi";
import { lambdaHandler } from "yanagi/lambda";
import { errorMiddleware, listener, middleware } from "yanagi/node";
import { handler } from "yanagi/server";
import { reset, virtualClock } from "yanagi/testing";
import {
  captureRejection,
  createShortDelayPolicy,
  hangForever,
  RETRY_FLAKY,
  startScriptedServer,
  startServer,
  throwFlakyError,
  waitUntil,
} from "./support.js";

afterEach(reset);

const SILENT = { onError() {} };
const serveOverSocket = async (t, serve) => {
  const { url } = await startServer(t, serve);
  return (init) => fetch(url, init);
};
const writeResult = (response, [status, body]) => response.writeHead(status).end(body);

/** Each serves `getResult(signal)`, which returns a status and a body, and returns a function that sends a request. */
const WRAPPERS = {
  handler: (_, getResult) => {
    const handleRequest = handler(async ({ signal }) => {
      const [status, body] = await getResult(signal);
      return new Response(body, { status });
    }, SILENT);
    return (init) => handleRequest(new Request("http://localhost/", init));
  },
  listener: (t, getResult) =>
    serveOverSocket(
      t,
      listener(async ({ signal }, response) => writeResult(response, await getResult(signal)), SILENT),
    ),
  express: (t, getResult) => {
    const handleRoute = async ({ signal }, response) => {
      const [status, body] = await getResult(signal);
      response.status(status).send(body);
    };
    return serveOverSocket(t, express().set("env", "test").use(middleware(), handleRoute, errorMiddleware()));
  },
  lambda: (t, getResult) => {
    t.mock.method(console, "error", () => {});
    const handleRequest = lambdaHandler(async (_, { signal }) => {
      const [statusCode, body] = await getResult(signal);
      return { statusCode, body };
    });
    return async ({ method = "GET", headers } = {}) => {
      const reply = await handleRequest(
        { httpMethod: method, headers },
        { getRemainingTimeInMillis: () => Infinity },
      );
      return new Response(reply.body, { status: reply.statusCode, headers: reply.headers });
    };
  },
};

const summarizeResponse = ({ status, headers }) => [
  status,
  headers.get("retry-after"),
  headers.get("x-should-retry"),
];

for (const [name, serve] of Object.entries(WRAPPERS)) {
  test(`${name}: the shortest valid timeout header sets the deadline`, async (t) => {
    virtualClock();
    const sendRequest = await serve(t, (signal) => [200, `${remainingMs(signal)}`]);
    const cases = [
      [{ "X-Request-Timeout-Ms": "9000" }, 9000],
      [{ "x-request-timeout-ms": "90000", "grpc-timeout": "8S" }, 8000],
      [{ "x-request-timeout-ms": "soon", "x-envoy-expected-rq-timeout-ms": "7000" }, 7000],
      [{ "x-request-timeout-ms": "9".repeat(8000) }, 45 * 86_400_000],
      [{ "x-envoy-expected-rq-timeout-ms": "0" }, Infinity],
      ...["", "-5", "1.5", "1e3", "NaN", "5, 6", "\xff", "999999999999H"].map((value) => [
        { "x-request-timeout-ms": value, "grpc-timeout": value },
        Infinity,
      ]),
    ];
    for (const [headers, expected] of cases) {
      const remaining = Number(await (await sendRequest({ headers })).text());
      assert.equal(remaining, expected, JSON.stringify(headers));
    }
  });

  test(`${name}: an expired deadline gives 504, before or during the handler`, async (t) => {
    const clock = virtualClock();
    let runCount = 0;
    const sendRequest = await serve(t, (signal) =>
      new Policy().run(() => hangForever(runCount++), { ...RETRY_FLAKY, signal }),
    );
    assert.deepEqual(
      [(await sendRequest({ headers: { "x-request-timeout-ms": "0" } })).status, runCount],
      [504, 0],
    );
    const reply = sendRequest({ headers: { "x-request-timeout-ms": "200" } });
    await waitUntil(() => runCount);
    await clock.advance(200);
    assert.deepEqual([(await reply).status, runCount], [504, 1]);
  });

  test(`${name}: a failure after a spent call sets x-should-retry: false`, async (t) => {
    const makeSpentCall = (signal) =>
      createShortDelayPolicy().run(throwFlakyError, { ...RETRY_FLAKY, signal });
    const cases = [
      [(signal) => makeSpentCall(signal).catch(() => [502, ""]), [502, null, "false"]],
      [(signal) => makeSpentCall(signal).catch(() => [429, ""]), [429, null, "false"]],
      [() => makeSpentCall(), [500, null, "false"]],
      [(signal) => makeSpentCall(signal).catch(() => [200, "stale"]), [200, null, null]],
      [() => [502, ""], [502, null, null]],
    ];
    for (const [getResult, expected] of cases)
      assert.deepEqual(summarizeResponse(await (await serve(t, getResult))()), expected);
  });

  test(`${name}: a rejection becomes 503 or 429, with Retry-After`, async (t) => {
    const openPolicy = new Policy({
      retry: false,
      breaker: { consecutive_failures: 1, open: "1h", jitter: false },
    });
    await openPolicy.run(throwFlakyError, RETRY_FLAKY).catch(() => {});
    const throwWrappedRejection = () =>
      openPolicy
        .run(throwFlakyError, RETRY_FLAKY)
        .catch((cause) => Promise.reject(new Error("wrapped", { cause })));
    const [status, seconds, shouldRetry] = summarizeResponse(await (await serve(t, throwWrappedRejection))());
    assert.deepEqual([status, seconds > 3500, shouldRetry], [503, true, "false"]);
    const saturatedPolicy = new Policy({ concurrency: { max: 1, queue: 0 }, timeout: false });
    const activeCall = saturatedPolicy.start();
    const sendRequest = await serve(t, () => saturatedPolicy.run(throwFlakyError, RETRY_FLAKY));
    assert.deepEqual(
      [summarizeResponse(await sendRequest()), summarizeResponse(await sendRequest({ method: "POST" }))],
      [
        [429, "1", null],
        [503, "1", null],
      ],
    );
    activeCall.cancel();
  });

  test(`${name}: a valid request id is propagated, and an invalid one is replaced`, async (t) => {
    const { url, receivedRequests } = await startScriptedServer(t, 200);
    const policy = new Policy({ http: { propagate_to: [url] } });
    const sendRequest = await serve(t, async (signal) => [
      200,
      await (await policy.fetch(url, { signal })).text(),
    ]);
    for (const id of ["trace-1", "x".repeat(5000)]) await sendRequest({ headers: { "x-request-id": id } });
    assert.deepEqual(
      receivedRequests.map(({ headers }) => headers["x-request-id"].length),
      [7, 36],
    );
  });
}

/** These frameworks catch the error and respond with 500, so the wrapper sees only that response. */
const ERROR_CATCHING_FRAMEWORKS = {
  "Express without errorMiddleware": (t, handleRoute) =>
    serveOverSocket(t, express().set("env", "test").use(middleware(), handleRoute)),
  "a fetch handler that catches errors": (_, handleRoute) => {
    const handleRequest = handler((request) =>
      handleRoute(request).catch(
        () => new Response("caught", { status: 500, statusText: "Internal Server Error" }),
      ),
    );
    return () => handleRequest(new Request("http://localhost/"));
  },
};

for (const [name, serve] of Object.entries(ERROR_CATCHING_FRAMEWORKS)) {
  test(`${name}: a timeout becomes 504 and a rejection becomes 503`, async (t) => {
    const policy = new Policy({ timeout: { attempt: "10ms" } });
    const sendRequest = await serve(t, ({ signal }) => policy.run(hangForever, { ...RETRY_FLAKY, signal }));
    const response = await sendRequest();
    assert.deepEqual(summarizeResponse(response), [504, null, null]);
    assert.notEqual(response.statusText, "Internal Server Error");
    policy.open();
    assert.equal((await sendRequest()).status, 503);
  });
}

test("errorMiddleware works without middleware", async (t) => {
  const policy = new Policy();
  policy.open();
  const handleRoute = () =>
    policy
      .run(throwFlakyError, RETRY_FLAKY)
      .catch((cause) => Promise.reject(new Error("wrapped", { cause })));
  const sendRequest = await serveOverSocket(
    t,
    express().set("env", "test").use(handleRoute, errorMiddleware()),
  );
  assert.equal((await sendRequest()).status, 503);
});

test("an unrelated error is rethrown, or becomes a 500 with no added headers", async (t) => {
  await assert.rejects(WRAPPERS.handler(t, throwFlakyError)(), /down/);
  await assert.rejects(WRAPPERS.lambda(t, throwFlakyError)(), /down/);
  for (const name of ["listener", "express"])
    assert.deepEqual(summarizeResponse(await (await WRAPPERS[name](t, throwFlakyError))()), [
      500,
      null,
      null,
    ]);
});

test("a client disconnect cancels the server's calls", async (t) => {
  const policy = new Policy({ timeout: false });
  const sendRequest = await WRAPPERS.listener(t, (signal) =>
    policy.run(hangForever, { ...RETRY_FLAKY, signal }),
  );
  const controller = new AbortController();
  sendRequest({ signal: controller.signal }).catch(() => {});
  await waitUntil(() => policy.stats().attempts);
  controller.abort();
  await waitUntil(() => policy.stats().endings.cancelled);
});

test("the signal is aborted if the client disconnected before the middleware ran", async (t) => {
  const controller = new AbortController();
  let aborted;
  const waitForDisconnect = (_, response, next) => controller.abort(response.on("close", () => next()));
  const recordAborted = ({ signal }) => {
    ({ aborted } = signal);
  };
  const sendRequest = await serveOverSocket(t, express().use(waitForDisconnect, middleware(), recordAborted));
  sendRequest({ signal: controller.signal }).catch(() => {});
  await waitUntil(() => aborted !== undefined);
  assert.equal(aborted, true);
});

test("a load balancer event with multiValueHeaders gets a result with multiValueHeaders", async () => {
  const context = { getRemainingTimeInMillis: () => 60_000 };
  const buildEvent = (multiValueHeaders) => ({
    httpMethod: "GET",
    requestContext: { elb: {} },
    multiValueHeaders,
  });
  const handleRequest = lambdaHandler(async (_, { signal }) => {
    await captureRejection(createShortDelayPolicy().run(throwFlakyError, { ...RETRY_FLAKY, signal }));
    return { statusCode: 502, multiValueHeaders: { custom: ["a"] } };
  });
  const expired = await handleRequest(buildEvent({ "x-request-timeout-ms": ["0"] }), context);
  assert.deepEqual([expired.statusCode, expired.multiValueHeaders["content-type"]], [504, ["text/plain"]]);
  assert.deepEqual(await handleRequest(buildEvent({}), context), {
    statusCode: 502,
    multiValueHeaders: { custom: ["a"], "x-should-retry": ["false"], "x-accepts-request-timeout": ["1"] },
  });
});

test("a Bedrock agent event never gets an HTTP response", async () => {
  const handleEvent = lambdaHandler(() => createShortDelayPolicy().run(throwFlakyError, RETRY_FLAKY));
  await assert.rejects(
    handleEvent({ actionGroup: "stock", httpMethod: "GET" }, { getRemainingTimeInMillis: () => 9000 }),
    /down/,
  );
});

test("an authorizer event never gets an HTTP response", async () => {
  const event = { type: "REQUEST", httpMethod: "GET", headers: { "x-request-timeout-ms": "0" } };
  assert.equal(
    await lambdaHandler(() => "policy")(event, { getRemainingTimeInMillis: () => 9000 }),
    "policy",
  );
});

test("a task that outlives its request has no deadline", async (t) => {
  virtualClock();
  for (const serve of Object.values(WRAPPERS)) {
    let requestSignal;
    const sendRequest = await serve(t, (signal) => {
      requestSignal = signal;
      return [200, ""];
    });
    await (await sendRequest({ headers: { "x-request-timeout-ms": "5000" } })).text();
    await waitUntil(() => remainingMs(requestSignal) === Infinity);
    assert.equal(requestSignal.aborted, false);
  }
});

test("a Lambda's deadline is slightly before the invocation's, for any event", async () => {
  virtualClock();
  const handleRequest = lambdaHandler((_, { signal }) => remainingMs(signal));
  for (const event of [
    null,
    "text",
    { Records: [] },
    { requestContext: { http: { method: "GET" } }, headers: null },
  ]) {
    const remaining = await handleRequest(event, { getRemainingTimeInMillis: () => 3000 });
    assert.equal(remaining, 2950);
  }
});

test("client, gateway and API send a failing backend 4 requests, or 64 when nested", async (t) => {
  for (const [document, expected] of [
    [{}, 4],
    [{ retry: { nested: true }, breaker: false }, 64],
  ]) {
    const backend = await startScriptedServer(t, 503);
    let { url } = backend;
    for (let layer = 0; layer < 2; layer++) {
      const [next, policy] = [url, createShortDelayPolicy(document)];
      ({ url } = await startServer(
        t,
        listener(async ({ signal }, response) =>
          writeResult(response, [(await policy.fetch(next, { signal })).status]),
        ),
      ));
    }
    assert.deepEqual(
      [(await createShortDelayPolicy(document).fetch(url)).status, backend.receivedRequests.length],
      [503, expected],
    );
  }
});
