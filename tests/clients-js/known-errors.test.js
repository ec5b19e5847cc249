// Built-in classification, with the errors that the real libraries raise against loopback servers.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import test from "node:test";
import Anthropic from "@anthropic-ai/sdk";
import { SendMessageCommand, SQSClient } from "@aws-sdk/client-sqs";
import axios from "axios";
import OpenAI from "openai";
import pg from "pg";
import * as undici from "undici";
import { classifyError, ending } from "yanagi";
import {
  captureRejection,
  createShortDelayPolicy,
  getClosedPortUrl,
  startScriptedServer,
  truncateBody,
} from "./support.js";

function sendMessage(endpoint, maxAttempts, requestTimeout) {
  const credentials = { accessKeyId: "dummy", secretAccessKey: "dummy" };
  const requestHandler = { requestTimeout, throwOnRequestTimeout: true };
  const client = new SQSClient({ endpoint, region: "us-east-1", credentials, maxAttempts, requestHandler });
  return client.send(new SendMessageCommand({ QueueUrl: `${endpoint}/orders`, MessageBody: "tea" }));
}

const CLIENTS = {
  async fetch(url, timeout) {
    const response = await fetch(url, { method: "POST", signal: AbortSignal.timeout(timeout) });
    if (!response.ok) throw Object.assign(new Error("request failed"), { response });
    await response.text();
  },
  async undici(url, headersTimeout) {
    const dispatcher = new undici.Agent().compose(undici.interceptors.responseError());
    await (await undici.request(url, { method: "POST", headersTimeout, dispatcher })).body.text();
  },
  axios: (url, timeout) => axios.post(url, "tea", { timeout }),
  aws: (url, timeout) => sendMessage(url, 1, timeout),
  openai: (baseURL, timeout) =>
    new OpenAI({ baseURL, timeout, apiKey: "dummy", maxRetries: 0 }).models.list(),
  anthropic: (baseURL, timeout) =>
    new Anthropic({ baseURL, timeout, apiKey: "dummy", maxRetries: 0 }).models.list(),
};
/** These clients follow redirects without reporting it, so a refused connection may be a later hop's. */
const FETCH_CLIENTS = ["fetch", "openai", "anthropic"];

const serve = (reply) => async (t) => (await startScriptedServer(t, reply)).url;
const FAULTS = [
  [
    "a refused connection",
    getClosedPortUrl,
    (name) => (FETCH_CLIENTS.includes(name) ? "ambiguous" : "transient"),
  ],
  ["a dropped connection", serve("drop"), () => "ambiguous"],
  ["a truncated body", serve(truncateBody), () => "ambiguous"],
  ["the client's timeout", serve("hang"), () => "ambiguous", 50],
  ["status 503", serve(503), () => "ambiguous"],
  ["status 429", serve([429, { "retry-after": "3" }]), () => "throttled"],
  ["status 404", serve(404), () => "permanent"],
  ["https to a plain port", async (t) => (await serve(200)(t)).replace("http", "https"), () => "permanent"],
];

for (const [name, send] of Object.entries(CLIENTS)) {
  for (const [fault, getUrl, getExpected, timeoutMs = 60_000] of FAULTS) {
    test(`${name}: ${fault} is ${getExpected(name)}`, async (t) => {
      const { outcome, hintMs } = classifyError(await captureRejection(send(await getUrl(t), timeoutMs)));
      assert.deepEqual([outcome, hintMs || 0], [getExpected(name), outcome === "throttled" ? 3000 : 0]);
    });
  }
}

for (const name of ["fetch", "axios"]) {
  for (const [fault, getUrl] of [
    ["is refused", getClosedPortUrl],
    ["responds with 429", serve(429)],
  ]) {
    test(`${name}: a POST is not repeated if the target of its 303 ${fault}`, async (t) => {
      const { url, receivedRequests } = await startScriptedServer(t, [303, { location: await getUrl(t) }]);
      const call = createShortDelayPolicy().run(() => CLIENTS[name](url, 60_000), {
        classify: classifyError,
      });
      assert.deepEqual(
        [ending(await captureRejection(call)).reason, receivedRequests.length],
        ["outcome_unknown", 1],
      );
    });
  }
}

