// The client's CPU time for one request to a server on loopback, in another process.

import { once } from "node:events";
import { createServer } from "node:http";
import ky from "ky";
import { Policy } from "yanagi";
import { isWorker, runBenchmarks } from "./harness.js";

let server;
if (!isWorker) {
  server = createServer((request, response) => request.resume().on("end", () => response.end("ok")));
  await once(server.listen(0, "127.0.0.1"), "listening");
  process.env.SERVER = `http://127.0.0.1:${server.address().port}/stock`;
}

const createRequestCall =
  (send, init = () => undefined) =>
  async () =>
    (await send(process.env.SERVER, init())).text();
const createYanagiRow = (init) => () => createRequestCall(new Policy().fetch, init);
const createPostInit = () => ({
  method: "POST",
  headers: { "content-type": "application/json" },
  body: "x".repeat(2000),
});
const createTimeoutInit = () => ({ signal: AbortSignal.timeout(10_000) });
const createRow = (path, peer, createYanagi, init, send = fetch) => ({
  path,
  peer,
  count: 500,
  createYanagi,
  createPeer: () => createRequestCall(send, init),
});

await runBenchmarks(import.meta.url, [
  createRow("fetch, GET", "the bare fetch", createYanagiRow()),
  createRow("fetch, GET", "the bare fetch with AbortSignal.timeout", createYanagiRow(), createTimeoutInit),
  createRow("fetch, GET", "ky", createYanagiRow(), undefined, ky),
  createRow("fetch, POST of 2 kB", "the bare fetch", createYanagiRow(createPostInit), createPostInit),
]);
server?.close();
