import { RESPONSE_HEADERS } from "../generated/core.constants.js";
import { classify_response } from "../generated/core.js";
import { getRegisters } from "../native/core.js";
import { encodeLines } from "../native/lines.js";
import { decodeReport, type Report } from "./report.js";

/** `Headers`, axios's headers, or an object with lower-case names. */
export type AnyHeaders = { get(name: string): unknown } | Record<string, unknown>;

const getHeader = (headers: AnyHeaders, name: string): unknown =>
  typeof headers.get === "function" ? headers.get(name) : (headers as Record<string, unknown>)[name];

/** Returns the report for a response, under the settings of the native policy `id`. */
export function classifyResponse(
  id: number,
  requestFlags: number,
  status: number,
  headers: AnyHeaders,
): Report {
  const headerValues = encodeLines(RESPONSE_HEADERS.map((name) => getHeader(headers, name)));
  const flags = classify_response(id, requestFlags, status, headerValues, Date.now());
  return decodeReport(flags, getRegisters()[0] >>> 0);
}
