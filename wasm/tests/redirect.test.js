import assert from "node:assert/strict";
import test from "node:test";
import { ending } from "yanagi";
import {
  captureRejection,
  createShortDelayPolicy,
  getClosedPortUrl,
  startScriptedServer,
} from "./support.js";

const POST = { method: "POST", body: "order" };

test("a redirected POST is not retried, regardless of the next hop's outcome", async (t) => {
  for (const location of [await getClosedPortUrl(t), (await startScriptedServer(t, 429)).url]) {
    const { url, receivedRequests } = await startScriptedServer(t, [303, { location }]);
    const result = await createShortDelayPolicy()
      .fetch(url, POST)
      .catch((error) => error);
    assert.deepEqual([receivedRequests.length, ending(result).reason], [1, "outcome_unknown"]);
  }
});

test("redirects match the global fetch", async (t) => {
  const init = {
    body: "order",
    headers: { authorization: "secret", "content-type": "text/x", "content-disposition": "inline" },
  };
  for (const status of [301, 302, 303, 307, 308]) {
    for (const method of ["POST", "PATCH"]) {
      const other = await startScriptedServer(t, 200);
      const { url } = await startScriptedServer(t, [status, { location: `${other.url}/next` }]);
      for (const send of [fetch, createShortDelayPolicy().fetch]) {
        const response = await send(url, { ...init, method });
        assert.deepEqual([response.url, response.redirected], [`${other.url}/next`, true]);
      }
      const [expected, actual] = other.receivedRequests.map(({ closed, ...request }) => request);
      assert.deepEqual(actual, expected);
    }
  }
  const { url, receivedRequests } = await startScriptedServer(t, [307, { location: "/again" }]);
  assert.equal((await createShortDelayPolicy().fetch(url, { ...POST, redirect: "manual" })).status, 307);
  await assert.rejects(createShortDelayPolicy().fetch(url, POST), TypeError);
  assert.equal(receivedRequests.length, 1 + 21);
});

test("redirect edge cases match the global fetch", async (t) => {
  const buildStreamInit = () => ({ method: "POST", body: new Blob(["order"]).stream(), duplex: "half" });
  const cases = [
    [302, Buffer.from("/thé/柳").toString("latin1"), (url) => [url, POST]],
    [302, "", (url) => [url, POST]],
    [302, "/next", (url) => [url, buildStreamInit()]],
    [303, "/next", (url) => [url, buildStreamInit()]],
    [307, "/next", (url) => [url, buildStreamInit()]],
    [303, "/next", (url) => [url, { headers: { "content-type": "text/x" } }, { idempotent: false }]],
    [307, "/next", (url) => [new Request(url, { ...POST, cache: "no-store", mode: "same-origin" })]],
    [307, "//user:secret@HOST/", (url) => [url, POST]],
    [307, "http://[", (url) => [url, POST]],
    [307, "data:,text", (url) => [url, POST]],
  ];
  for (const [status, location, request] of cases) {
    const { url, receivedRequests } = await startScriptedServer(t, (response) =>
      response
        .writeHead(receivedRequests.length === 1 ? status : 200, {
          location: location.replace("HOST", new URL(url).host),
        })
        .end(),
    );
    const captureExchange = async (send) => {
      const result = await send(...request(url)).then(
        (response) => [response.status, response.url, response.clone().redirected],
        (error) => [error.name, error.message],
      );
      return [result, receivedRequests.splice(0).map(({ closed, ...request }) => request)];
    };
    assert.deepEqual(
      await captureExchange(createShortDelayPolicy().fetch),
      await captureExchange(fetch),
      `${status} ${location}`,
    );
  }
});

test("a redirect's Referrer-Policy applies to the next hop", async (t) => {
  const other = await startScriptedServer(t, 200);
  const headers = { location: other.url, "referrer-policy": "unsafe-url, origin, unknown-policy" };
  const { url, receivedRequests } = await startScriptedServer(t, [307, headers]);
  await createShortDelayPolicy().fetch(url, {
    ...POST,
    referrer: `${url}/private`,
    referrerPolicy: "unsafe-url",
  });
  assert.deepEqual(
    [receivedRequests[0].headers.referer, other.receivedRequests[0].headers.referer],
    [`${url}/private`, `${url}/`],
  );
});

test("a redirect that cannot be followed is not retried and does not count against the breaker", async (t) => {
  const cases = [
    ["/again", {}, 21],
    ["/next", { redirect: "error" }, 1],
    ["data:,text", {}, 1],
    ["http://[", {}, 1],
  ];
  for (const [location, init, requests] of cases) {
    for (const method of ["GET", "PATCH"]) {
      const { url, receivedRequests } = await startScriptedServer(t, [302, { location }]);
      const policy = createShortDelayPolicy({ breaker: { consecutive_failures: 1 } });
      const { reason, unknown } = ending(await captureRejection(policy.fetch(url, { ...init, method })));
      assert.deepEqual(
        [reason, unknown, receivedRequests.length, policy.state],
        ["permanent", method === "PATCH", requests, "closed"],
      );
    }
  }
});

test("with `integrity`, a POST is sent once and propagation headers are omitted", async (t) => {
  const integrity = `sha256-${"A".repeat(43)}=`;
  const unlisted = await startScriptedServer(t, 200);
  for (const location of [await getClosedPortUrl(t), unlisted.url]) {
    const { url, receivedRequests } = await startScriptedServer(t, [303, { location }]);
    const error = await captureRejection(
      createShortDelayPolicy({ http: { propagate_to: [url] } }).fetch(url, { ...POST, integrity }),
    );
    assert.deepEqual([receivedRequests.length, ending(error).reason], [1, "outcome_unknown"]);
  }
  assert.equal(unlisted.receivedRequests[0].headers["x-request-id"], undefined);
});

test("Deno's and Bun's redirect errors are permanent", async () => {
  for (const error of [
    new TypeError("Fetch failed: Maximum number of redirects (20) reached"),
    Object.assign(new Error(), { code: "UnsupportedRedirectProtocol" }),
  ]) {
    const policy = createShortDelayPolicy({}, { fetch: () => Promise.reject(error) });
    assert.equal(ending(await captureRejection(policy.fetch("http://stock.test/"))).reason, "permanent");
  }
});
