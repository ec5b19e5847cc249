import assert from "node:assert/strict";
import { getEventListeners, once } from "node:events";
import { createServer } from "node:net";
import test from "node:test";
import { CircuitOpen, ending, Policy, TimeoutError } from "yanagi";
import {
  captureRejection,
  collectGarbage,
  createShortDelayPolicy,
  createVirtualPolicy,
  getClosedPortUrl,
  startScriptedServer,
  waitUntil,
} from "./support.js";

const POST = { method: "POST", body: "order" };
const KEYED = { ...POST, headers: { "Idempotency-Key": "k1" } };

test("the method, idempotency key and status determine retries and the result", async (t) => {
  const cases = [
    [{}, {}, [503, "drop", 408, 200], 200, "success"],
    [{}, { method: "put", body: "x" }, [500, 502, 503, 504], 504, "attempts"],
    [{}, {}, [404], 404, "success"],
    [{}, {}, [501], 501, "success"],
    [{}, {}, [[503, { "x-should-retry": "false" }]], 503, "spent"],
    [{}, POST, [503], 503, "outcome_unknown"],
    [{}, { ...POST, method: "PATCH" }, [429, 201], 201, "success"],
    [{}, KEYED, [503, "drop", [409, { "retry-after-ms": "1" }], 201], 201, "success"],
    [{}, { ...POST, headers: { "Idempotency-Key": "" } }, [503], 503, "outcome_unknown"],
    [{ statuses: [404] }, {}, [404, 503], 503, "permanent"],
    [{ methods: ["POST"] }, POST, [503, 200], 200, "success"],
  ];
  for (const [http, init, replies, status, reason] of cases) {
    const { url, receivedRequests } = await startScriptedServer(t, ...replies);
    const response = await createShortDelayPolicy({ http }).fetch(url, init);
    const expected = [status, reason, replies.length, `reply ${replies.length}`];
    assert.deepEqual(
      [response.status, ending(response).reason, receivedRequests.length, await response.text()],
      expected,
      JSON.stringify([init, replies]),
    );
  }
});

test("a POST whose connection drops is sent once, even inside a function that is retried", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, "drop");
  const error = await captureRejection(
    createShortDelayPolicy().run(() => createShortDelayPolicy().fetch(url, POST), { on: () => true }),
  );
  assert.ok(error instanceof TypeError);
  assert.deepEqual([receivedRequests.length, ending(error).reason], [1, "outcome_unknown"]);
});

test("a POST whose connection is refused is retried", async (t) => {
  const error = await captureRejection(createShortDelayPolicy().fetch(await getClosedPortUrl(t), POST));
  assert.deepEqual(
    [error.cause.code, ending(error).attempts, ending(error).unknown],
    ["ECONNREFUSED", 4, false],
  );
});

test("a POST whose TLS handshake is interrupted is retried", async (t) => {
  const server = createServer((socket) => socket.on("error", () => {}).once("data", () => socket.end()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  const error = await captureRejection(
    createShortDelayPolicy().fetch(`https://127.0.0.1:${server.address().port}`, POST),
  );
  assert.deepEqual([ending(error).attempts, ending(error).unknown], [4, false]);
});

test("a URL in an error message is not mistaken for a connect error", async () => {
  const send = async (url) => {
    throw new TypeError(`error sending request for url (${url}): connection closed`);
  };
  const error = await captureRejection(
    createShortDelayPolicy({}, { fetch: send }).fetch("http://stock.test/ECONNREFUSED", POST),
  );
  assert.equal(ending(error).reason, "outcome_unknown");
});

test("options are read as the global fetch reads them", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, 200);
  const buildReferredRequest = () => new Request(url, { referrer: `${url}/from` });
  const requests = [
    () => [url, new Request(url, { ...KEYED, cache: "no-store" })],
    () => [url, Object.create({ ...POST, cache: "reload" })],
    () => [buildReferredRequest()],
    () => [buildReferredRequest(), { headers: { "X-Other": "1" } }],
    () => [`${url}/a/../b c?d#e`, null],
  ];
  const policy = createShortDelayPolicy();
  for (const request of requests) {
    for (const send of [fetch, policy.fetch]) await send(...request());
    const [expected, actual] = receivedRequests.splice(0).map(({ closed, ...request }) => request);
    assert.deepEqual(actual, expected);
  }
});

