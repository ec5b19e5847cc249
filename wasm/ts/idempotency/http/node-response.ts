import { Buffer } from "node:buffer";
import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import { allowsContentLength } from "../../generated/idempotency.js";
import { EMPTY_BYTES, isBytes } from "../bytes.js";
import type { MiddlewareResponse } from "./middleware.js";
import type { HeaderList, ResponseRecorder } from "./recorder.js";

type Method = (...args: unknown[]) => unknown;
type PatchedMethods = Record<"writeHead" | "write" | "end", Method>;

/**
 * Passes a response to a recorder as it is written. It defers the call that completes the response, so that
 * the record is written before the client can act on it.
 */
export class ResponseInterceptor {
  readonly #response: ServerResponse;
  /** Headers from outer middleware, which sets them again for a replay. */
  readonly #inheritedHeaders: OutgoingHttpHeaders;
  readonly #onComplete: () => void;
  #recorder: ResponseRecorder | undefined;
  #deferredCalls: (() => unknown)[] | undefined;

  constructor(
    response: ServerResponse,
    recorder: ResponseRecorder,
    onStatus: (status: number) => void,
    onComplete: () => void,
  ) {
    this.#response = response;
    this.#inheritedHeaders = structuredClone({ ...response.getHeaders() });
    this.#recorder = recorder;
    this.#onComplete = onComplete;
    const patched = response as unknown as PatchedMethods;
    const { writeHead, write, end } = patched;
    patched.writeHead = (...args) => {
      // Read before the call, in which outer middleware may add a `Content-Encoding` that the copy lacks.
      const headers = this.#getOwnHeaders(args.find((arg) => typeof arg === "object"));
      if (this.#recorder) onStatus(Number(args[0]));
      const result = writeHead.apply(response, args);
      this.#recorder?.handleHead(response.statusCode, headers);
      return result;
    };
    patched.write = (...args) => {
      this.#recordChunk(args, false);
      if (!this.#deferredCalls) return write.apply(response, args);
      this.#deferredCalls.push(() => write.apply(response, args));
      return false;
    };
    patched.end = (...args) => {
      this.#recordChunk(args, true);
      if (!this.#deferredCalls) return end.apply(response, args);
      this.#deferredCalls.push(() => end.apply(response, args));
      return response;
    };
    if (response.destroyed) recorder.handleDisconnect();
    else response.once("close", () => this.#recorder?.handleDisconnect());
  }

  stopRecording(): void {
    this.#recorder = undefined;
  }

  flushDeferredCalls(): void {
    const [response, calls] = [this.#response, this.#deferredCalls];
    if (!calls) return;
    this.#deferredCalls = undefined;
    for (const call of calls) call();
    // A deferred `write` returned false, so its caller may be waiting for this event.
    if (!response.writableEnded && !response.writableNeedDrain) response.emit("drain");
  }

  #recordChunk([chunk, encoding]: unknown[], isLast: boolean): void {
    const recorder = this.#recorder;
    if (!recorder) return;
    const bytes = toChunkBytes(chunk, encoding);
    if (!this.#response.headersSent) this.#writeImplicitHead(isLast ? bytes.length : undefined);
    if (!recorder.status) recorder.handleHead(this.#response.statusCode, this.#getOwnHeaders());
    recorder.handleChunk(bytes);
    if (isLast) recorder.handleEnd();
    if (!recorder.isComplete) return;
    this.stopRecording();
    this.#deferredCalls = [];
    this.#onComplete();
  }

  /** Does what `write` or `end` would do first, so that `headersSent` is true even if that call is deferred. */
  #writeImplicitHead(contentLength: number | undefined): void {
    const response = this.#response;
    const isFramed = ["content-length", "transfer-encoding", "trailer"].some((name) =>
      response.hasHeader(name),
    );
    if (contentLength !== undefined && !isFramed && allowsContentLength(response.statusCode)) {
      response.setHeader("content-length", contentLength);
    }
    response.writeHead(response.statusCode);
  }

  #getOwnHeaders(writeHeadArgument?: unknown): HeaderList {
    const passed = toHeaderList(writeHeadArgument ?? {});
    const set = toHeaderList(this.#response.getHeaders()).filter(
      ([name]) => !passed.some(([other]) => other === name),
    );
    const headers = [...set, ...passed];
    const joinValues = (name: string): string =>
      `${headers.filter(([other]) => other === name).map(([, value]) => value)}`;
    return headers.filter(([name]) => joinValues(name) !== `${this.#inheritedHeaders[name]}`);
  }
}

function toChunkBytes(chunk: unknown, encoding: unknown): Uint8Array {
  if (!chunk || typeof chunk === "function") return EMPTY_BYTES;
  if (isBytes(chunk)) return chunk;
  return Buffer.from(chunk as string, typeof encoding === "string" ? (encoding as BufferEncoding) : "utf8");
}

/** Converts an object, a list of pairs or a flat list, which are the forms that `writeHead` accepts. */
export function toHeaderList(headers: object): HeaderList {
  const isFlat = Array.isArray(headers) && !Array.isArray(headers[0]);
  const list = isFlat ? headers : (Array.isArray(headers) ? headers : Object.entries(headers)).flat();
  return list.flatMap(
    (name, index): HeaderList =>
      index % 2 ? [] : [list[index + 1] ?? []].flat().map((value) => [`${name}`.toLowerCase(), `${value}`]),
  );
}

export function sendResponse(response: ServerResponse, { status, headers, body }: MiddlewareResponse): void {
  for (const [name] of headers) response.removeHeader(name);
  for (const [name, value] of headers) response.appendHeader(name, value);
  response.statusCode = status;
  response.end(body);
}
