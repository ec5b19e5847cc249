// Replays the server conformance scenarios through each public wrapper.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import test, { afterEach } from "node:test";
import { ending, Policy, remainingMs } from "yanagi";
import { lambdaHandler } from "yanagi/lambda";
import { listener } from "yanagi/node";
import { handler } from "yanagi/server";
import { reset, VirtualClock, virtualClock } from "yanagi/testing";
import {
  FlakyError,
  hangForever,
  RETRY_FLAKY,
  startScriptedServer,
  startServer,
  throwFlakyError,
  waitUntil,
} from "./support.js";

const SUITE = JSON.parse(
  readFileSync(new URL("../../tests/conformance/server/scenarios.json", import.meta.url)),
);
const OPERATIONS = { succeed: () => {}, fail: throwFlakyError, throttle: throwFlakyError, hang: hangForever };
const MARKER_HEADER = "x-accepts-request-timeout";

afterEach(reset);

/** Each sends a request to a wrapper around `runHandler`. It rejects if the wrapper rethrows an error. */
const ADAPTERS = {
  handler: (_, init, runHandler, onError) =>
    handler(async ({ signal }) => new Response("handler", await runHandler(signal)), { onError })(
      new Request("http://localhost/", init),
    ),
  async listener(t, init, runHandler, onError) {
    const handleRequest = async ({ signal }, response) => {
      const { status, headers } = await runHandler(signal);
      response.writeHead(status, headers).end("handler");
    };
    const response = await fetch((await startServer(t, listener(handleRequest, { onError }))).url, init);
    // A listener has no caller to rethrow to, so it sends a 500 with no headers instead.
    const isRethrown =
      (await response.clone().text()) === "Internal Server Error" && !response.headers.has("content-type");
    if (isRethrown) throw new Error("unhandled error");
    return response;
  },
  async lambda(t, { method = "GET", headers }, runHandler, onError) {
    t.mock.method(console, "error", onError);
    const result = await lambdaHandler(async (_, { signal }) => {
      const { status, headers } = await runHandler(signal);
      return { statusCode: status, headers, body: "handler" };
    })({ httpMethod: method, headers }, { getRemainingTimeInMillis: () => Infinity });
    return new Response(result.body, { status: result.statusCode, headers: result.headers });
  },
};

/** Returns a function that makes the call, and resolves to its error. */
async function prepareCall({ policy: document, operation, warm_up }) {
  const clock = new VirtualClock();
  const policy = new Policy(document, { clock });
  const report = operation === "throttle" ? { outcome: "throttled", hintMs: 2500 } : "transient";
  const classify = (resultOrError) => (resultOrError instanceof FlakyError ? report : undefined);
  const makeCall = async (signal) => {
    const result = policy.run(OPERATIONS[operation], { classify, signal }).catch((error) => error);
    await clock.advance(warm_up ? 0 : 100);
    return result;
  };
  if (warm_up) await makeCall();
  return makeCall;
}

async function getRequestId(signal) {
  const policy = new Policy();
  const requestIds = [];
  policy.listen(({ requestId }) => requestIds.push(requestId));
  for (const _ of [1, 2]) await policy.run(() => {}, { on: [], signal });
  assert.equal(new Set(requestIds).size, 1);
  return requestIds[0];
}