test("a generated key is opt-in, the same across attempts, and new for each call", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, 503, 200);
  const policy = createShortDelayPolicy({ http: { generate_key: true } });
  for (const [sender, init] of [
    [policy, POST],
    [policy, POST],
    [policy, {}],
    [createShortDelayPolicy(), POST],
  ])
    await sender.fetch(url, init);
  const keys = receivedRequests.map(({ headers }) => headers["idempotency-key"]);
  assert.ok(keys[0] && keys[0] === keys[1] && keys[2] && keys[2] !== keys[0]);
  assert.deepEqual(keys.slice(3), [undefined, undefined]);
});

test("a retry sends identical bytes for each body type", async (t) => {
  const form = new FormData();
  form.set("file", new Blob(["contents"]), "a.txt");
  const bytes = new TextEncoder().encode("contents");
  const buildPut = (body) => ({ method: "PUT", body, duplex: "half" });
  const requests = [
    (url) => [url, buildPut(form)],
    (url) => [new URL(url), buildPut(new URLSearchParams({ a: "contents" }))],
    (url) => [url, buildPut(new Blob(["contents"], { type: "text/x" }))],
    (url) => [new Request(url, buildPut("contents"))],
    (url) => [new Request(url, buildPut(new Blob(["contents"]).stream()))],
    (url) => [url, buildPut(bytes)],
  ];
  for (const [index, request] of requests.entries()) {
    const { url, receivedRequests } = await startScriptedServer(t, 503, 200);
    const call = createShortDelayPolicy().fetch(...request(url));
    if (index === requests.length - 1) bytes.fill(0);
    assert.equal((await call).status, 200);
    assert.match(receivedRequests[0].body, /contents/);
    assert.deepEqual(
      [receivedRequests[1].body, receivedRequests[1].headers],
      [receivedRequests[0].body, receivedRequests[0].headers],
    );
    if (index === 0)
      assert.ok(
        receivedRequests[0].body.includes(receivedRequests[0].headers["content-type"].split("boundary=")[1]),
      );
  }
});

test("a stream, or a Request too large to buffer, is sent completely and only once", async (t) => {
  const largeBody = "x".repeat(3 << 20);
  const requests = [
    (url) => [url, { method: "PUT", body: new Blob([largeBody]).stream(), duplex: "half" }],
    (url) => [new Request(url, { method: "PUT", body: largeBody })],
  ];
  for (const request of requests) {
    const { url, receivedRequests } = await startScriptedServer(t, 503, 200);
    const response = await createShortDelayPolicy({ hedge: { after: "1ms" } }).fetch(...request(url));
    assert.deepEqual(
      [
        response.status,
        await response.text(),
        receivedRequests.length,
        receivedRequests[0].body.length,
        ending(response).reason,
      ],
      [503, "reply 1", 1, largeBody.length, "attempts"],
    );
  }
});

test("a malformed or expired hint is ignored, and one beyond the deadline ends the call", async (t) => {
  for (const value of [
    "inf",
    "-5",
    "0.",
    "1e9",
    "NaN",
    "",
    "\xff\xfe",
    "x".repeat(4000),
    "Sun, 06 Nov 1994 08:49:37 GMT",
  ]) {
    const { url } = await startScriptedServer(
      t,
      [503, { "retry-after": value, date: value, "x-should-retry": value }],
      200,
    );
    assert.equal((await createShortDelayPolicy().fetch(url)).status, 200, value);
  }
  const tomorrow = new Date(Date.now() + 86_400_000).toUTCString();
  for (const headers of [
    { "retry-after": "9999999999" },
    { "retry-after-ms": "9".repeat(5000) },
    { "retry-after": tomorrow },
  ]) {
    const { url } = await startScriptedServer(t, [429, headers]);
    const { reason, attempts, retryAfterMs } = ending(await createShortDelayPolicy().fetch(url));
    assert.deepEqual([reason, attempts, retryAfterMs > 80_000_000], ["deadline", 1, true]);
  }
});

