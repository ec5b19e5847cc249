import type { IncomingMessage, ServerResponse } from "node:http";
import { methodUsesKey } from "../../generated/idempotency.js";
import type { Idempotency } from "../idempotency.js";
import { BaseMiddleware, type IdempotencyKeyOptions, type RecordingHandler } from "./middleware.js";
import { ClientDisconnected, createView } from "./node-request.js";
import { ResponseInterceptor, sendResponse } from "./node-response.js";

type Next = (error?: unknown) => unknown;

/** Middleware for `Idempotency-Key`, with the error middleware that belongs to it. */
export interface KeyMiddleware<Req> {
  /** Calls `next()` if the handler must run. Rejects with the error of `next`, or with its own. */
  (request: Req, response: ServerResponse, next: Next): Promise<void>;
  /**
   * Express error middleware. Without it, the error page for a route's error is stored as the response.
   * @param error The route's error, which is passed on to `next`.
   * @param request The request.
   * @param response The response.
   * @param next The next error handler.
   */
  errors(error: unknown, request: Req, response: ServerResponse, next: Next): void;
}

/**
 * Creates middleware for Express 5 or `node:http` that runs a POST or PATCH once for each `Idempotency-Key`, and
 * replays its response.
 * @param once Holds the records. With more than one process, it needs a durable store.
 * @param options Whether a key is required, how callers are identified, and the body limit.
 * @returns The middleware. With Express, also install its `errors` after the routes.
 */
export function idempotencyKey<Req extends IncomingMessage = IncomingMessage>(
  once: Idempotency,
  options: IdempotencyKeyOptions<Req> = {},
): KeyMiddleware<Req> {
  return createMiddleware(once, options, (request) => request);
}

/** `getMessage` returns the `node:http` request within a framework's. */
export function createMiddleware<Req extends object>(
  once: Idempotency,
  options: IdempotencyKeyOptions<Req>,
  getMessage: (request: Req) => IncomingMessage,
): KeyMiddleware<Req> {
  const middleware = new BaseMiddleware(once, options);
  /** Each function reports the failure of a request's handler, and resolves after the final write. */
  const failureReporters = new WeakMap<Req, (error: unknown) => Promise<unknown>>();

  async function handleRequest(request: Req, response: ServerResponse, next: Next): Promise<void> {
    const message = getMessage(request);
    if (!methodUsesKey(message.method ?? "")) return void (await next());
    let interceptor: ResponseInterceptor | undefined;
    let nextResult: Promise<unknown> | undefined;
    const callNext: RecordingHandler = (recorder, announceStatus) =>
      new Promise<void>((resolve, reject) => {
        failureReporters.set(request, (error) => {
          reject(error);
          return Promise.allSettled([completion]);
        });
        interceptor = new ResponseInterceptor(response, recorder, announceStatus, resolve);
        nextResult = (async () => next())();
        nextResult.catch(reject);
      }).finally(() => interceptor?.stopRecording());
    const completion = middleware
      .handleRequest(request, createView(message), callNext)
      ?.finally(() => interceptor?.flushDeferredCalls());
    if (!completion) return void (await next());
    try {
      const generated = await completion;
      if (generated) sendResponse(response, generated);
      // Discard the unread body, so that it does not block the connection.
      if (generated) message.resume();
    } catch (error) {
      if (!nextResult && !(error instanceof ClientDisconnected)) throw error;
    }
    await nextResult;
  }

  function handleError(error: unknown, request: Req, _response: ServerResponse, next: Next): void {
    const finalWrite = failureReporters.get(request)?.(error);
    if (finalWrite) finalWrite.then(() => next(error));
    else next(error);
  }

  return Object.assign(handleRequest, { errors: handleError });
}
