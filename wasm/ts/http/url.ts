import { is_base_url } from "../generated/core.js";

const validatedEndpointLists = new WeakSet<object>();

/** Throws unless every address is a base URL. In a browser, an address may be relative to the page. */
export function validateBaseUrls(addresses: readonly unknown[]): void {
  if (validatedEndpointLists.has(addresses)) return;
  const { location } = globalThis;
  const index = addresses.findIndex(
    (address) => !is_base_url(`${location ? new URL(`${address}`, location.href) : address}`),
  );
  // The message omits the address, which may contain credentials.
  if (index >= 0)
    throw new TypeError(
      `endpoints[${index}] must be an http or https base URL with no credentials, query or fragment`,
    );
  validatedEndpointLists.add(addresses);
}

/** Appends `path` to `base`. Unlike URL resolution, this keeps the base's path, and its host for `//host`. */
export const joinUrl = (base: unknown, path: unknown): string =>
  `${String(base).replace(/\/$/, "")}/${String(path).replace(/^\//, "")}`;

/** Throws if `path` leads out of the base URL that it is joined to. */
export function validatePath(path: string): void {
  if (!/[.%]/.test(path)) return;
  // A path can leave one base and name it again, but not two.
  for (const base of ["http://host/a/", "http://host/b/"]) {
    const { href, pathname } = new URL(joinUrl(base, path));
    // Some servers decode a separator, or drop a `;parameter`, before they resolve dot segments.
    if (!href.startsWith(base) || /(\/|%2f|%5c)(\.|%2e){2}(\/|%2f|%5c|;|$)/i.test(pathname))
      throw new TypeError('the path must stay under the endpoint, but it has a ".." segment that leaves it');
  }
}

/** Returns the text before the path of `url`. If it equals a normalized origin, it is the origin of `url`. */
export function getOriginPrefix(url: string): string {
  const pathIndex = url.indexOf("/", "https://".length);
  return pathIndex < 0 ? url : url.slice(0, pathIndex);
}
