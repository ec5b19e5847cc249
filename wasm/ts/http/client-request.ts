import {
  ACCEPTS_TIMEOUT_HEADER,
  IDEMPOTENCY_KEY_HEADER,
  REQUEST_DUPLICATE,
  REQUEST_ID_HEADER,
  REQUEST_IDEMPOTENT,
  REQUEST_NEEDS_KEY,
  REQUEST_READ_ONLY,
} from "../generated/core.constants.js";
import {
  build_propagation_headers,
  build_timeout_header,
  classify_request,
  compute_timeout_after_progress,
  is_request_id,
  needs_response_headers,
  propagates_to,
} from "../generated/core.js";
import { fromWord, readReturnText, toWord } from "../native/core.js";
import { decodeMessage, type HeaderList } from "../native/lines.js";
import type { ActiveAttempt } from "../policy/active-attempt.js";
import type { Engine } from "../policy/engine.js";
import { type Attempt, type CallOptions, getOwnLimitMs } from "../policy/options.js";
import type { Report } from "../policy/report.js";
import { type AnyHeaders, classifyResponse } from "../policy/response.js";
import { generateId } from "../runtime/random.js";
import { getScope, remainingMs } from "../runtime/scope.js";
import { canObserveRedirects } from "./redirect.js";
import { joinUrl, validateBaseUrls, validatePath } from "./url.js";

export const isPlainSuccess = ({ status }: { status: number }): boolean => !needs_response_headers(status);

/** The state of one HTTP request across its attempts, whichever client sends it. */
export class ClientRequest {
  readonly idempotent: boolean;
  readonly readOnly: boolean;
  /** An `Idempotency-Key` that the client must add. */
  readonly generatedKey: string | undefined;
  readonly requestId: string | undefined;
  /** A redirect has shown that the server processed the request. */
  processed = false;
  readonly #engine: Engine;
  readonly #address: string;
  readonly #signal: AbortSignal | null | undefined;
  readonly #flags: number;
  readonly #expiresAt: number;
  /** The attempts that have started, apart from those known to have had no effect. */
  #effectiveAttemptCount = 0;

  /** `address` is a URL at the origin of `engine` or, if it has no origin, a path under each of its endpoints. */
  constructor(
    engine: Engine,
    method: string,
    address: string,
    headers: { get(name: string): unknown } | undefined,
    signal: AbortSignal | null | undefined,
    options: CallOptions,
  ) {
    const { id, origin } = engine;
    if (origin) engine.propagates ??= propagates_to(id, origin);
    else {
      validateBaseUrls(engine.addresses);
      validatePath(address);
    }
    const flags = classify_request(id, method, `${headers?.get(IDEMPOTENCY_KEY_HEADER) || ""}`);
    const headerId = `${headers?.get(REQUEST_ID_HEADER) || ""}`;
    const limitMs = getOwnLimitMs(options);
    this.idempotent = options.idempotent ?? (flags & REQUEST_IDEMPOTENT) > 0;
    this.readOnly = options.readOnly ?? (flags & REQUEST_READ_ONLY) > 0;
    this.generatedKey = flags & REQUEST_NEEDS_KEY ? generateId() : undefined;
    this.requestId =
      options.requestId ??
      (headerId && is_request_id(headerId) ? headerId : undefined) ??
      getScope(signal)?.requestId ??
      (engine.propagates === false ? undefined : generateId());
    this.#engine = engine;
    this.#address = address;
    this.#signal = signal;
    this.#flags = (flags & ~REQUEST_IDEMPOTENT) | (this.idempotent ? REQUEST_IDEMPOTENT : 0);
    this.#expiresAt = limitMs === Infinity ? Infinity : engine.readClock() + limitMs;
  }

  /** Counts `attempt`, and returns its URL. */
  startAttempt({ endpoint }: Attempt<unknown>): string {
    this.#effectiveAttemptCount++;
    return this.#engine.origin ? this.#address : joinUrl(endpoint, this.#address);
  }

  /**
   * Returns the deadline and tracing headers for `attempt`, or `undefined` if its origin gets none.
   * `hasTimeoutHeader` is whether the caller has set that header. The timeout of a streamed body is not known.
   */
  buildHeaders(
    { endpoint, number, remainingMs }: Attempt<unknown>,
    url: string,
    hasTimeoutHeader: boolean,
    isStreamed: boolean,
  ): HeaderList | undefined {
    const { id, propagates, timeoutAwareEndpoints } = this.#engine;
    const { requestId } = this;
    let length: number;
    if (requestId !== undefined && (propagates ?? propagates_to(id, url)))
      length = build_propagation_headers(number, toWord(remainingMs), requestId);
    else if (timeoutAwareEndpoints.has(endpoint) && !isStreamed)
      length = build_timeout_header(toWord(remainingMs), hasTimeoutHeader);
    else return undefined;
    return decodeMessage(readReturnText(length)).headers;
  }

  /** Records whether the endpoint of `attempt` reads the timeout header, given the headers of its own response. */
  handleHeaders({ endpoint }: Attempt<unknown>, headers: { has(name: string): boolean } | undefined): void {
    // In a browser, the header would follow a redirect to another origin, where it fails the CORS preflight.
    if (canObserveRedirects() && headers?.has(ACCEPTS_TIMEOUT_HEADER))
      this.#engine.timeoutAwareEndpoints.add(endpoint);
  }

  /** Restarts the timeout of `attempt`, which has transferred part of a body. Returns false if it is fixed. */
  handleProgress(attempt: ActiveAttempt): boolean {
    const { id, clock } = this.#engine;
    const callerRemainingMs = Math.max(0, Math.min(remainingMs(this.#signal), this.#expiresAt - clock.now()));
    const timeoutMs = compute_timeout_after_progress(
      id,
      toWord(attempt.timeoutMs),
      toWord(callerRemainingMs),
    );
    attempt.extendTimeout(fromWord(timeoutMs));
    return timeoutMs !== 0;
  }

  classifyResponse(status: number, headers: AnyHeaders): Report | undefined {
    if (!needs_response_headers(status)) return undefined;
    const flags = this.#flags | (this.#effectiveAttemptCount > 1 ? REQUEST_DUPLICATE : 0);
    return classifyResponse(this.#engine.id, flags, status, headers);
  }

  /** Adds what the request knows to the `report` of an attempt. */
  completeReport(report: Report, isReplayable: boolean): Report {
    const hadNoEffect = report.outcome === "transient" || report.outcome === "throttled";
    if (hadNoEffect && !this.processed) this.#effectiveAttemptCount--;
    return {
      ...report,
      unknown: report.unknown || (this.processed && !this.idempotent),
      last: !isReplayable,
    };
  }
}
