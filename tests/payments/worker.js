// The payment API in JavaScript, with the routes of worker.py.
// Usage: worker.js redis|ioredis PORT STORE_URL PROVIDER_URL LEASE

import express from "express";
import { Idempotency, Policy } from "yanagi";
import { idempotencyKey, runOf } from "yanagi/idempotency-key/node";
import { openStore } from "../durable-js/clients.js";

const [kind, port, storeUrl, providerUrl, lease] = process.argv.slice(2);
const providerPolicy = new Policy({ name: "provider" });
const { store } = await openStore(kind, storeUrl);
const orders = new Idempotency("orders", { store, lease, marksEffect: true });

async function placeOrder(request, response) {
  const body = JSON.stringify({ user: request.get("x-forwarded-user"), ...request.body });
  const reply = await providerPolicy.fetch(providerUrl, {
    method: "POST",
    body,
    signal: runOf(request).signal,
  });
  response.status(201).json(await reply.json());
}

const named = idempotencyKey(orders, { caller: (request) => request.get("x-forwarded-user") });
const byCredentials = idempotencyKey(orders);
express()
  .post("/named", named, express.json(), placeOrder, named.errors)
  .post("/default", byCredentials, express.json(), placeOrder, byCredentials.errors)
  .listen(Number(port), "127.0.0.1");