for (const [adapterName, sendRequest] of Object.entries(ADAPTERS)) {
  for (const { name, request = {}, calls = [], respond, raise, expected } of SUITE.scenarios) {
    test(`${adapterName}: ${name}`, async (t) => {
      virtualClock();
      const preparedCalls = await Promise.all(calls.map((name) => prepareCall(SUITE.calls[name])));
      const actual = {
        status: null,
        retry_after: null,
        should_retry: null,
        body: null,
        logged: false,
        scope: null,
      };
      const errors = [];
      const runHandler = async (signal) => {
        const [timeoutMs, requestId] = [remainingMs(signal), await getRequestId(signal)];
        const isGenerated = requestId.length === 36;
        actual.scope = {
          timeout_ms: timeoutMs < Infinity ? timeoutMs : null,
          request_id: isGenerated ? null : requestId,
        };
        for (const makeCall of preparedCalls) errors.push(await makeCall(signal));
        if (raise === "call") throw errors.at(-1);
        if (raise) throw new Error(raise, raise === "wrapped" ? { cause: errors.at(-1) } : {});
        return respond;
      };
      const logError = () => {
        actual.logged = true;
      };
      const response = await sendRequest(t, request, runHandler, logError).catch(logError);
      if (response) {
        assert.equal(response.headers.get(MARKER_HEADER), "1");
        actual.status = response.status;
        actual.retry_after = response.headers.get("retry-after");
        actual.should_retry = response.headers.get("x-should-retry");
        actual.body = await response.text();
      }
      const defaults = {
        retry_after: null,
        should_retry: null,
        body: actual.status && "handler",
        logged: false,
      };
      assert.deepEqual(actual, { ...defaults, scope: actual.scope, ...expected });
      assert.deepEqual(
        errors.map((error) => ending(error).reason),
        calls.map((name) => SUITE.calls[name].ending.reason),
      );
    });
  }
}

/** Each starts a request to a wrapper around `runHandler`, and returns a function that disconnects its client. */
const DISCONNECTING_ADAPTERS = {
  async handler(_, init, runHandler) {
    const controller = new AbortController();
    const request = new Request("http://localhost/", { ...init, signal: controller.signal });
    handler(({ signal }) => runHandler(signal).then(() => new Response()))(request);
    return () => controller.abort(request.method);
  },
  async listener(t, init, runHandler) {
    const controller = new AbortController();
    let closed;
    const handleRequest = ({ signal }, response) => {
      closed = once(response, "close");
      return runHandler(signal);
    };
    fetch((await startServer(t, listener(handleRequest))).url, { ...init, signal: controller.signal }).catch(
      () => {},
    );
    return () => controller.abort() ?? closed;
  },
};

for (const [adapterName, startRequest] of Object.entries(DISCONNECTING_ADAPTERS)) {
  for (const { name, request, expected } of SUITE.disconnects) {
    test(`${adapterName}: after a disconnect, ${name}`, async (t) => {
      const clock = virtualClock();
      const policy = new Policy(SUITE.calls.spent.policy);
      let requestSignal;
      const disconnect = await startRequest(t, request, (signal) => {
        requestSignal = signal;
        return policy
          .run(() => clock.sleep(10).then(throwFlakyError), { ...RETRY_FLAKY, signal })
          .catch(() => {});
      });
      await waitUntil(() => requestSignal);
      await disconnect();
      await clock.advance("1min");
      assert.deepEqual(
        [policy.stats().attempts, requestSignal.aborted],
        [expected.stops_retries ? 1 : 2, expected.stops_retries],
      );
      await clock.advance("4min");
      assert.equal(requestSignal.aborted, true);
    });
  }
}

for (const { name, policy: document, headers, marked, listed, expected } of SUITE.propagation) {
  for (const usesEndpoints of [false, true]) {
    test(`fetch${usesEndpoints ? " with endpoints" : ""}: ${name}`, async (t) => {
      const { url, receivedRequests } = await startScriptedServer(t, [
        200,
        marked ? { [MARKER_HEADER]: "1" } : {},
      ]);
      const policy = new Policy(
        { ...document, http: { propagate_to: listed ? [url] : [] } },
        { clock: new VirtualClock(), endpoints: usesEndpoints ? [url] : undefined },
      );
      for (const _ of [1, 2]) await (await policy.fetch(usesEndpoints ? "/" : url, { headers })).text();
      const received = Object.entries(receivedRequests[1].headers).filter(([name]) =>
        name.startsWith("x-request-"),
      );
      assert.deepEqual(Object.fromEntries(received), expected);
    });
  }
}
