/** A mutable copy of `fetch`'s options. `headers` is set only if the request has headers. */
export type Init = Omit<RequestInit, "headers"> & { headers?: Headers };

/** The options of a `Request` that apply to every URL in a redirect chain. `cf` is specific to Cloudflare. */
export const TRANSPORT_OPTIONS = ["mode", "credentials", "cache", "keepalive", "priority", "cf"];
const REFERRER_OPTIONS = ["referrer", "referrerPolicy"];
const OTHER_OPTIONS = [
  "method",
  "headers",
  "body",
  "duplex",
  "redirect",
  "integrity",
  "signal",
  "dispatcher",
];

/** Returns the properties in `names` that `source` defines, including inherited ones. */
export function pickProperties(source: object, names: string[]): object {
  const entries = names.map((name) => [name, Reflect.get(source, name)]);
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

/** Copies the options that `fetch(request, source)` would read, so that later mutation affects no attempt. */
export function copyInit(source: RequestInit | null | undefined, request: Request | undefined): Init {
  const init = { ...source } as Init;
  // `fetch` reads inherited properties too, which lets a `Request` be passed as the options.
  if (source && Object.getPrototypeOf(source) !== Object.prototype) {
    Object.assign(
      init,
      pickProperties(source, [...TRANSPORT_OPTIONS, ...REFERRER_OPTIONS, ...OTHER_OPTIONS]),
    );
  }
  if (request) {
    // Passing any option resets the request's referrer, so preserve it if the caller passed none.
    if (Object.values(init).every((value) => value === undefined))
      Object.assign(init, pickProperties(request, REFERRER_OPTIONS));
    init.method ??= request.method;
    init.headers ??= request.headers;
  }
  if (init.headers !== undefined) init.headers = new Headers(init.headers);
  return init;
}