test("a hint sets the minimum retry delay", async (t) => {
  const { url } = await startScriptedServer(t, [429, { "retry-after-ms": "60" }], 200);
  const started = performance.now();
  await createShortDelayPolicy().fetch(url);
  assert.ok(performance.now() - started >= 59);
});

test("a retried response and a timed-out request are closed", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(
    t,
    (response) => response.writeHead(429).write("endless"),
    "hang",
  );
  const { clock, policy, events } = createVirtualPolicy({ retry: { max_attempts: 2 } });
  const call = captureRejection(policy.fetch(url));
  await waitUntil(() => events.some(({ type }) => type === "wait"));
  await clock.advance("1s");
  await waitUntil(() => receivedRequests.length === 2);
  await clock.advance("10s");
  assert.ok((await call) instanceof TimeoutError);
  await waitUntil(() => receivedRequests.every(({ closed }) => closed));
});

test("the caller's signal aborts the response body, and the deadline does not", async (t) => {
  const replies = [];
  const { url } = await startScriptedServer(
    t,
    (response) => replies.push(response) && response.write("slow"),
  );
  const { clock, policy } = createVirtualPolicy({ timeout: { total: "1s" } });
  const controller = new AbortController();
  const [completed, aborted] = await Promise.all([
    policy.fetch(`${url}/kept`),
    policy.fetch(url, { signal: controller.signal }),
  ]);
  await clock.advance("2s");
  await collectGarbage();
  controller.abort();
  await assert.rejects(aborted.text(), { name: "AbortError" });
  for (const reply of replies) reply.end(" body");
  assert.equal(await completed.text(), "slow body");
});

test("requests leak no listener on a long-lived signal", async (t) => {
  const { url } = await startScriptedServer(t, 200);
  const { signal } = new AbortController();
  const policy = createShortDelayPolicy();
  await Promise.all(Array.from({ length: 50 }, async () => (await policy.fetch(url, { signal })).text()));
  assert.equal(getEventListeners(signal, "abort").length, 1);
  await waitUntil(async () => {
    await collectGarbage();
    return getEventListeners(signal, "abort").length === 0;
  });
});

test("a Request's signal cancels the call", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, "hang");
  const controller = new AbortController();
  const request = new Request(url, { signal: controller.signal });
  const call = captureRejection(createShortDelayPolicy().fetch(request));
  await waitUntil(() => receivedRequests.length);
  controller.abort();
  assert.equal(await call, request.signal.reason);
  await waitUntil(() => receivedRequests[0].closed);
});

test("breaker state is per origin, in a bounded table", async (t) => {
  const [healthy, failing, third] = [
    await startScriptedServer(t, 200),
    await startScriptedServer(t, 503),
    await startScriptedServer(t, 200),
  ];
  const policy = new Policy({
    retry: false,
    http: { max_origins: 2 },
    breaker: { consecutive_failures: 1, open: "1h" },
  });
  const origins = [];
  policy.listen(({ type, origin }) => type === "breaker" && origins.push(origin));
  await policy.fetch(healthy.url);
  await policy.fetch(`${failing.url}/?token=secret`);
  await assert.rejects(policy.fetch(failing.url), CircuitOpen);
  assert.equal((await policy.fetch(healthy.url)).status, 200);
  assert.deepEqual(
    [policy.forOrigin(failing.url).state, policy.forOrigin(healthy.url).state, origins],
    ["open", "closed", [failing.url]],
  );
  assert.equal(policy.state, "open");
  await policy.fetch(third.url);
  assert.deepEqual(
    [policy.state, policy.stats().calls, policy.stats().endings.circuit_open],
    ["closed", 5, 1],
  );
  policy.open();
  for (const { url } of [healthy, failing, third]) await assert.rejects(policy.fetch(url), CircuitOpen);
});

