// A timeout that the user did not write must not cut a request, and layers must not multiply retries.

import assert from "node:assert/strict";
import { pipeline } from "node:stream/promises";
import test, { afterEach } from "node:test";
import { listen, Policy, TimeoutError } from "yanagi";
import { listener } from "yanagi/node";
import { handler } from "yanagi/server";
import { reset, virtualClock } from "yanagi/testing";
import { captureRejection, startScriptedServer, startServer, waitUntil } from "../support.js";
import { Client, INTERFACE_NAMES } from "./clients.js";

afterEach(reset);

for (const name of INTERFACE_NAMES) {
  for (const [document, expectedCount] of [
    [{}, 1],
    [{ timeout: { attempt: "10s" } }, 2],
  ]) {
    test(`${name}: an 11 s response takes ${expectedCount} requests with clientTimeoutMs and ${JSON.stringify(document)}`, async (t) => {
      const client = new Client(name, document);
      const respondLate = (response) => client.clock.timer(11_000, () => response.end());
      const { url, receivedRequests } = await startScriptedServer(t, respondLate, 200);
      const result = client.get(url, { clientTimeoutMs: 60_000 });
      await waitUntil(() => receivedRequests.length > 0);
      await client.clock.advance(11_000);
      assert.deepEqual([await result, receivedRequests.length], [true, expectedCount]);
    });
  }
}

/** Starts a server that forwards each request to `url` under a default policy. */
async function startGateway(t, url) {
  const policy = new Policy();
  const forwardRequest = async ({ signal, url: path }, response) => {
    const { status, body } = await policy.fetch(url + path, { signal });
    await pipeline(body, response.writeHead(status));
  };
  return (await startServer(t, listener(forwardRequest))).url;
}

test("a steady 12 s download through a gateway is not cut", async (t) => {
  const clock = virtualClock();
  let download;
  const backend = await startScriptedServer(t, 200, (response) => {
    download = response;
    response.write("start");
  });
  const [policy, url] = [new Policy(), await startGateway(t, backend.url)];
  await (await policy.fetch(url)).text();
  const text = (await policy.fetch(url)).text();
  for (let second = 0; second < 12; second++) await clock.advance("1s").then(() => download.write("."));
  download.end();
  assert.deepEqual([await text, backend.receivedRequests.length], [`start${".".repeat(12)}`, 2]);
});

for (const [document, options, isCut] of [
  [{}, {}, false],
  [{ timeout: { attempt: "10s" } }, {}, true],
  [{}, { deadlineMs: 15_000 }, true],
]) {
  test(`a steady 36 s upload ${isCut ? "times out" : "succeeds"} with ${JSON.stringify([document, options])}`, async (t) => {
    const clock = virtualClock();
    let byteCount = 0;
    const countBytes = async (request, response) => {
      for await (const chunk of request) byteCount += chunk.length;
      response.end(`${request.signal.aborted}`);
    };
    const [policy, { url }] = [new Policy(document), await startServer(t, listener(countBytes))];
    await (await policy.fetch(url)).text();
    const { readable, writable } = new TransformStream();
    const writer = writable.getWriter();
    let error;
    const response = policy
      .fetch(url, { method: "POST", duplex: "half", body: readable }, options)
      .catch((reason) => {
        error = reason;
      });
    for (let count = 1; count <= 12 && !error; count++) {
      writer.write(Buffer.from(".")).catch(() => {});
      await waitUntil(() => byteCount === count);
      await clock.advance("3s");
    }
    if (isCut) return assert.ok(error instanceof TimeoutError);
    await writer.close();
    assert.equal(await (await response).text(), "false");
  });
}

