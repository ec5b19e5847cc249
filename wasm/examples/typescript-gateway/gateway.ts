// A Fastify gateway in front of a shop's API and two language model providers. Each dependency has one policy.

import { Readable } from "node:stream";
import axios from "axios";
import Fastify, { type FastifyInstance } from "fastify";
import OpenAI from "openai";
import { currentAttempt, getHealth, Policy } from "yanagi";
import { createAdapter } from "yanagi/axios";
import { plugin } from "yanagi/fastify";

export interface Upstreams {
  /** The base URLs of the shop's replicas. */
  shop: string[];
  prices: string;
  primaryModel: string;
  backupModel: string;
  modelKey: string;
}

type Report = { id: string; state: "running" } | { id: string; state: "done"; url: string };
type SkuRoute = { Params: { sku: string } };

/** Returns a function that streams the answer to a question. */
function connectModel(baseURL: string, apiKey: string) {
  const client = new OpenAI({ baseURL, apiKey, maxRetries: 0 });
  return async function* streamAnswer(question: string, _signal: AbortSignal) {
    const chunks = await client.chat.completions.create(
      { model: "assistant", messages: [{ role: "user", content: question }], stream: true },
      { signal: currentAttempt().signal },
    );
    for await (const { choices } of chunks) if (choices[0]?.delta.content) yield choices[0].delta.content;
  };
}

export function createGateway(upstreams: Upstreams): FastifyInstance {
  const shop = new Policy(
    { name: "shop", http: { generate_key: true, propagate_to: upstreams.shop } },
    { endpoints: upstreams.shop },
  );
  const prices = new Policy({ name: "prices", retry: { max_attempts: 2 }, timeout: { idle: "1s" } });
  const primaryModel = new Policy({ name: "primary", retry: { max_attempts: 2 }, timeout: { idle: "15s" } });
  const backupModel = primaryModel.derive("backup");

  const shopClient = axios.create({ adapter: createAdapter(shop, axios) });
  const askBackup = backupModel.protect(connectModel(upstreams.backupModel, upstreams.modelKey), {
    idempotent: true,
    signal: (_question, signal) => signal,
  });
  const ask = primaryModel.protect(connectModel(upstreams.primaryModel, upstreams.modelKey), {
    idempotent: true,
    signal: (_question, signal) => signal,
    fallback: (_cause, _ending, question, signal) => askBackup(question, signal),
  });

  const app = Fastify();
  app.register(plugin());

  app.get<SkuRoute>("/stock/:sku", async ({ params, signal }) => {
    const { data } = await shopClient.get<{ count: number }>("/stock", { params, signal });
    return data;
  });

  app.get<SkuRoute>("/prices/:sku", ({ params, signal }) =>
    prices
      .fetch(
        `${upstreams.prices}/prices?${new URLSearchParams(params)}`,
        { signal },
        { readBody: true, timeout: "3s", fallback: () => Response.json({ cents: null }) },
      )
      .then((response) => response.json()),
  );

  app.post("/reports", async ({ signal }) => {
    const { data: started } = await shopClient.post<Report>("/reports", {}, { signal });
    const finished = await shop.pollUntil(
      async ({ endpoint, signal }) =>
        (await axios.get<Report>(`${endpoint}/reports/${started.id}`, { signal })).data,
      (report) => report.state === "done",
      { interval: "250ms", timeout: "1min", signal },
    );
    return { url: finished.url };
  });

  app.post<{ Body: { question: string } }>("/answers", ({ body, signal }, reply) =>
    reply.type("text/plain").send(Readable.from(ask(body.question, signal))),
  );

  app.get("/ready", (_, reply) => {
    const health = getHealth(shop);
    return reply.code(health.healthy ? 200 : 503).send(health);
  });

  return app;
}
