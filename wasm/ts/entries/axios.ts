// The adapter for axios. It wraps axios's own adapter, so agents, proxies and every other option still apply.

import type { Policy } from "../facade/policy.js";
import { IDEMPOTENCY_KEY_HEADER, REDIRECT_PROCESSED, TIMEOUT_HEADER } from "../generated/core.constants.js";
import { classify_redirect } from "../generated/core.js";
import { isStream } from "../http/body.js";
import { ClientRequest, isPlainSuccess } from "../http/client-request.js";
import type { ActiveAttempt } from "../policy/active-attempt.js";
import { classifyKnownError, mayHaveRedirected } from "../policy/known-errors.js";
import { type Attempt, CALL_OPTIONS, type CallOptions } from "../policy/options.js";
import type { Report } from "../policy/report.js";
import { runCall } from "../policy/run.js";
import { TimeoutError } from "../runtime/errors.js";
import { checkFunction, checkOptions } from "../runtime/validation.js";

// biome-ignore lint/suspicious/noExplicitAny: axios's types are not imported, so that it is not a dependency.
type AxiosValue = any;
type Adapter = (config: AxiosValue) => Promise<AxiosValue>;

/** The default export of the `axios` package. */
export interface AxiosPackage {
  /** The class of an instance, with which URLs are built. */
  Axios: new (
    defaults: AxiosValue,
  ) => { getUri(config: AxiosValue): string };
  /** The global defaults, whose `adapter` sends each attempt. */
  defaults: { adapter?: AxiosValue };
  /**
   * Resolves a value of axios's `adapter` option.
   * @param adapters An adapter, its name, or a list of those.
   * @param config The request's configuration.
   * @returns The adapter.
   */
  getAdapter(adapters: AxiosValue, config?: AxiosValue): Adapter;
}

/** The options of `createAdapter`. */
export interface AdapterOptions extends CallOptions {
  /** The adapter that sends each attempt, as in axios's option of this name. By default, axios's own. */
  adapter?: unknown;
}

/**
 * Creates an axios adapter that makes each request a call of a policy.
 * @param policy The policy, which tracks each origin's health separately.
 * @param axios The default export of the `axios` package.
 * @param options Options for every call. `idempotent` and `readOnly` override each method's defaults.
 * @returns The value for axios's `adapter` option.
 * @throws TypeError if `axios` is an instance instead of the package, or an option is unknown.
 */
export function createAdapter(
  policy: Policy<string>,
  axios: AxiosPackage,
  options: AdapterOptions = {},
): Adapter {
  checkFunction("axios.getAdapter", axios?.getAdapter);
  checkOptions(options, [...CALL_OPTIONS, "adapter"]);
  // Read now, since the result may be assigned to `axios.defaults.adapter`.
  const { adapter = axios.defaults.adapter, ...callOptions } = options;
  const urlBuilder = new axios.Axios({});
  return async (config) => {
    const send = axios.getAdapter(adapter, config);
    const target = policy.resolveTarget(urlBuilder.getUri(config));
    return target ? sendWithPolicy(send, config, ...target, callOptions) : send(config);
  };
}

function getCallerSignal({ signal, cancelToken }: AxiosValue): AbortSignal | undefined {
  const tokenSignal = cancelToken?.toAbortSignal();
  return signal && tokenSignal ? AbortSignal.any([signal, tokenSignal]) : (signal ?? tokenSignal);
}

function sendWithPolicy(
  send: Adapter,
  config: AxiosValue,
  engine: Policy["engine"],
  address: string,
  options: CallOptions,
): Promise<unknown> {
  const { headers, data, beforeRedirect, onDownloadProgress, validateStatus, responseType } = config;
  const method = config.method.toUpperCase();
  const signal = getCallerSignal(config);
  const state = new ClientRequest(engine, method, address, headers, signal, options);
  const { idempotent, readOnly, requestId, generatedKey } = state;
  if (generatedKey) headers.set(IDEMPOTENCY_KEY_HEADER, generatedKey);
  const isStreamed = isStream(data) || typeof data?.pipe === "function";
  /** The error that axios raised for each response whose status `validateStatus` rejects. */
  const statusErrors = new Map<unknown, unknown>();
  let observesRedirects = false;

  const sendAttempt = async (attempt: Attempt<unknown>): Promise<unknown> => {
    const url = state.startAttempt(attempt);
    const addedHeaders = state.buildHeaders(attempt, url, headers.has(TIMEOUT_HEADER), isStreamed) ?? [];
    let isRedirected = false;
    const attemptConfig = {
      ...config,
      // A URL at an origin is left for axios to build.
      ...(!engine.origin && { url, baseURL: undefined, params: undefined, allowAbsoluteUrls: true }),
      headers: headers.concat(Object.fromEntries(addedHeaders)),
      signal: attempt.signal,
      beforeRedirect(next: AxiosValue, response: AxiosValue, ...rest: unknown[]) {
        observesRedirects = isRedirected = true;
        state.processed ||=
          (classify_redirect(response.statusCode, method, false, true, 0) & REDIRECT_PROCESSED) > 0;
        if (new URL(next.href).origin !== new URL(url).origin)
          for (const [name] of addedHeaders) delete next.headers[name];
        return beforeRedirect?.(next, response, ...rest);
      },
    };
    // A streamed response is read after the attempt has ended.
    if (responseType !== "stream") {
      attemptConfig.onDownloadProgress = (event: unknown) => {
        state.handleProgress(attempt as ActiveAttempt);
        return onDownloadProgress?.(event);
      };
    }
    const response = await send(attemptConfig).catch((error) => {
      // An interceptor may send `error.config` again, so it must not hold this attempt's signal.
      if (error?.config) error.config = config;
      if (error?.response) error.response.config = config;
      if (!error?.response || !validateStatus || validateStatus(error.response.status)) throw error;
      statusErrors.set(error.response, error);
      return error.response;
    });
    response.config = config;
    if (!isRedirected && response.headers?.has) state.handleHeaders(attempt, response.headers);
    return response;
  };

  const classifyError = (error: AxiosValue): Report => {
    if (error instanceof TimeoutError) return { outcome: "ambiguous" };
    // An error in the configuration has no request.
    return (
      classifyKnownError(error, engine.id, idempotent) ?? {
        outcome: "permanent",
        unknown: !idempotent && !!error?.request,
      }
    );
  };

  const classify = (value: AxiosValue, threw: boolean): Report | undefined => {
    const report = threw ? classifyError(value) : state.classifyResponse(value.status, value.headers);
    if (!report) return undefined;
    if (!threw && !observesRedirects && report.outcome !== "success")
      state.processed ||= mayHaveRedirected(value);
    return state.completeReport(report, !isStreamed);
  };

  return runCall(engine, sendAttempt, {
    clientTimeoutMs: Number(config.timeout) || undefined,
    ...options,
    idempotent,
    readOnly,
    requestId,
    signal,
    classify,
    discard: ({ data }: AxiosValue) =>
      responseType === "stream" ? (data.destroy ?? data.cancel).call(data) : undefined,
    http: { method, address, isPlainSuccess },
    transfer: { overlap: !isStreamed, keepsPermit: false, handleResult: (response) => response },
  }).then((response) => {
    if (statusErrors.has(response)) throw statusErrors.get(response);
    return response;
  });
}
