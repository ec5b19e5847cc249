// Reads the body of a `Request` or a `Response` without consuming it.

import { systemClock } from "../../runtime/clock.js";
import { concatBytes } from "../bytes.js";
import { type HeaderList, ResponseRecorder } from "./recorder.js";

/** Removes `Content-Length` if there is a `Content-Encoding`, because the host may have decoded the body. */
export const omitEncodedLength = (headers: HeaderList): HeaderList =>
  headers.some(([name]) => name === "content-encoding")
    ? headers.filter(([name]) => name !== "content-length")
    : headers;

/** Passes chunks of a clone to `onChunk` until it returns false. Returns whether the body ended. */
async function readClone(message: Request | Response, onChunk: (chunk: Uint8Array) => boolean) {
  const reader = message.body && message.clone().body?.getReader();
  if (!reader) return true;
  for (;;) {
    const { done, value } = await reader.read();
    if (done) return true;
    if (!onChunk(value)) break;
  }
  // Not awaited: cancelling one branch of a teed stream resolves only when the other is finished.
  reader.cancel().catch(() => {});
  return false;
}

/** Returns the body, or a prefix of at least `maxLength` bytes. */
export async function peekRequestBody(request: Request, maxLength: number): Promise<Uint8Array> {
  const chunks: Uint8Array[] = [];
  let length = 0;
  await readClone(request, (chunk) => {
    chunks.push(chunk);
    length += chunk.length;
    return length < maxLength;
  });
  return concatBytes(chunks);
}

export async function recordResponse(response: Response, recorder: ResponseRecorder): Promise<void> {
  recorder.handleHead(response.status, omitEncodedLength([...response.headers]));
  const needsChunk = (): boolean => recorder.isWorthFinishing && !recorder.isComplete;
  const handleChunk = (chunk: Uint8Array): boolean => {
    recorder.handleChunk(chunk);
    return needsChunk();
  };
  if (needsChunk() && (await readClone(response, handleChunk))) recorder.handleEnd();
}

/**
 * Encodes a response, so that a request whose outcome is unknown can be resolved with it.
 * @param response The response that later requests replay.
 * @returns The result to pass to `Idempotency.resolve`.
 */
export async function storedResponse(response: Response): Promise<Uint8Array> {
  const recorder = new ResponseRecorder(systemClock, () => {});
  try {
    await recordResponse(response, recorder);
    return recorder.encodeResponse();
  } finally {
    recorder.free();
  }
}
