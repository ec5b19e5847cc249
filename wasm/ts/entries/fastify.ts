// The adapter for Fastify.

import { createPlugin, type Plugin } from "../http/fastify.js";
import { handleError, startExchange } from "../http/node-exchange.js";

/** Returns a plugin that puts the caller's deadline on `request.signal`, and reports timeouts and rejections. */
export const plugin = (): Plugin =>
  createPlugin("yanagi", {
    onRequest(request, reply, done) {
      const { rejection, scope } = startExchange(request.raw, reply.raw);
      if (rejection) {
        reply.code(rejection.status).headers(Object.fromEntries(rejection.headers)).send(rejection.body);
        return;
      }
      // Fastify's own signal also aborts once a request's body has been read, so only its timeout is forwarded.
      const ownSignal = request.routeOptions?.handlerTimeout ? request.signal : undefined;
      ownSignal?.addEventListener("abort", () => {
        if (ownSignal.reason?.code === "FST_ERR_HANDLER_TIMEOUT") scope.abort(ownSignal.reason);
      });
      Object.defineProperty(request, "signal", { configurable: true, get: () => scope.signal });
      done();
    },
    // The error handler then logs the error and renders the body, with this status unless it sets another.
    onError(request, reply, error, done) {
      const generated = handleError(error, request.raw, reply.raw).reply;
      if (generated) reply.code(generated.status);
      done();
    },
  });
