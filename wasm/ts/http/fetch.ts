import {
  IDEMPOTENCY_KEY_HEADER,
  TIMEOUT_HEADER,
  UNUSABLE_RESPONSE_ERRORS,
} from "../generated/core.constants.js";
import { is_hedging_enabled } from "../generated/core.js";
import { isNode, isolatesRequests } from "../native/core.js";
import type { ActiveAttempt } from "../policy/active-attempt.js";
import type { Engine } from "../policy/engine.js";
import { failStream, getReadTimeoutMs, limitRead } from "../policy/idle.js";
import { createErrorMatcher } from "../policy/known-errors.js";
import {
  type AnyOptions,
  type Attempt,
  type BaseRunOptions,
  CALL_OPTIONS,
  type CallOptions,
} from "../policy/options.js";
import type { Report } from "../policy/report.js";
import { runCall } from "../policy/run.js";
import { attachEnding, type Ending } from "../runtime/ending.js";
import { TimeoutError } from "../runtime/errors.js";
import { bufferBody, isStream, snapshotBody } from "./body.js";
import { ClientRequest, isPlainSuccess } from "./client-request.js";
import { observeConnectErrors } from "./connect-errors.js";
import { type LimitRead, observeBody, readWholeBody } from "./download.js";
import { classifyConnectError, isMalformed, isOffline } from "./failure.js";
import { copyInit } from "./init.js";
import { canObserveRedirects, discardResponse, followRedirects, type Send } from "./redirect.js";
import { getSdkTimeoutMs, isSdkRequest, markSpentResponse, runSdkCall } from "./sdk.js";
import { Upload } from "./upload.js";

/** `idempotent` and `readOnly` override the method's defaults. */
export interface FetchOptions extends CallOptions, Pick<BaseRunOptions<Response, Response>, "fallback"> {
  /** Reads the response's body into memory during the attempt, so that a stalled or truncated one fails it. */
  readBody?: boolean | undefined;
}

export const FETCH_OPTIONS = [...CALL_OPTIONS, "fallback", "readBody"];

/**
 * Sends one request, with retries. `address` is a URL at the origin of `engine` or, if `engine` has no origin,
 * a path relative to each of its endpoints. `sendAsCall` makes a nested call of the same policy.
 */
