import assert from "node:assert/strict";
import { Agent } from "node:http";
import { Readable } from "node:stream";
import test from "node:test";
import axios from "axios";
import { CircuitOpen, deadline, ending } from "yanagi";
import { createAdapter } from "yanagi/axios";
import { testResponseScenarios } from "../../wasm/tests/response-scenarios.js";
import {
  captureRejection,
  createShortDelayPolicy,
  createVirtualPolicy,
  getClosedPortUrl,
  startScriptedServer,
  truncateBody,
  waitUntil,
} from "./support.js";

const createClient = (policy = createShortDelayPolicy(), config = {}) =>
  axios.create({ adapter: createAdapter(policy, axios), ...config });

testResponseScenarios("axios", async (policy, url, request) => ({
  response: await createClient(policy)
    .request({ url, ...request })
    .catch((error) => error.response),
}));

const WIRINGS = {
  "policy.fetch": (policy) => axios.create({ adapter: "fetch", env: { fetch: policy.fetch } }),
  createAdapter: createClient,
};

for (const [name, wire] of Object.entries(WIRINGS)) {
  for (const reply of [500, "drop"]) {
    for (const [method, expectedCount] of [
      ["post", 1],
      ["get", 4],
    ]) {
      test(`${name}: an outer policy adds no ${method} after ${reply}`, async (t) => {
        const { url, receivedRequests } = await startScriptedServer(t, reply);
        const client = wire(createShortDelayPolicy({ breaker: false }));
        const call = createShortDelayPolicy().run(() => client[method](url), { on: axios.isAxiosError });
        const error = await captureRejection(call);
        assert.ok(axios.isAxiosError(error));
        assert.deepEqual(
          [receivedRequests.length, ending(error).unknown],
          [expectedCount, method === "post"],
        );
      });
    }
  }
}

test("the client's options apply to every attempt, and its interceptors run once", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, 503, truncateBody, 200);
  const httpAgent = new Agent();
  const addRequest = t.mock.method(httpAgent, "addRequest");
  const client = createClient(undefined, {
    baseURL: `${url}/v1`,
    httpAgent,
    auth: { username: "a", password: "b" },
  });
  const intercept = t.mock.fn((config) => config);
  client.interceptors.request.use(intercept);
  const { data, config } = await client.put("/stock", { tea: 1 }, { params: { sku: 1 } });
  assert.deepEqual(
    [data, config.signal, addRequest.mock.callCount(), intercept.mock.callCount()],
    ["reply 3", undefined, 3, 1],
  );
  assert.deepEqual(
    receivedRequests.map(({ url, body, headers }) => [url, body, headers.authorization]),
    Array(3).fill(["/v1/stock?sku=1", '{"tea":1}', "Basic YTpi"]),
  );
});

test("a status is retried even if validateStatus accepts it", async (t) => {
  const { url } = await startScriptedServer(t, 503);
  const response = await createClient().get(url, { validateStatus: () => true });
  assert.deepEqual([response.status, ending(response).attempts], [503, 4]);
});

test("a POST is retried after a refused connection, and with a generated key", async (t) => {
  const error = await captureRejection(createClient().post(await getClosedPortUrl(t)));
  assert.deepEqual([error.code, ending(error).attempts, ending(error).unknown], ["ECONNREFUSED", 4, false]);
  const { url, receivedRequests } = await startScriptedServer(t, 503, 201);
  await createClient(createShortDelayPolicy({ http: { generate_key: true } })).post(url);
  const [first, second] = receivedRequests.map(({ headers }) => headers["idempotency-key"]);
  assert.ok(first && first === second);
});

for (const adapter of ["http", "fetch"]) {
  test(`${adapter}: a POST is not repeated if the target of its 303 fails`, async (t) => {
    for (const location of [await getClosedPortUrl(t), (await startScriptedServer(t, 429)).url]) {
      const { url, receivedRequests } = await startScriptedServer(t, [303, { location }]);
      const client = axios.create({ adapter: createAdapter(createShortDelayPolicy(), axios, { adapter }) });
      const { unknown } = ending(await captureRejection(client.post(url)));
      assert.deepEqual([unknown, receivedRequests.length], [true, 1]);
    }
  });
}

