import { MAX_BUFFERED_BODY_BYTES } from "../generated/core.constants.js";
import type { Init } from "./init.js";

export const isStream = (body: unknown): boolean =>
  typeof body === "object" && body !== null && ("getReader" in body || Symbol.asyncIterator in body);

/** Copies a body whose bytes could differ on a retry: a buffer is mutable, and a form's boundary is random. */
export function snapshotBody(init: Init): Promise<Blob> | false {
  const { body } = init;
  if (body == null || typeof body === "string" || body instanceof Blob) return false;
  const encoded = new Response(body);
  const type = encoded.headers.get("content-type");
  init.headers ??= new Headers();
  if (type && !init.headers.has("content-type")) init.headers.set("content-type", type);
  // Node cannot follow a redirect with a buffer body, because the first request detaches the buffer.
  return encoded.arrayBuffer().then((bytes) => new Blob([bytes]));
}

/** Returns the body of `request` without consuming it, or `undefined` if it exceeds the size limit. */
export async function bufferBody(request: Request): Promise<Blob | undefined> {
  const reader = (request.clone().body as ReadableStream<Uint8Array<ArrayBuffer>>).getReader();
  const chunks = [];
  for (let length = 0; length <= MAX_BUFFERED_BODY_BYTES; ) {
    const { value } = await reader.read();
    if (!value) return new Blob(chunks);
    chunks.push(value);
    length += value.length;
  }
  reader.cancel().catch(() => {});
  return undefined;
}
