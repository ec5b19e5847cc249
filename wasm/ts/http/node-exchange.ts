// Connects a `ServerRequest` to the request and response objects of `node:http`.

import type { IncomingMessage, ServerResponse } from "node:http";
import type { HeaderList } from "../native/lines.js";
import { MARKER_HEADER, type Reply, ServerRequest } from "./server.js";

const exchanges = new WeakMap<IncomingMessage, ServerRequest>();

/** Adds the `headers` that the application has not set, given the arguments of `writeHead` after the status. */
function addHeaders(response: ServerResponse, writeHeadArguments: unknown[], headers: HeaderList): void {
  const index = writeHeadArguments.findIndex(Array.isArray);
  const rawHeaders = writeHeadArguments[index] as unknown[] | undefined;
  const missingHeaders = headers.filter(([name]) => !response.hasHeader(name));
  if (!rawHeaders) {
    // The headers of an object argument take precedence over these.
    for (const [name, value] of missingHeaders) response.setHeader(name, value);
    return;
  }
  // After `setHeader`, Node rejects a list of pairs, and some versions drop the repeated names of a flat list.
  const isFlat = !Array.isArray(rawHeaders[0]);
  const names = rawHeaders
    .flat()
    .filter((_, position) => position % 2 === 0)
    .map((name) => `${name}`.toLowerCase());
  const added = missingHeaders.filter(([name]) => !names.includes(name));
  writeHeadArguments[index] = [...rawHeaders, ...(isFlat ? added.flat() : added)];
}

export function startExchange(request: IncomingMessage, response: ServerResponse): ServerRequest {
  const exchange = new ServerRequest({ method: request.method, getHeader: (name) => request.headers[name] });
  exchanges.set(request, exchange);
  const handleClose = (): void =>
    response.writableFinished ? exchange.close() : exchange.handleDisconnect();
  // The client may have disconnected while earlier middleware ran.
  if (response.destroyed) handleClose();
  else response.once("close", handleClose);
  const { writeHead } = response;
  response.writeHead = (status: number, ...rest: unknown[]) => {
    if (response.headersSent) return Reflect.apply(writeHead, response, [status, ...rest]);
    const reply = exchange.handleResponse(status, (name) => response.hasHeader(name));
    addHeaders(response, rest, [...(reply?.headers ?? []), MARKER_HEADER]);
    // The caller's deadline is for the response's headers, so it must not cut a streamed body.
    exchange.close();
    if (!reply || reply.status === status) return Reflect.apply(writeHead, response, [status, ...rest]);
    // Discard the reason phrase of the original status.
    response.statusMessage &&= "";
    return Reflect.apply(writeHead, response, [
      reply.status,
      ...rest.filter((item) => typeof item === "object"),
    ]);
  };
  return exchange;
}

export function handleError(error: unknown, request: IncomingMessage, response: ServerResponse) {
  const exchange = exchanges.get(request) ?? startExchange(request, response);
  return exchange.handleError(error, response.headersSent ? response.statusCode : 0);
}

export function sendReply(response: ServerResponse, { status, headers, body }: Reply): void {
  // These headers describe the body that the handler was going to send.
  for (const name of ["content-length", "content-encoding", "content-language", "content-range"])
    response.removeHeader(name);
  response.writeHead(status, Object.fromEntries(headers)).end(body);
}
