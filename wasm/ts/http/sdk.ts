// Cooperation with the OpenAI and Anthropic SDKs, which have their own timeout and retries above `policy.fetch`.

import {
  SDK_DEFAULT_TIMEOUT_MS,
  SDK_RETRY_COUNT_HEADER,
  SDK_TIMEOUT_HEADER,
  SHOULD_RETRY_HEADER,
} from "../generated/core.constants.js";
import { forbids_client_retry, is_sdk_retry, parse_sdk_timeout } from "../generated/core.js";
import { encodeEnding } from "../native/ending.js";
import type { Engine } from "../policy/engine.js";
import { type Ending, ending } from "../runtime/ending.js";
import { replaceBody } from "./download.js";

const MAX_SPENT_ERRORS = 64;

/** The error of the latest request to each method and URL, if the SDK must not retry it. */
const spentErrors = new WeakMap<Engine, Map<string, unknown>>();

export const isSdkRequest = (headers: Headers | undefined): headers is Headers =>
  !!headers?.has(SDK_RETRY_COUNT_HEADER);

export const getSdkTimeoutMs = (headers: Headers): number =>
  parse_sdk_timeout(headers.get(SDK_TIMEOUT_HEADER) ?? "") || SDK_DEFAULT_TIMEOUT_MS;

/** Returns `response`, with a header that stops a client's own retries if the call's ending forbids them. */
export function markSpentResponse(response: Response, callEnding: Ending): Response {
  if (!forbids_client_retry(...encodeEnding(callEnding))) return response;
  try {
    response.headers.set(SHOULD_RETRY_HEADER, "false");
    return response;
  } catch {
    // The headers of a fetched response are immutable.
    const copy = replaceBody(response, response.body);
    copy?.headers.set(SHOULD_RETRY_HEADER, "false");
    return copy ?? response;
  }
}

/** Calls `startCall`, unless the SDK is retrying a spent error: no header can stop that, so it gets the error again. */
export async function runSdkCall(
  engine: Engine,
  target: string,
  headers: Headers,
  startCall: () => Promise<Response>,
): Promise<Response> {
  const errors = spentErrors.get(engine) ?? new Map<string, unknown>();
  spentErrors.set(engine, errors);
  if (errors.has(target) && is_sdk_retry(`${headers.get(SDK_RETRY_COUNT_HEADER)}`)) throw errors.get(target);
  try {
    const response = await startCall();
    errors.delete(target);
    return response;
  } catch (error) {
    errors.delete(target);
    if (forbids_client_retry(...encodeEnding(ending(error)))) errors.set(target, error);
    if (errors.size > MAX_SPENT_ERRORS) errors.delete(errors.keys().next().value as string);
    throw error;
  }
}
