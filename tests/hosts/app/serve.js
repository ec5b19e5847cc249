// A gateway on Deno's or Bun's built-in server. It requests from itself a body that outlives the handler.

import { Policy, remainingMs } from "yanagi";
import { handler } from "yanagi/server";

const policy = new Policy({ timeout: { attempt: "5 min" } });
let handlerRemainingMs;
const gateway = handler(({ signal }) => {
  handlerRemainingMs = remainingMs(signal);
  return policy.fetch(`${process.argv[2]}/stream`, { signal });
});
const address = { hostname: "127.0.0.1", port: 0 };
const { port } =
  globalThis.Deno?.serve({ ...address, onListen() {} }, gateway).addr ??
  Bun.serve({ ...address, fetch: gateway });
const response = await fetch(`http://127.0.0.1:${port}`, { headers: { "x-request-timeout-ms": "200000" } });
await fetch(`${process.argv[2]}/end-stream`);
console.log(await response.text(), handlerRemainingMs <= 200_000);
process.exit();
