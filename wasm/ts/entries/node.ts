// The adapter for `node:http`, Express and Connect.

import type { IncomingMessage, ServerResponse } from "node:http";
import { handleError, sendReply, startExchange } from "../http/node-exchange.js";
import { getErrorLogger, type HandlerOptions, type Reply } from "../http/server.js";

/** A request whose `signal` aborts when the client disconnects, and carries its deadline until the response starts. */
export type TimedRequest = IncomingMessage & {
  /** Pass it to the handler's calls. */
  signal: AbortSignal;
};
type Next = (error?: unknown) => void;

const UNHANDLED_ERROR_REPLY: Reply = { status: 500, headers: [], body: "Internal Server Error" };

/**
 * Creates Express or Connect middleware that puts the caller's deadline on `request.signal`. It also rejects a request
 * whose deadline has expired, and amends error responses.
 * @returns The middleware to install before the routes.
 */
export function middleware(): (request: IncomingMessage, response: ServerResponse, next: Next) => void {
  return (request, response, next) => {
    const { rejection, scope } = startExchange(request, response);
    if (rejection) return sendReply(response, rejection);
    Object.defineProperty(request, "signal", { configurable: true, get: () => scope.signal });
    next();
  };
}

/**
 * Creates error middleware that responds to `Rejected` with 503, 504 or 429, and to a timeout with 504.
 * @returns The middleware to install after the routes.
 */
export function errorMiddleware(): (
  error: unknown,
  request: IncomingMessage,
  response: ServerResponse,
  next: Next,
) => void {
  return (error, request, response, next) => {
    const { reply, mustLog } = handleError(error, request, response);
    // The next error handler both logs and responds. Its response is amended in `writeHead`.
    if (reply && !mustLog) sendReply(response, reply);
    else next(error);
  };
}

/**
 * Wraps a `node:http` listener in `middleware` and `errorMiddleware`.
 * @param handleRequest The listener. Pass `request.signal` to its calls.
 * @param options `onError` receives an unexpected error, which gets a 500.
 * @returns The listener for `http.createServer`.
 */
export function listener(
  handleRequest: (request: TimedRequest, response: ServerResponse) => unknown,
  options: HandlerOptions = {},
): (request: IncomingMessage, response: ServerResponse) => void {
  const onError = getErrorLogger(options);
  const applyMiddleware = middleware();
  return (request, response) =>
    applyMiddleware(request, response, async () => {
      try {
        await handleRequest(request as TimedRequest, response);
      } catch (error) {
        const { reply = UNHANDLED_ERROR_REPLY, mustLog } = handleError(error, request, response);
        if (mustLog && !response.destroyed) onError(error);
        if (!response.headersSent) sendReply(response, reply);
        else if (!response.writableEnded) response.destroy();
      }
    });
}
