// Classifies the errors of common libraries by their shape, without importing any of them.

import {
  FETCH_FAILED_ERRORS,
  FETCH_NOT_SENT_ERRORS,
  INTERRUPTED_ERRORS,
  NOT_SENT_ERRORS,
  PERMANENT_ERRORS,
  POOL_TIMEOUT_ERRORS,
  REQUEST_IDEMPOTENT,
  UNUSABLE_RESPONSE_ERRORS,
} from "../generated/core.constants.js";
import {
  classify_after_earlier_request,
  classify_postgres_code,
  new_policy,
  resolve_aws_status,
} from "../generated/core.js";
import { loadCore } from "../native/core.js";
import { OUTCOMES } from "../native/enums.js";
import { collectCauses, isError } from "../runtime/ending.js";
import { Rejected } from "../runtime/errors.js";
import { decodeReport, encodeReport, type Report } from "./report.js";
import { classifyResponse } from "./response.js";

// biome-ignore lint/suspicious/noExplicitAny: each library has its own shape, and none is imported.
type Foreign = any;

const listErrors = (error: unknown): Foreign[] => [...collectCauses(error)].filter(isError);

/** A list of regular expressions in the core's table. */
type Patterns = readonly string[];

const compiledPatterns = new Map<Patterns, RegExp>();

function compilePatterns(patterns: Patterns): RegExp {
  const expression = compiledPatterns.get(patterns) ?? new RegExp(`^(${patterns.join("|")})$`, "s");
  compiledPatterns.set(patterns, expression);
  return expression;
}

/** Returns a function that tests whether `error` or one of its causes matches one of the given lists. */
export function createErrorMatcher(error: unknown): (...lists: Patterns[]) => boolean {
  const texts = new Set<unknown>();
  for (const { syscall, code, name, constructor: type, message } of listErrors(error))
    texts.add(syscall).add(code).add(name).add(type?.name).add(message);
  const strings = [...texts].filter((text) => typeof text === "string");
  return (...lists) =>
    lists.map(compilePatterns).some((pattern) => strings.some((text) => pattern.test(text)));
}

/** Classifies the response or the SQLSTATE that `error` itself holds. */
function classifyReply(error: Foreign, id: number, idempotent: boolean): Report | undefined {
  const { severity, code, $metadata } = error;
  if (typeof severity === "string" && typeof code === "string")
    return { outcome: OUTCOMES[classify_postgres_code(code)] ?? "permanent" };
  const response = error.$response ?? error.response ?? error;
  const status = response.status ?? response.statusCode;
  // An application's own error may have a status too, but it has no response headers.
  if (!(status >= 400 && response.headers)) return undefined;
  const report = classifyResponse(
    id,
    idempotent ? REQUEST_IDEMPOTENT : 0,
    $metadata ? resolve_aws_status(`${error.name}`, status) : status,
    response.headers,
  );
  return report.outcome === "success" ? { outcome: "permanent" } : report;
}

function classifyNetworkError(error: unknown, idempotent: boolean): Report | undefined {
  const isKnownAs = createErrorMatcher(error);
  if (isKnownAs(UNUSABLE_RESPONSE_ERRORS)) return { outcome: "permanent", unknown: !idempotent };
  if (isKnownAs(PERMANENT_ERRORS)) return { outcome: "permanent" };
  if (isKnownAs(POOL_TIMEOUT_ERRORS)) return { outcome: "transient", clientSide: true };
  if (isKnownAs(FETCH_FAILED_ERRORS, FETCH_NOT_SENT_ERRORS)) return { outcome: "ambiguous" };
  // An `AggregateError` may hold the errors of several requests, and each must prove that it sent nothing.
  const isNotSent = (cause: Foreign): boolean =>
    Array.isArray(cause?.errors)
      ? cause.errors.length > 0 && cause.errors.every(isNotSent)
      : createErrorMatcher(cause)(NOT_SENT_ERRORS);
  if (isNotSent(error)) return { outcome: "transient" };
  return isKnownAs(INTERRUPTED_ERRORS, NOT_SENT_ERRORS) ? { outcome: "ambiguous" } : undefined;
}

/** Whether axios may have followed a redirect, given its error or response. */
export function mayHaveRedirected({ config, request }: Foreign): boolean {
  // Only this private field of follow-redirects has the count. Without it, a redirect is assumed.
  return config?.maxRedirects !== 0 && (request?._redirectable ?? request)?._redirectCount !== 0;
}

const classifyAfterEarlierRequest = (report: Report): Report =>
  decodeReport(classify_after_earlier_request(encodeReport(report)), report.hintMs);

/** Returns the report for a known `error`, under the settings of the native policy `id`. */
export function classifyKnownError(error: unknown, id: number, idempotent: boolean): Report | undefined {
  const errors = listErrors(error);
  // The default classification handles a nested rejection that is not wrapped.
  if (error instanceof Rejected) return undefined;
  if (errors.some((cause) => cause instanceof Rejected)) return { outcome: "transient", last: true };
  const report =
    errors.map((cause) => classifyReply(cause, id, idempotent)).find(Boolean) ??
    classifyNetworkError(error, idempotent);
  if (!report) return undefined;
  const hasRetried = errors.some(({ $metadata }) => $metadata?.attempts > 1);
  const hasEarlierRequest =
    hasRetried ||
    errors.some((cause) => (cause.isAxiosError ? mayHaveRedirected(cause) : cause.response?.redirected));
  const adjusted = hasEarlierRequest && !idempotent ? classifyAfterEarlierRequest(report) : report;
  return { ...adjusted, spent: report.spent || hasRetried };
}

let defaultPolicyId: number | undefined;

/**
 * Classifies the errors of Node, `fetch`, undici, axios, node-postgres and the AWS, OpenAI and Anthropic SDKs. Passing
 * it as `classify` declares that the operation makes one request.
 * @param value An error, or a result.
 * @param threw Whether `value` was thrown. The default is true.
 * @returns The report, or `undefined` for a result or an unknown error.
 */
export function classifyError(value: unknown, threw = true): Report | undefined {
  if (!threw) return undefined;
  loadCore();
  defaultPolicyId ??= new_policy(-1);
  return classifyKnownError(value, defaultPolicyId, false);
}
