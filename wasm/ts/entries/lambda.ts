// The adapter for AWS Lambda.

import { MARKER_HEADER, type Reply, ServerRequest } from "../http/server.js";

/** The part of Lambda's context that `lambdaHandler` reads. */
export interface LambdaContext {
  /** Returns the time until the invocation times out. */
  getRemainingTimeInMillis(): number;
  /** The request id of the handler's calls, unless an HTTP event has `x-request-id`. */
  awsRequestId?: string;
}

/** A response to API Gateway, a function URL or a load balancer. */
export interface HttpResult {
  /** The HTTP status. */
  statusCode: number;
  /** The headers that have one value. */
  headers?: Record<string, string>;
  /** The headers that may have several values. */
  multiValueHeaders?: Record<string, string[]>;
  /** The response's body. */
  body: string;
  /** Whether `body` is binary data in Base64. */
  isBase64Encoded?: boolean;
}

interface HttpEvent extends Nullable<Pick<HttpResult, "headers" | "multiValueHeaders">> {
  /** `"REQUEST"` for an authorizer, whose result is a policy and not a response. */
  type?: string;
  /** Set by a Bedrock agent, which expects a result in its own format. */
  actionGroup?: string;
  httpMethod?: string;
  requestContext?: { http?: { method?: string }; elb?: object };
}

type Nullable<T> = { [Name in keyof T]: T[Name] | null };

/** Returns `undefined` unless `event` expects an HTTP response. */
function getHttpMethod(event: HttpEvent | null | undefined): string | undefined {
  const method = event?.httpMethod ?? event?.requestContext?.http?.method;
  return typeof method === "string" && event?.type !== "REQUEST" && !event?.actionGroup ? method : undefined;
}

/** Returns the headers of an event or a result by lowercase name, with repeated values joined. */
function readHeaders({ headers, multiValueHeaders }: HttpEvent): Map<string, string> {
  const entries = Object.entries({ ...headers, ...multiValueHeaders });
  return new Map(entries.map(([name, value]) => [name.toLowerCase(), [value].flat().join(", ")]));
}

/** Returns a copy of `result` with the status and headers of `reply`, and `MARKER_HEADER`. */
function amendResult(
  event: HttpEvent,
  result: Omit<HttpResult, "statusCode">,
  reply: Omit<Reply, "body">,
): HttpResult {
  const headers = readHeaders(result).has(MARKER_HEADER[0])
    ? reply.headers
    : [...reply.headers, MARKER_HEADER];
  const copy = { ...result, statusCode: reply.status };
  // A load balancer that sends `multiValueHeaders` ignores `headers` in the result.
  if (!(event.requestContext?.elb && event.multiValueHeaders))
    return { ...copy, headers: { ...result.headers, ...Object.fromEntries(headers) } };
  const addedHeaders = Object.fromEntries(headers.map(([name, value]) => [name, [value]]));
  return { ...copy, multiValueHeaders: { ...result.multiValueHeaders, ...addedHeaders } };
}

const buildResult = (event: HttpEvent, reply: Reply): HttpResult =>
  amendResult(event, { body: reply.body, isBase64Encoded: false }, reply);

/**
 * Gives `context.signal` a deadline slightly before the invocation's, so that the handler has time to return. An HTTP
 * event is handled as `yanagi/server` handles a request.
 * @param handleEvent The handler. Pass `context.signal` to its calls.
 * @returns The handler to give to Lambda. For an event that is not HTTP, every error propagates.
 */
export function lambdaHandler<Event, Context extends LambdaContext, Result>(
  handleEvent: (event: Event, context: Context & { signal: AbortSignal }) => Result | PromiseLike<Result>,
): (event: Event, context: Context) => Promise<Result | HttpResult> {
  return async (event, context) => {
    const httpEvent = event as HttpEvent;
    const method = getHttpMethod(httpEvent);
    const headers = readHeaders(method ? httpEvent : {});
    const exchange = new ServerRequest({
      method,
      getHeader: (name) => headers.get(name),
      invocationRemainingMs: context.getRemainingTimeInMillis(),
      invocationId: context.awsRequestId,
    });
    try {
      if (exchange.rejection) return buildResult(httpEvent, exchange.rejection);
      const result = await handleEvent(event, Object.assign(context, { signal: exchange.scope.signal }));
      const httpResult = (result ?? {}) as HttpResult;
      const reply = exchange.handleResponse(httpResult.statusCode, (name) =>
        readHeaders(httpResult).has(name),
      );
      // A result with no `statusCode` is itself the response's body.
      if (!method || !httpResult.statusCode) return result;
      return amendResult(httpEvent, httpResult, reply ?? { status: httpResult.statusCode, headers: [] });
    } catch (error) {
      const { reply, mustLog } = exchange.handleError(error);
      if (!reply) throw error;
      if (mustLog) console.error(error);
      return buildResult(httpEvent, reply);
    } finally {
      exchange.close();
    }
  };
}