test("three default layers send a hung backend at most 4 requests, and none after the caller has gone", async (t) => {
  const clock = virtualClock();
  const backend = await startScriptedServer(t, 200, "hang");
  const [policy, url] = [new Policy(), await startGateway(t, await startGateway(t, backend.url))];
  await (await policy.fetch(url)).text();
  let [isSettled, activeCount] = [false, 0];
  t.after(
    listen(({ type }) => {
      activeCount += (type === "attempt") - (type === "outcome");
    }),
  );
  const result = policy.fetch(url).finally(() => {
    isSettled = true;
  });
  // Time passes only while all three layers wait for the backend, or none does.
  const isIdle = () => activeCount === 0 || (activeCount === 3 && !backend.receivedRequests.at(-1).closed);
  while (!isSettled) await waitUntil(isIdle).then(() => clock.advance(20));
  const requestCount = backend.receivedRequests.length - 1;
  assert.deepEqual([(await result).status, activeCount, clock.pendingTimerCount], [504, 0, 0]);
  assert.ok(requestCount <= 4, `the backend received ${requestCount} requests`);
});

test("three layers that have not seen a response yet stop retrying when their callers disconnect", async (t) => {
  const clock = virtualClock();
  const { url: backendUrl, receivedRequests } = await startScriptedServer(t, "hang");
  const url = await startGateway(t, await startGateway(t, backendUrl));
  const error = captureRejection(new Policy({ retry: { jitter: "none" } }).fetch(url));
  for (const [index, timeoutMs] of [10_000, 10_000, 9400].entries()) {
    await waitUntil(() => receivedRequests.length === index + 1);
    await clock.advance(timeoutMs);
    // Only the first caller's timer remains once the disconnect has reached every layer.
    await waitUntil(() => receivedRequests[index].closed && clock.pendingTimerCount <= 1);
    await clock.advance(200 * (index + 1));
  }
  assert.ok((await error) instanceof TimeoutError);
  assert.deepEqual([receivedRequests.length, clock.pendingTimerCount], [3, 0]);
});

const MARKER = { "x-accepts-request-timeout": "1" };
const listTimeouts = ({ receivedRequests }) =>
  receivedRequests.map(({ headers }) => headers["x-request-timeout-ms"]);

test("a redirect neither marks an origin nor takes the deadline to another", async (t) => {
  virtualClock();
  const target = await startScriptedServer(t, [200, MARKER]);
  const redirect = [302, { location: target.url }];
  const source = await startScriptedServer(t, redirect, [200, MARKER], redirect);
  const policy = new Policy();
  for (const _ of [1, 2, 3]) await (await policy.fetch(source.url)).text();
  assert.deepEqual(
    [listTimeouts(source), listTimeouts(target)],
    [
      [undefined, undefined, "9950"],
      [undefined, undefined],
    ],
  );
});

test("each endpoint is marked separately", async (t) => {
  virtualClock();
  const servers = [await startScriptedServer(t, [200, MARKER]), await startScriptedServer(t, 200)];
  const policy = new Policy({}, { endpoints: servers.map(({ url }) => url) });
  await waitUntil(async () => {
    await (await policy.fetch("/")).text();
    return servers.every(({ receivedRequests }) => receivedRequests.length > 1);
  });
  assert.deepEqual(
    servers.map((server) => listTimeouts(server).at(-1)),
    ["9950", undefined],
  );
});

test("marking a response keeps the headers that the application passes to writeHead in any form", async (t) => {
  const pairs = [
    ["set-cookie", "a=1"],
    ["set-cookie", "b=2"],
  ];
  for (const headers of [pairs, pairs.flat(), { "set-cookie": ["a=1", "b=2"] }]) {
    const { url } = await startServer(
      t,
      listener((_, response) => response.writeHead(200, "Fine", headers).end()),
    );
    const response = await fetch(url);
    assert.deepEqual(
      [
        response.statusText,
        response.headers.getSetCookie(),
        response.headers.get("x-accepts-request-timeout"),
      ],
      ["Fine", ["a=1", "b=2"], "1"],
    );
  }
});

test("a response with immutable headers is marked", async (t) => {
  const { url } = await startScriptedServer(t, 201);
  const response = await handler(() => fetch(url))(new Request(url));
  assert.deepEqual(
    [response.status, response.headers.get("x-accepts-request-timeout"), await response.text()],
    [201, "1", "reply 1"],
  );
});
