// The real OpenAI and Anthropic SDKs over `policy.fetch`, with their default retries, against a loopback mock.

import assert from "node:assert/strict";
import test from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { ending, Policy, TimeoutError } from "yanagi";
import { noWait, reset } from "yanagi/testing";
import {
  captureRejection,
  createShortDelayPolicy,
  createVirtualPolicy,
  startScriptedServer,
  waitUntil,
} from "./support.js";

const PROMPT = { model: "mock", max_tokens: 10, messages: [{ role: "user", content: "tea?" }] };
const SDKS = {
  openai: {
    connect: (baseURL, fetch) => new OpenAI({ baseURL, fetch, apiKey: "dummy" }).chat.completions,
    encodeChunk: (content) => `data: ${JSON.stringify({ choices: [{ delta: { content } }] })}\n\n`,
    decodeChunk: (chunk) => chunk.choices[0].delta.content,
    quotaHeaders: { "x-ratelimit-remaining-tokens": "0", "x-ratelimit-reset-tokens": "7s" },
  },
  anthropic: {
    connect: (baseURL, fetch) => new Anthropic({ baseURL, fetch, apiKey: "dummy" }).messages,
    encodeChunk: (text) =>
      `event: content_block_delta\ndata: ${JSON.stringify({ type: "content_block_delta", delta: { text } })}\n\n`,
    decodeChunk: (chunk) => chunk.delta.text,
    quotaHeaders: {
      date: "Sun, 09 Sep 2001 01:46:40 GMT",
      "anthropic-ratelimit-tokens-remaining": "0",
      "anthropic-ratelimit-tokens-reset": "2001-09-09T01:46:47Z",
    },
  },
};

const sendMessage = (response) =>
  response.writeHead(200, { "content-type": "application/json" }).end('{"id":"1"}');
const startEvents = (response) => response.writeHead(200, { "content-type": "text/event-stream" });
const createIdempotentFetch = (policy) => (input, init) => policy.fetch(input, init, { idempotent: true });

for (const [name, { connect, encodeChunk, decodeChunk, quotaHeaders }] of Object.entries(SDKS)) {
  for (const [reply, idempotent, expectedCount] of [
    [503, true, 4],
    ["drop", true, 4],
    [429, false, 4],
    [503, false, 3],
  ]) {
    test(`${name}: ${reply} for a call with idempotent: ${idempotent} takes ${expectedCount} requests`, async (t) => {
      const { url, receivedRequests } = await startScriptedServer(
        t,
        reply === "drop" ? reply : [reply, { "retry-after-ms": 1 }],
      );
      const policy = createShortDelayPolicy({ breaker: false });
      await assert.rejects(
        connect(url, idempotent ? createIdempotentFetch(policy) : policy.fetch).create(PROMPT),
      );
      assert.equal(receivedRequests.length, expectedCount);
    });
  }

  test(`${name}: a spent connection error does not affect the next request`, async (t) => {
    const { url } = await startScriptedServer(t, "drop", "drop", sendMessage);
    const api = connect(url, createIdempotentFetch(createShortDelayPolicy({ retry: { max_attempts: 2 } })));
    await assert.rejects(api.create(PROMPT, { maxRetries: 0 }));
    assert.equal((await api.create(PROMPT)).id, "1");
  });

  test(`${name}: an outer policy adds no request`, async (t) => {
    const { url, receivedRequests } = await startScriptedServer(t, 429);
    const api = connect(url, createShortDelayPolicy().fetch);
    const error = await captureRejection(
      createShortDelayPolicy().run(() => api.create(PROMPT), { on: Error }),
    );
    assert.deepEqual([error.status, ending(error).reason, receivedRequests.length], [429, "spent", 4]);
  });

  test(`${name}: the rate-limit headers set the wait`, async (t) => {
    noWait();
    t.after(reset);
    const { url } = await startScriptedServer(t, [429, quotaHeaders], sendMessage);
    const [policy, waits] = [new Policy(), []];
    policy.listen(({ type, ms }) => type === "wait" && waits.push(ms));
    assert.equal((await connect(url, policy.fetch).create(PROMPT)).id, "1");
    assert.ok(waits.length === 1 && waits[0] >= 7000, `waited ${waits} ms`);
  });

  test(`${name}: the SDK's timeout replaces the default attempt timeout`, async (t) => {
    const { url } = await startScriptedServer(t, sendMessage);
    const { policy, events } = createVirtualPolicy();
    const api = connect(url, policy.fetch);
    await api.create(PROMPT);
    await api.create(PROMPT, { timeout: 45_000 });
    const timeouts = events.filter(({ type }) => type === "attempt").map(({ timeoutMs }) => timeoutMs);
    assert.deepEqual(timeouts, [600_000, 45_000]);
  });

  test(`${name}: a stream delivers each chunk as it arrives, and timeout.idle fails a stall`, async (t) => {
    let events;
    const { url, receivedRequests } = await startScriptedServer(t, (response) => {
      events = startEvents(response);
      events.write(encodeChunk("green"));
    });
    const { clock, policy } = createVirtualPolicy({ timeout: { idle: "2s" }, concurrency: { max: 1 } });
    const stream = (await connect(url, policy.fetch).create({ ...PROMPT, stream: true }))[
      Symbol.asyncIterator
    ]();
    assert.equal(decodeChunk((await stream.next()).value), "green");
    events.write(encodeChunk("tea"));
    assert.equal(decodeChunk((await stream.next()).value), "tea");
    await assert.rejects(clock.run(stream.next()), TimeoutError);
    await waitUntil(() => receivedRequests[0].closed);
  });

  test(`${name}: policy.stream retries until the first chunk, and reports an abort`, async (t) => {
    const { url, receivedRequests } = await startScriptedServer(
      t,
      (response) => startEvents(response).write(":\n", () => response.destroy()),
      (response) => startEvents(response).write(encodeChunk("tea")),
    );
    const [api, controller] = [connect(url), new AbortController()];
    const stream = createShortDelayPolicy().stream(
      ({ signal }) => api.create({ ...PROMPT, stream: true }, { signal }),
      {
        idempotent: true,
        signal: controller.signal,
      },
    );
    assert.equal(decodeChunk((await stream.next()).value), "tea");
    const read = stream.next();
    setImmediate(() => controller.abort());
    assert.equal(await captureRejection(read), controller.signal.reason);
    await waitUntil(() => receivedRequests[1].closed);
  });
}