export function fetchWithPolicy(
  engine: Engine,
  send: Send,
  sendAsCall: Send,
  address: string,
  request: Request | undefined,
  callerInit: RequestInit | null | undefined,
  options: FetchOptions,
): Promise<Response> {
  const init = copyInit(callerInit, request);
  const signal = init.signal === undefined ? request?.signal : init.signal;
  const method = init.method ?? "GET";
  const state = new ClientRequest(engine, method, address, init.headers, signal, options);
  const { idempotent, readOnly, requestId, generatedKey } = state;
  const { readBody } = options;
  if (generatedKey) {
    init.headers ??= new Headers();
    init.headers.set(IDEMPOTENCY_KEY_HEADER, generatedKey);
  }
  const shouldFollow = (init.redirect ?? request?.redirect ?? "follow") === "follow";
  /** Only `fetch` can verify `integrity`, so it must follow the redirects of such a request itself. */
  const hasIntegrity = shouldFollow && !!(init.integrity ?? request?.integrity);
  const idleTimeoutMs = getReadTimeoutMs(engine);
  if (isNode) observeConnectErrors();

  let replayable = !isStream(init.body);
  const hasRequestBody = init.body == null && !!request?.body;
  let pendingBody = hasRequestBody ? bufferBody(request) : replayable && snapshotBody(init);
  // A read error fails the attempt that awaits the body. A rejected call has no attempt to handle it.
  if (pendingBody) pendingBody.catch(() => {});
  let url = address;
  let followsManually = false;
  let wasOffline = false;
  let upload: Upload | undefined;
  let downloadError: unknown;

  const sendAttempt = (attempt: Attempt<unknown>): Promise<Response> => {
    url = state.startAttempt(attempt);
    if (!pendingBody) return sendRequest(attempt as ActiveAttempt, url);
    const attemptUrl = url;
    return pendingBody.then((body) => {
      [init.body, replayable, pendingBody] = [body, !!body, false];
      // An attempt that timed out during the read was reported as not sent.
      if (attempt.remainingMs === 0) attempt.signal.throwIfAborted();
      return sendRequest(attempt as ActiveAttempt, attemptUrl);
    });
  };

  const sendRequest = (attempt: ActiveAttempt, url: string): Promise<Response> => {
    // A signal slows `fetch` down, so create none unless a timeout or a hedge can abort the attempt.
    const attemptInit = {
      ...init,
      signal: attempt.timeoutMs === Infinity && !is_hedging_enabled(engine.id) ? signal : attempt.signal,
    };
    const addedHeaders =
      !hasIntegrity &&
      state.buildHeaders(attempt, url, !!init.headers?.has(TIMEOUT_HEADER), isStream(init.body));
    if (addedHeaders) {
      attemptInit.headers = new Headers(init.headers);
      for (const [name, value] of addedHeaders) attemptInit.headers.set(name, value);
    }
    // Other hosts derive a body's length from the original stream, and a custom `fetch` may need its own type.
    if (isNode && isStream(init.body) && (init.body instanceof ReadableStream || send === fetch)) {
      upload = new Upload(engine.clock, attempt.timeoutMs, init.body as BodyInit, () =>
        state.handleProgress(attempt),
      );
      attemptInit.body = upload.body;
    }
    wasOffline = isOffline();
    followsManually =
      shouldFollow && !hasIntegrity && (!!addedHeaders || !idempotent) && canObserveRedirects();
    const response = followsManually
      ? followRedirects(send, url, request, attemptInit, replayable, () => {
          state.processed = true;
          // The request cannot be repeated, but the GET for its result can.
          return idempotent
            ? undefined
            : (hopUrl, hopInit) => sendAsCall(hopUrl, { ...hopInit, signal: attempt.signal });
        })
      : send(request ?? url, attemptInit);
    return Promise.resolve(response).then((received) => {
      if (!received.redirected) state.handleHeaders(attempt, received.headers);
      return readBody ? downloadBody(attempt, received) : received;
    });
  };

  const downloadBody = (attempt: ActiveAttempt, response: Response): Promise<Response> =>
    readWholeBody(
      response,
      (read) => limitRead(engine, read, idleTimeoutMs),
      () => state.handleProgress(attempt),
    ).catch((error) => {
      downloadError = error;
      throw error;
    });

  const classifyError = (error: unknown): Report => {
    // Nothing has been sent while the body is being read.
    if (error instanceof TimeoutError)
      return pendingBody ? { outcome: "transient", clientSide: true } : { outcome: "ambiguous" };
    if (readBody && error === downloadError) return { outcome: "ambiguous" };
    if (pendingBody || isMalformed(url, init)) return { outcome: "permanent" };
    if (createErrorMatcher(error)(UNUSABLE_RESPONSE_ERRORS))
      return { outcome: "permanent", unknown: !idempotent };
    state.processed ||= hasIntegrity;
    return {
      outcome: wasOffline && isOffline() ? "transient" : (classifyConnectError(error) ?? "ambiguous"),
    };
  };

  const classifyAttempt = (value: Response, threw: boolean): Report | undefined => {
    const report = threw ? classifyError(value) : state.classifyResponse(value.status, value.headers);
    if (!report) return undefined;
    if (!threw) state.processed ||= value.redirected && !followsManually;
    return state.completeReport(
      { ...report, clientSide: report.clientSide || upload?.isClientSideFailure },
      replayable,
    );
  };

  const handleResult = (received: Response, ending: Ending, release: (() => void) | undefined): Response => {
    const response = ending.reason === "success" ? received : markSpentResponse(received, ending);
    if (readBody || (!release && idleTimeoutMs === Infinity)) return response;
    const limitBodyRead: LimitRead = (read) =>
      limitRead(engine, read, idleTimeoutMs).catch((error) => {
        if (error instanceof TimeoutError && !signal?.aborted)
          failStream(engine, ending, { idempotent }, { outcome: "ambiguous", timedOut: true }, error);
        throw error;
      });
    return observeBody(response, limitBodyRead, release);
  };

  const callOptions: AnyOptions = {
    ...options,
    idempotent,
    readOnly,
    requestId,
    signal,
    classify: classifyAttempt,
    discard: discardResponse,
    http: { method, address, isPlainSuccess },
    transfer: {
      overlap: replayable && !hasRequestBody,
      // A Worker's request can end without closing its streams, which would leak the permit.
      keepsPermit: engine.hasConcurrencyLimit && !isolatesRequests && !readBody,
      handleResult,
      handleFailure(value, ending) {
        attachEnding(request, ending);
        attachEnding((value as Response | undefined)?.headers, ending);
      },
    },
  };
  const startCall = () => runCall(engine, sendAttempt, callOptions) as Promise<Response>;
  if (!isSdkRequest(init.headers)) return startCall();
  callOptions.clientTimeoutMs ??= getSdkTimeoutMs(init.headers);
  return runSdkCall(engine, `${method} ${address}`, init.headers, startCall);
}
