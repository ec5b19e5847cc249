// Connects the core's server state machine to a request's scope and to JavaScript's errors.

import {
  ACCEPTS_TIMEOUT_HEADER,
  ACCEPTS_TIMEOUT_VALUE,
  FAILURE_PRESENT,
  FAILURE_REJECTION,
  FAILURE_TIMEOUT,
  FAILURE_WRAPPED,
  KEYED_GRACE_MS,
  REQUEST_HEADERS,
  RETRY_AFTER_HEADER,
  SHOULD_RETRY_HEADER,
} from "../generated/core.constants.js";
import {
  handle_server_error,
  handle_server_request,
  handle_server_response,
  needs_response_headers,
} from "../generated/core.js";
import { fromWord, getRegisters, loadCore, readReturnText, toWord } from "../native/core.js";
import { encodeEnding } from "../native/ending.js";
import { REASONS } from "../native/enums.js";
import { decodeMessage, encodeLines, type HeaderList } from "../native/lines.js";
import { collectCauses, ending } from "../runtime/ending.js";
import { Rejected, TimeoutError } from "../runtime/errors.js";
import { generateId } from "../runtime/random.js";
import { openScope, type Scope } from "../runtime/scope.js";
import { checkOptions } from "../runtime/validation.js";

/** The options of a server's wrapper. */
export interface HandlerOptions {
  /** Receives an error that the wrapper responds to and does not rethrow. The default is `console.error`. */
  onError?: (error: unknown) => void;
}

/** Validates `options`, and returns the function that logs an error. */
export function getErrorLogger(options: HandlerOptions): (error: unknown) => void {
  checkOptions(options, ["onError"]);
  return options.onError ?? console.error;
}

export interface IncomingRequest {
  /** `undefined` for an invocation that expects no HTTP response. */
  method: string | undefined;
  getHeader(name: string): unknown;
  signal?: AbortSignal;
  invocationRemainingMs?: number;
  invocationId?: string | undefined;
}

/** A complete response, or the status and additional headers for the handler's response. */
export interface Reply {
  status: number;
  headers: HeaderList;
  body: string;
}

/** The header that an adapter adds to every response, so that clients send their deadline. */
export const MARKER_HEADER: HeaderList[number] = [ACCEPTS_TIMEOUT_HEADER, ACCEPTS_TIMEOUT_VALUE];

type EncodedFailure = [flags: number, ...ending: ReturnType<typeof encodeEnding>];

/** One request to a server. The constructor opens `scope`, and the adapter must call `close`. */
export class ServerRequest {
  /** The reply to send without running the handler, if any. */
  readonly rejection: Reply | undefined;
  readonly scope: Scope;
  readonly close: () => void;
  readonly #encodedRequest: string;
  #failure: EncodedFailure | undefined;

  constructor({
    method,
    getHeader,
    signal,
    invocationRemainingMs = Infinity,
    invocationId,
  }: IncomingRequest) {
    loadCore();
    this.#encodedRequest = encodeLines([
      method,
      invocationId,
      ...REQUEST_HEADERS.map((name) => getHeader(name)),
    ]);
    const length = handle_server_request(this.#encodedRequest, toWord(Math.max(0, invocationRemainingMs)));
    const stopsRetriesOnDisconnect = getRegisters()[2] > 0;
    this.rejection = readReply(length);
    const [timeoutMs, requestId] = this.rejection
      ? [Infinity, ""]
      : [fromWord(getRegisters()[1]), readReturnText(length)];
    [this.scope, this.close] = openScope(timeoutMs, signal);
    this.scope.requestId = requestId || (this.scope.requestId ?? generateId());
    this.scope.isDetached = !stopsRetriesOnDisconnect;
    if (!signal || stopsRetriesOnDisconnect) return;
    if (signal.aborted) this.handleDisconnect(signal.reason);
    else signal.addEventListener("abort", () => this.handleDisconnect(signal.reason), { once: true });
  }

  /** Aborts `scope`. A keyed request that has no response yet first gets time to finish, for the client's retry. */
  handleDisconnect(reason?: unknown): void {
    const { scope } = this;
    const abort = (): void => {
      scope.abort(reason);
      this.close();
    };
    if (!scope.isDetached || scope.closed) {
      abort();
      return;
    }
    // Replace the deadline's timer with one that does not keep the process alive.
    this.close();
    scope.closed = false;
    scope.clock.timer(Math.min(scope.remainingMs, KEYED_GRACE_MS), abort, "background");
  }

  /**
   * Returns the status and additional headers for a response, or `undefined` to send it unchanged.
   * `response` has an ending if the handler received it from `policy.fetch`.
   */
  handleResponse(
    status: number,
    hasHeader: (name: string) => boolean,
    response?: unknown,
  ): Reply | undefined {
    if (!needs_response_headers(status)) return undefined;
    const noFailure: EncodedFailure = [0, ...encodeEnding(undefined)];
    const failure = this.#failure ?? (ending(response) ? encodeFailure(response) : noFailure);
    return readReply(
      handle_server_response(
        this.#encodedRequest,
        status,
        hasHeader(RETRY_AFTER_HEADER),
        hasHeader(SHOULD_RETRY_HEADER),
        ...failure,
        ...encodeEnding(this.scope.nestedEnding),
      ),
    );
  }

  /**
   * Returns the reply to send, if any, and whether the server must log `error`.
   * `sentStatus` is the response's status if its headers have been sent.
   */
  handleError(error: unknown, sentStatus = 0): { reply: Reply | undefined; mustLog: boolean } {
    // Keep the error for `handleResponse`, in case the framework renders the response.
    this.#failure = encodeFailure(error);
    const nestedCalls = encodeEnding(this.scope.nestedEnding);
    const length = handle_server_error(this.#encodedRequest, sentStatus, ...this.#failure, ...nestedCalls);
    return { mustLog: getRegisters()[1] > 0, reply: readReply(length) };
  }
}

function encodeFailure(error: unknown): EncodedFailure {
  const cause = [...collectCauses(error)].find(
    (cause) => cause instanceof Rejected || cause instanceof TimeoutError,
  );
  let flags = FAILURE_PRESENT;
  if (cause)
    flags |= cause instanceof Rejected ? FAILURE_REJECTION | REASONS.indexOf(cause.reason) : FAILURE_TIMEOUT;
  if (cause && cause !== error) flags |= FAILURE_WRAPPED;
  return [flags, ...encodeEnding(ending(error))];
}

function readReply(length: number): Reply | undefined {
  const status = getRegisters()[0];
  return status ? { status, ...decodeMessage(readReturnText(length)) } : undefined;
}
