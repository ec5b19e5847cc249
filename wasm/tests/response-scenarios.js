import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { ending, Policy } from "yanagi";
import { noWait, reset } from "yanagi/testing";
import { startScriptedServer } from "./support.js";

const scenarios = JSON.parse(
  readFileSync(new URL("../../tests/conformance/server/responses.json", import.meta.url)),
);

/** Replays each scenario through `send`, which returns the `response`, and its `shouldRetry` if it sets one. */
export function testResponseScenarios(clientName, send) {
  for (const { name, request = {}, responses, expected } of scenarios) {
    test(`${clientName}: ${name}`, async (t) => {
      noWait();
      t.after(reset);
      const replies = responses
        // `fetch` itself sends a request once more after a 421.
        .flatMap((reply) => (clientName === "fetch" && reply?.status === 421 ? [reply, reply] : [reply]))
        .map((reply) => (reply ? [reply.status, reply.headers] : "drop"));
      const { url } = await startScriptedServer(t, ...replies);
      const policy = new Policy({
        retry: { base: "1ms", cap: "1ms" },
        timeout: { attempt: "1h", total: "1h" },
      });
      let waitedMs = 0;
      policy.listen(({ type, ms }) => {
        if (type === "wait") waitedMs += ms;
      });
      const { response, ...marks } = await send(policy, url, request);
      const { reason, attempts, unknown } = ending(response);
      const { hint_ms: hintMs = 0, should_retry: shouldRetry, ...expectedEnding } = expected;
      assert.deepEqual(
        { status: response.status, reason, attempts, unknown },
        { unknown: false, ...expectedEnding },
      );
      assert.ok(hintMs <= waitedMs && waitedMs <= hintMs * 1.25 + 2 * attempts, `waited ${waitedMs} ms`);
      if ("shouldRetry" in marks) assert.equal(marks.shouldRetry, shouldRetry);
    });
  }
}