test("deadline, attempt and request id go only to `propagate_to`, even through a redirect", async (t) => {
  const unlisted = await startScriptedServer(t, 200);
  const listed = await startScriptedServer(t, 503, [302, { location: unlisted.url }]);
  const policy = createShortDelayPolicy({ http: { propagate_to: [listed.url] } });
  const ids = new Set();
  policy.listen(({ requestId }) => ids.add(requestId));
  await policy.fetch(listed.url);
  assert.deepEqual(
    listed.receivedRequests.map(({ headers }) => [headers["x-request-attempt"], headers["x-request-id"]]),
    [
      ["1", ...ids],
      ["2", ...ids],
    ],
  );
  for (const { headers } of listed.receivedRequests)
    assert.ok(headers["x-request-timeout-ms"] > 5000 && headers["x-request-timeout-ms"] <= 9950);
  await policy.fetch(unlisted.url);
  assert.deepEqual(
    unlisted.receivedRequests.map(({ headers }) =>
      Object.keys(headers).filter((name) => name.startsWith("x-")),
    ),
    [[], []],
  );
  policy.reconfigure({ http: { propagate_to: [unlisted.url] } });
  await policy.fetch(unlisted.url);
  assert.equal(unlisted.receivedRequests[2].headers["x-request-attempt"], "1");
});

test("a request that fetch rejects is not retried and does not count against the breaker", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, 200);
  const policy = createShortDelayPolicy({ breaker: { consecutive_failures: 1 } });
  const consumedRequest = new Request(url, { method: "PUT", body: "x" });
  await consumedRequest.text();
  const invalidRequests = [
    ["/relative"],
    [url, { body: "on a GET" }],
    [url, { headers: { "a b": "c" } }],
    [url.replace("//", "//user:secret@")],
    [consumedRequest],
    [url, { method: "PUT", body: new Blob([]).stream() }],
    [url, { headers: { connection: "a b" } }],
    // The standard blocks this port. The dispatcher asserts that nothing is sent to it.
    [
      "http://stock.test:25/",
      { dispatcher: { dispatch: () => assert.fail("the request to a blocked port was dispatched") } },
    ],
  ];
  for (const request of invalidRequests) await assert.rejects(policy.fetch(...request), TypeError);
  assert.deepEqual([policy.stats().retries, policy.state, receivedRequests.length], [0, "closed", 0]);
  assert.equal(await (await policy.fetch("data:,plain")).text(), "plain");
});

test("policy.fetch can replace the global fetch, and supports a fallback", async (t) => {
  const { url } = await startScriptedServer(t, 503, 200, 503);
  const policy = createShortDelayPolicy();
  t.mock.method(globalThis, "fetch");
  globalThis.fetch = policy.fetch;
  assert.equal((await fetch(url)).status, 200);
  const cached = await policy.fetch(
    url,
    {},
    { fallback: ({ status }) => new Response(`cached after ${status}`) },
  );
  assert.equal(await cached.text(), "cached after 503");
});

test("an endpoint that is not a base URL is rejected", async () => {
  for (const address of ["stock:80", "https://user:secret@stock.test", "https://stock.test/?token=secret"]) {
    const policy = createShortDelayPolicy(
      {},
      { endpoints: ["https://stock.test", address], fetch: assert.fail },
    );
    const { name, message } = await captureRejection(policy.fetch("/tea"));
    assert.deepEqual(
      [name, message.startsWith("endpoints[1] must be"), message.includes("secret")],
      ["TypeError", true, false],
    );
  }
});

test("a valid x-request-id header is preserved, and an invalid one is replaced", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, 200);
  const policy = createShortDelayPolicy({ http: { propagate_to: [url] } });
  for (const id of ["trace-1", "a b"]) await policy.fetch(url, { headers: { "x-request-id": id } });
  assert.equal(receivedRequests[0].headers["x-request-id"], "trace-1");
  assert.match(receivedRequests[1].headers["x-request-id"], /^[\da-f-]{36}$/);
});
