// Response bodies: reading one inside its attempt, or following one that the caller reads after the call.

import { permitFinalizer } from "../policy/permits.js";
import { overrideProperties } from "./redirect.js";

/** A body up to this size is received at once, so that a caller that ignores it does not keep the permit. */
const READ_AHEAD_BYTES = 65_536;

type Chunk = Uint8Array<ArrayBuffer>;
/** Adds a timeout to one read. */
export type LimitRead = <T>(read: Promise<T>) => Promise<T>;

/** Returns a copy of `response` with `body` and mutable headers, or `undefined` if its status is above 599. */
export function replaceBody(response: Response, body: BodyInit | null): Response | undefined {
  try {
    const { url, type, redirected } = response;
    return overrideProperties(new Response(body, response), { url, type, redirected });
  } catch {
    return undefined;
  }
}

/** Returns a copy of `response` whose body is in memory. It calls `onChunk` after each read. */
export async function readWholeBody(
  response: Response,
  limitRead: LimitRead,
  onChunk: () => void,
): Promise<Response> {
  if (!response.body || !replaceBody(response, null)) return response;
  const reader = (new Response(response.body).body as ReadableStream<Chunk>).getReader();
  const chunks = [];
  try {
    for (;;) {
      onChunk();
      const { value } = await limitRead(reader.read());
      if (!value) return replaceBody(response, new Blob(chunks)) as Response;
      chunks.push(value);
    }
  } catch (error) {
    reader.cancel(error).catch(() => {});
    throw error;
  }
}

/**
 * Returns a copy of `response` whose reads pass through `limitRead`. It calls `release`, if there is one, when the
 * body is received, cancelled, failed or collected.
 */
export function observeBody(
  response: Response,
  limitRead: LimitRead,
  release: (() => void) | undefined,
): Response {
  // A custom `fetch` may return another kind of body.
  if (!response.body?.pipeTo || !replaceBody(response, null)) {
    release?.();
    return response;
  }
  let source = response.body;
  if (release) {
    const strategy = new ByteLengthQueuingStrategy({ highWaterMark: READ_AHEAD_BYTES });
    const { readable, writable } = new TransformStream<Chunk, Chunk>({}, {}, strategy);
    source.pipeTo(writable).then(release, release);
    source = readable;
  }
  const reader = source.getReader();
  const cancel = (reason?: unknown): Promise<void> => {
    release?.();
    return reader.cancel(reason).catch(() => {});
  };
  // The connection references this stream only during a read, so it is collected if the caller drops it.
  const body = new ReadableStream(
    {
      type: (globalThis.ReadableByteStreamController && "bytes") as "bytes",
      async pull(controller) {
        let chunk: Chunk | undefined;
        try {
          do chunk = (await limitRead(reader.read())).value;
          while (chunk?.length === 0);
        } catch (error) {
          cancel(error);
          throw error;
        }
        // Copy the chunk, because a byte stream detaches its buffer.
        if (chunk) return controller.enqueue(new Uint8Array(chunk));
        release?.();
        controller.close();
        controller.byobRequest?.respond(0);
      },
      cancel,
    },
    { highWaterMark: 0 },
  );
  permitFinalizer?.register(body, cancel);
  return replaceBody(response, body) as Response;
}
