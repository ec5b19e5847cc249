import { methodUsesKey } from "../../generated/idempotency.js";
import { getScope } from "../../runtime/scope.js";
import { checkFunction } from "../../runtime/validation.js";
import type { Idempotency } from "../idempotency.js";
import { peekRequestBody, recordResponse } from "./fetch-body.js";
import { BaseMiddleware, type IdempotencyKeyOptions, type RequestView } from "./middleware.js";

interface WorkerContext {
  waitUntil?(work: Promise<unknown>): void;
}

interface WorkerRequest {
  cf?: { tlsClientAuth?: { certSubjectDN?: string } };
}

const createView = (request: Request): RequestView => ({
  method: request.method,
  get target() {
    const { pathname, search } = new URL(request.url);
    return pathname + search;
  },
  headers: [...request.headers],
  clientName: (request as WorkerRequest).cf?.tlsClientAuth?.certSubjectDN,
  peekBody: (maxLength) => peekRequestBody(request, maxLength),
});

/**
 * Wraps a `Request => Response` handler, so that a POST or PATCH runs once for each `Idempotency-Key` and its response
 * is replayed. A duplicate gets 409 while the first request is running, and 422 if its payload differs.
 * @param once Holds the records. With more than one process, it needs a durable store.
 * @param handler The handler. Additional arguments, such as a Worker's `env`, are forwarded to it.
 * @param options Whether a key is required, how callers are identified, and the body limit.
 * @returns A handler with the same parameters.
 */
export function withIdempotencyKey<Req extends Request, Rest extends unknown[]>(
  once: Idempotency,
  handler: (request: Req, ...rest: Rest) => Response | PromiseLike<Response>,
  options: IdempotencyKeyOptions<Req> = {},
): (request: Req, ...rest: Rest) => Promise<Response> {
  const middleware = new BaseMiddleware(once, options);
  checkFunction("handler", handler);
  return async function (this: unknown, request, ...rest) {
    if (!methodUsesKey(request.method)) return handler.call(this, request, ...rest);
    // A host reports a client disconnect by aborting the request's signal, which `yanagi/server` wraps.
    const signal = getScope(request.signal)?.outer ?? request.signal;
    let handlerResponse!: Response;
    const completion = middleware.handleRequest(request, createView(request), async (recorder) => {
      const handleAbort = (): void => recorder.handleDisconnect();
      if (signal?.aborted) handleAbort();
      signal?.addEventListener("abort", handleAbort);
      try {
        handlerResponse = await handler.call(this, request, ...rest);
        await recordResponse(handlerResponse, recorder);
      } finally {
        signal?.removeEventListener("abort", handleAbort);
      }
    });
    if (!completion) return handler.call(this, request, ...rest);
    // Workers cancel a request when its client disconnects, which would leave the record unknown.
    (rest[1] as WorkerContext | undefined)?.waitUntil?.(completion.catch(() => {}));
    const generated = await completion;
    if (!generated) return handlerResponse;
    const { status, headers, body } = generated;
    return new Response(body.length ? (body as Uint8Array<ArrayBuffer>) : null, { status, headers });
  };
}