test("a streamed request body is sent once", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, 503);
  await assert.rejects(createClient().put(url, Readable.from(["tea"])), { status: 503 });
  assert.deepEqual(
    receivedRequests.map(({ body }) => body),
    ["tea"],
  );
});

test("the streamed response of a retried attempt is closed", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(
    t,
    (response) => response.writeHead(503).write("a"),
    200,
  );
  const { data } = await createClient().get(url, { responseType: "stream" });
  assert.equal((await data.toArray()).join(""), "reply 2");
  await waitUntil(() => receivedRequests[0].closed);
});

test("a relative URL fails over between endpoints, and cannot leave them", async (t) => {
  const standby = await startScriptedServer(t, 200);
  const endpoints = [await getClosedPortUrl(t), { address: `${standby.url}/public`, priority: 1 }];
  const client = createClient(createShortDelayPolicy({}, { endpoints }));
  await client.get("/stock", { params: { sku: 1 } });
  await assert.rejects(client.get("/../admin"), /must stay under the endpoint/);
  assert.deepEqual(
    standby.receivedRequests.map(({ url }) => url),
    ["/public/stock?sku=1"],
  );
});

test("the deadline is propagated, but not to the other origin of a redirect", async (t) => {
  const other = await startScriptedServer(t, 200);
  const { url, receivedRequests } = await startScriptedServer(t, [302, { location: other.url }]);
  const client = createClient(createShortDelayPolicy({ http: { propagate_to: [url] } }));
  await deadline("9s", (signal) => client.get(url, { signal }));
  assert.ok(receivedRequests[0].headers["x-request-timeout-ms"] < 9000);
  assert.deepEqual(
    Object.keys(other.receivedRequests[0].headers).filter((name) => name.startsWith("x-")),
    [],
  );
});

test("a signal or a cancel token cancels the call", async (t) => {
  const [controller, source] = [new AbortController(), axios.CancelToken.source()];
  for (const [config, cancel] of [
    [{ signal: controller.signal }, () => controller.abort()],
    [{ cancelToken: source.token }, () => source.cancel()],
  ]) {
    const { url, receivedRequests } = await startScriptedServer(t, cancel);
    assert.ok(axios.isCancel(await captureRejection(createClient().get(url, config))));
    await waitUntil(() => receivedRequests[0].closed);
    assert.equal(receivedRequests.length, 1);
  }
});

test("axios's timeout extends the default attempt timeout", async (t) => {
  const { url } = await startScriptedServer(t, 200);
  const { policy, events } = createVirtualPolicy();
  await createClient(policy).get(url, { timeout: 60_000 });
  assert.ok(events[0].timeoutMs >= 60_000);
});

test("download progress restarts the default attempt timeout", async (t) => {
  const { clock, policy } = createVirtualPolicy();
  const adapter = async (config) => {
    for (let loaded = 1; loaded <= 3; loaded++)
      await clock.sleep("8s").then(() => config.onDownloadProgress({ loaded }));
    return { status: 200, headers: {} };
  };
  const onDownloadProgress = t.mock.fn();
  const client = axios.create({ adapter: createAdapter(policy, axios, { adapter }), onDownloadProgress });
  const response = await clock.run(client.get("http://127.0.0.1/report"));
  assert.deepEqual([ending(response).attempts, onDownloadProgress.mock.callCount()], [1, 3]);
});

test("an open breaker rejects the request, and invalid arguments are named", async (t) => {
  const policy = createShortDelayPolicy();
  policy.open();
  await assert.rejects(createClient(policy).get(await getClosedPortUrl(t)), CircuitOpen);
  assert.throws(() => createAdapter(policy, axios.create()), /axios.getAdapter must be a function/);
  assert.throws(() => createAdapter(policy, axios, { idempotant: true }), /unknown option "idempotant"/);
});