const throttleAws = (response) => response.writeHead(400).end('{"__type":"ThrottlingException"}');

test("aws: a throttling code with status 400 is throttled", async (t) => {
  const error = await captureRejection(sendMessage(await serve(throttleAws)(t), 1));
  assert.equal(classifyError(error).outcome, "throttled");
});

test("aws: an SDK retry that is throttled after a lost response is unknown and spent", async (t) => {
  const { url, receivedRequests } = await startScriptedServer(t, "drop", throttleAws);
  const call = createShortDelayPolicy().run(() => sendMessage(url, 2), { classify: classifyError });
  const { unknown, spent } = ending(await captureRejection(call));
  assert.deepEqual([unknown, spent, receivedRequests.length], [true, true, 2]);
});

/** Starts a PostgreSQL mock that accepts a login, then passes the socket to `handleQuery`. */
async function connectToMock(t, handleQuery, options) {
  const server = createServer((socket) =>
    socket
      .on("error", () => {})
      .once("data", () => {
        socket.write(Buffer.from("520000000800000000" + "5a0000000549", "hex"));
        socket.once("data", () => handleQuery(socket));
      }),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  const pool = new pg.Pool({ host: "127.0.0.1", port: server.address().port, user: "dummy", ...options });
  t.after(() => server.close());
  return pool;
}

const sendSqlState = (code) => (socket) => {
  const fields = `SERROR\0C${code}\0Mfailed\0\0`;
  socket.write(Buffer.concat([Buffer.from([0x45, 0, 0, 0, fields.length + 4]), Buffer.from(fields)]));
};

for (const [fault, handleQuery, expected, options] of [
  ["a serialisation failure", sendSqlState("40001"), "transient"],
  ["a shutdown", sendSqlState("57P01"), "ambiguous"],
  ["a unique violation", sendSqlState("23505"), "permanent"],
  ["a closed connection", (socket) => socket.end(), "ambiguous"],
  ["query_timeout", () => {}, "ambiguous", { query_timeout: 50 }],
]) {
  test(`pg: ${fault} is ${expected}`, async (t) => {
    const pool = await connectToMock(t, handleQuery, options);
    assert.equal(classifyError(await captureRejection(pool.query("SELECT 1"))).outcome, expected);
  });
}

test("pg: a refused connection is transient", async (t) => {
  const pool = new pg.Pool({
    host: "127.0.0.1",
    port: new URL(await getClosedPortUrl(t)).port,
    user: "dummy",
  });
  assert.equal(classifyError(await captureRejection(pool.query("SELECT 1"))).outcome, "transient");
});

test("pg: an exhausted pool is the client's failure", async (t) => {
  const pool = await connectToMock(t, () => {}, { max: 1 });
  const client = await pool.connect();
  pool.options.connectionTimeoutMillis = 10;
  const { outcome, clientSide } = classifyError(await captureRejection(pool.query("SELECT 1")));
  client.release(true);
  assert.deepEqual([outcome, clientSide], ["transient", true]);
});

test("an idempotent call retries known errors with no on, also through a wrapping error", async (t) => {
  const { url } = await startScriptedServer(t, "drop", 503, 200);
  const wrapError = (cause) => Promise.reject(new Error("stock is unavailable", { cause }));
  const read = createShortDelayPolicy().protect(() => axios.get(url).catch(wrapError), { idempotent: true });
  assert.equal((await read()).data, "reply 3");
});

test("an idempotent call uses its policy's statuses", async (t) => {
  const { url } = await startScriptedServer(t, 404, 200);
  const policy = createShortDelayPolicy({ http: { statuses: [404] } });
  assert.equal((await policy.run(() => axios.get(url), { idempotent: true })).data, "reply 2");
});

test("an idempotent call does not retry an application's error", async () => {
  for (const error of [
    new TypeError("x is not a function"),
    Object.assign(new Error(), { status: 503 }),
    null,
  ]) {
    let attemptCount = 0;
    const call = createShortDelayPolicy().run(() => ++attemptCount && Promise.reject(error), {
      idempotent: true,
    });
    assert.deepEqual([await captureRejection(call), attemptCount], [error, 1]);
  }
});
