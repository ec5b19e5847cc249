import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import test from "node:test";
import { deadline, ending } from "yanagi";
import { captureRejection, createShortDelayPolicy, startScriptedServer } from "./support.js";

const POST = { method: "POST", body: "tea" };

for (const [name, wrap] of [
  ["directly", (work, signal) => work(signal)],
  ["inside a deadline", (work, signal) => deadline("1min", work, { signal })],
]) {
  test(`an error thrown for a failed response ${name} is not retried by the outer policy`, async (t) => {
    const { url, receivedRequests } = await startScriptedServer(t, 503);
    const [outer, inner] = [createShortDelayPolicy(), createShortDelayPolicy({ breaker: false })];
    const read = async (signal) => {
      if (!(await inner.fetch(url, { signal })).ok) throw new Error();
    };
    const error = await captureRejection(outer.run(({ signal }) => wrap(read, signal), { on: Error }));
    assert.deepEqual([receivedRequests.length, ending(error).reason], [4, "spent"]);
  });
}

test("an error thrown after a 404 is retried by the outer policy", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, 404);
  const [outer, inner] = [createShortDelayPolicy(), createShortDelayPolicy()];
  const read = async ({ signal }) => {
    if (!(await inner.fetch(url, { signal })).ok) throw new Error();
  };
  await assert.rejects(outer.run(read, { on: Error }));
  assert.equal(receivedRequests.length, 4);
});

for (const closeMethod of ["end", "resetAndDestroy"]) {
  test(`a POST is retried if the server interrupts its TLS handshake with ${closeMethod}`, async (t) => {
    const server = createServer((socket) =>
      socket.on("error", () => {}).once("data", () => socket[closeMethod]()),
    );
    await once(server.listen(0, "127.0.0.1"), "listening");
    t.after(() => server.close());
    const call = createShortDelayPolicy().fetch(`https://127.0.0.1:${server.address().port}`, POST);
    const { attempts, unknown } = ending(await captureRejection(call));
    assert.deepEqual([attempts, unknown], [4, false]);
  });
}

test("a POST is not retried if its connection is reset after it was sent", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, (response) =>
    response.socket.resetAndDestroy(),
  );
  const { reason } = ending(await captureRejection(createShortDelayPolicy().fetch(url, POST)));
  assert.deepEqual([reason, receivedRequests.length], ["outcome_unknown", 1]);
});

test("https to a plain port is permanent", async (t) => {
  const { port } = await startScriptedServer(t, 200);
  for (const init of [POST, {}]) {
    const call = createShortDelayPolicy().fetch(`https://127.0.0.1:${port}`, init);
    const { reason, attempts, unknown } = ending(await captureRejection(call));
    assert.deepEqual([reason, attempts, unknown], ["permanent", 1, false]);
  }
});

test("a path cannot leave its endpoint", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, 200);
  const policy = createShortDelayPolicy({}, { endpoints: [`${url}/public`] });
  const escapingPaths = [
    ...["/../admin", "../admin", "/%2e%2e/admin", "/.%2E/admin", "/a/../../admin", "/..", "/.. ", "/..?a"],
    ...[
      "/..\\admin",
      "/.\t./admin",
      "/../a/x",
      "/../publicity",
      "/..%2fadmin",
      "/a%2f..%5c..%2fadmin",
      "/..;/admin",
    ],
  ];
  for (const path of escapingPaths)
    await assert.rejects(policy.fetch(path), /must stay under the endpoint/, path);
  for (const path of ["/a/../b", "/v1..2/a.json", "/a%2fb", "/c?next=/../..", "//d.e"])
    await policy.fetch(path);
  assert.deepEqual(
    receivedRequests.map(({ url }) => url),
    ["/public/b", "/public/v1..2/a.json", "/public/a%2fb", "/public/c?next=/../..", "/public//d.e"],
  );
});

test("after a POST is redirected with 303, only the GET is retried", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(
    t,
    [303, { location: "/receipt" }],
    429,
    "drop",
    200,
  );
  const policy = createShortDelayPolicy({ concurrency: { max: 1, queue: 0 } });
  const response = await policy.fetch(url, POST);
  assert.deepEqual(
    [await response.text(), response.redirected, ending(response).unknown],
    ["reply 4", true, false],
  );
  assert.deepEqual(
    receivedRequests.map(({ method }) => method),
    ["POST", "GET", "GET", "GET"],
  );
});

test("a redirect whose body is mislabelled as gzip is followed", async (t) => {
  const { url } = await startScriptedServer(
    t,
    [303, { location: "/receipt", "content-encoding": "gzip" }],
    200,
  );
  assert.equal(await (await createShortDelayPolicy().fetch(url, POST)).text(), "reply 2");
});
