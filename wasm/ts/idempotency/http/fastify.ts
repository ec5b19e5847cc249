import { createPlugin, type FastifyRequest, type Plugin } from "../../http/fastify.js";
import type { Idempotency } from "../idempotency.js";
import type { IdempotencyKeyOptions } from "./middleware.js";
import { createMiddleware } from "./node.js";

/**
 * Creates a Fastify plugin that runs a POST or PATCH once for each `Idempotency-Key`, and replays its response. It acts
 * after every `onRequest` hook, so `caller` can read what those have put on the request.
 * @param once Holds the records. With more than one process, it needs a durable store.
 * @param options Whether a key is required, how callers are identified, and the body limit.
 * @returns The plugin to register.
 */
export function idempotencyKey<Req extends FastifyRequest = FastifyRequest>(
  once: Idempotency,
  options: IdempotencyKeyOptions<Req> = {},
): Plugin {
  const middleware = createMiddleware(once, options, ({ raw }) => raw);
  return createPlugin("yanagi-idempotency-key", {
    preParsing(request, reply, _payload, done) {
      // A replay bypasses `reply`, and must have the headers of earlier hooks, such as those for CORS.
      for (const [name, value] of Object.entries(reply.getHeaders()))
        if (value !== undefined) reply.raw.setHeader(name, value);
      let hasContinued = false;
      const continueRequest = (): void => {
        hasContinued = true;
        done();
      };
      middleware(request as Req, reply.raw, continueRequest).catch((error) => hasContinued || done(error));
    },
    onError: (request, reply, error, done) =>
      middleware.errors(error, request as Req, reply.raw, () => done()),
  });
}
