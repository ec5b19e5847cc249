import {
  BODY_HEADERS,
  REDIRECT_BECOMES_GET,
  REDIRECT_FOLLOWABLE,
  REDIRECT_PROCESSED,
  SAME_ORIGIN_HEADERS,
} from "../generated/core.constants.js";
import { classify_redirect } from "../generated/core.js";
import { TextDecoder } from "../native/text.js";
import { isStream } from "./body.js";
import { type Init, pickProperties, TRANSPORT_OPTIONS } from "./init.js";

export type Send = (input: Request | string | URL, init: RequestInit) => Promise<Response>;

const REFERRER_POLICY =
  /^(no-referrer(-when-downgrade)?|same-origin|(strict-)?origin(-when-cross-origin)?|unsafe-url)$/;

/** A browser hides redirects from its scripts. */
export const canObserveRedirects = (): boolean => !globalThis.location;

export const discardResponse = (response: Response): Promise<void> | undefined => response.body?.cancel();

/**
 * Follows redirects as `fetch` would. This keeps the propagation headers from other origins, and calls
 * `onProcessed` when a redirect shows that the request was processed, even if the next hop then fails.
 * If that hop is a GET, it is sent through the function that `onProcessed` returns, if any.
 */
export async function followRedirects(
  send: Send,
  address: string,
  request: Request | undefined,
  firstInit: Init,
  replayable: boolean,
  onProcessed: () => Send | undefined,
): Promise<Response> {
  let url = address;
  let sendHop = send;
  let init: Init = { ...firstInit, redirect: "manual" };
  for (let redirectCount = 0; ; redirectCount++) {
    const response = await sendHop(redirectCount || !request ? url : request, init);
    const isBuffered = replayable || init.body === null;
    const flags = classify_redirect(
      response.status,
      init.method ?? "GET",
      isStream(init.body),
      isBuffered,
      redirectCount,
    );
    const location = flags ? response.headers.get("location") : null;
    if (location === null)
      return redirectCount ? overrideProperties(response, { redirected: true }) : response;
    discardResponse(response)?.catch(() => {});
    const sendGet = flags & REDIRECT_PROCESSED ? onProcessed() : undefined;
    const next = resolveLocation(location, url);
    const becomesGet = flags & REDIRECT_BECOMES_GET;
    if (!next || !(flags & REDIRECT_FOLLOWABLE)) {
      throw new TypeError("fetch failed", { cause: new Error("redirect could not be followed") });
    }
    const headers = new Headers(init.headers);
    if (next.origin !== new URL(url).origin) for (const name of SAME_ORIGIN_HEADERS) headers.delete(name);
    if (becomesGet) for (const name of BODY_HEADERS) headers.delete(name);
    url = next.href;
    init = {
      ...(request && pickProperties(request, TRANSPORT_OPTIONS)),
      ...init,
      headers,
      ...getReferrerPolicy(response),
    };
    if (becomesGet) {
      Object.assign(init, { method: "GET", body: null });
      sendHop = sendGet ?? sendHop;
    }
  }
}

/** A redirect may set the referrer policy for the next hop. The last recognized policy applies. */
function getReferrerPolicy({ headers }: Response): Init {
  const names = headers.get("referrer-policy")?.split(/\s*,\s*/) ?? [];
  const policy = names.filter((name) => REFERRER_POLICY.test(name)).pop();
  return policy ? { referrerPolicy: policy as ReferrerPolicy } : {};
}

/** Resolves `location` against `base`. Returns `undefined` if `fetch` would not follow it. */
function resolveLocation(location: string, base: string): URL | undefined {
  try {
    const next = new URL(decodeUtf8(location), base);
    return /^https?:/.test(next.href) && !next.username && !next.password ? next : undefined;
  } catch {
    return undefined;
  }
}

/** Most hosts decode header values as Latin-1. Workers already decode them as UTF-8. */
function decodeUtf8(value: string): string {
  const bytes = Array.from(value, (character) => character.charCodeAt(0));
  const decoded = new TextDecoder().decode(new Uint8Array(bytes));
  return bytes.some((byte) => byte > 0xff) || decoded.includes("\ufffd") ? value : decoded;
}

/** Sets read-only `properties` on `response` and on its clones. */
export function overrideProperties(response: Response, properties: Partial<Response>): Response {
  const cloneOriginal = response.clone;
  const clone = (): Response => overrideProperties(cloneOriginal.call(response), properties);
  for (const [name, value] of Object.entries({ ...properties, clone }))
    Object.defineProperty(response, name, { value, configurable: true, writable: name === "clone" });
  return response;
}
