import { env } from "cloudflare:workers";
import assert from "node:assert/strict";
import { DurableObjectStore } from "yanagi/durable-objects";
import { toPolicyStore } from "yanagi/fleet";
import { cases, createPolicyFactory, runCall } from "./fleet-contract.js";
import { replayScenarios } from "./fleet-replay.js";

export { IdempotencyRecords } from "yanagi/durable-objects";

// Built at module scope, where Workers allow no randomness and no timers.
const store = new DurableObjectStore(env.RECORDS);
const progress = { isReleased: false, replyCount: 0 };
const blockedStore = toPolicyStore({
  async swap(swap) {
    while (!progress.isReleased) await scheduler.wait(5);
    return store.swap(swap).finally(() => progress.replyCount++);
  },
});
const blockedPolicy = createPolicyFactory(blockedStore, { name: "blocked" }, { storeTimeout: "1ms" })();
const limitedPolicy = createPolicyFactory(store, { name: "limited", rate: { limit: 10, per: "1h" } })();

const routes = {
  "/case": (body) => cases[Number(body)][1](assert, store).then(() => "passed"),
  "/replay": (text) => replayScenarios(assert, store, text).then(String),
  "/limited": () => runCall(limitedPolicy).catch((error) => error.name),
  "/blocked": () => runCall(blockedPolicy),
  "/release"() {
    progress.isReleased = true;
    return `${progress.replyCount}`;
  },
};

export default {
  async fetch(request) {
    try {
      return new Response(await routes[new URL(request.url).pathname](await request.text()));
    } catch (error) {
      return new Response(error.stack);
    }
  },
};
