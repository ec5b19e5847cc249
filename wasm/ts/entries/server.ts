// The adapter for Workers, Deno, Bun, Hono and any other host of a `Request => Response` function.

import {
  getErrorLogger,
  type HandlerOptions,
  MARKER_HEADER,
  type Reply,
  ServerRequest,
} from "../http/server.js";

export type { HandlerOptions };

const buildResponse = ({ body, ...init }: Reply): Response => markResponse(new Response(body || null, init));

/** Returns a copy, because the headers of a fetched response are immutable. */
function amendResponse(response: Response, { status, headers }: Reply): Response {
  const init = status === response.status ? response : { status, headers: response.headers };
  const copy = new Response(response.body, init);
  for (const [name, value] of headers) copy.headers.set(name, value);
  return copy;
}

function markResponse(response: Response): Response {
  // A host needs the original object of an upgrade, and a Bun handler returns `undefined` after one.
  if (!(response?.status >= 200 && response.status < 600) || response.headers.has(MARKER_HEADER[0]))
    return response;
  try {
    response.headers.set(...MARKER_HEADER);
    return response;
  } catch {
    return amendResponse(response, { status: response.status, headers: [MARKER_HEADER], body: "" });
  }
}

/**
 * Wraps a `Request => Response` handler. It puts the caller's deadline on `request.signal`, and reports timeouts,
 * rejections and spent failures to the caller.
 * @param handleRequest The handler. Pass `request.signal` to its calls.
 * @param options `onError` receives an error that the wrapper responds to and does not rethrow.
 * @returns A handler with the same parameters. `Rejected` becomes a 503, 504 or 429, and a call's timeout a 504.
 */
export function handler<In extends Request, Rest extends unknown[]>(
  handleRequest: (request: In, ...rest: Rest) => Response | PromiseLike<Response>,
  options: HandlerOptions = {},
): (request: In, ...rest: Rest) => Promise<Response> {
  const onError = getErrorLogger(options);
  return async function (this: unknown, request, ...rest) {
    const { method, headers, signal } = request;
    const exchange = new ServerRequest({ method, signal, getHeader: (name) => headers.get(name) });
    try {
      if (exchange.rejection) return buildResponse(exchange.rejection);
      // Modify the request in place, because hosts associate upgrades and client addresses with the object.
      Object.defineProperty(request, "signal", { configurable: true, get: () => exchange.scope.signal });
      const response = await handleRequest.call(this, request, ...rest);
      const reply = exchange.handleResponse(response?.status, (name) => response.headers.has(name), response);
      return markResponse(reply ? amendResponse(response, reply) : response);
    } catch (error) {
      const { reply, mustLog } = exchange.handleError(error);
      if (!reply) throw error;
      if (mustLog) onError(error);
      return buildResponse(reply);
    } finally {
      exchange.close();
    }
  };
}
