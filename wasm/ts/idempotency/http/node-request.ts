import type { IncomingMessage } from "node:http";
import type { TLSSocket } from "node:tls";
import { concatBytes, EMPTY_BYTES, isBytes } from "../bytes.js";
import type { RequestView } from "./middleware.js";
import { toHeaderList } from "./node-response.js";

/** The client disconnected before the whole request body arrived. */
export class ClientDisconnected extends Error {}

/** Unlike a fingerprint, the names survive a certificate's renewal. */
function getClientName({ socket }: IncomingMessage): string | undefined {
  const { subject, subjectaltname } =
    (socket as Partial<TLSSocket> | undefined)?.getPeerCertificate?.() ?? {};
  return subject || subjectaltname ? JSON.stringify([subject, subjectaltname]) : undefined;
}

export const createView = (request: IncomingMessage): RequestView => ({
  method: request.method ?? "",
  target: (request as { originalUrl?: string }).originalUrl ?? request.url ?? "",
  headers: toHeaderList(request.headers),
  clientName: getClientName(request),
  peekBody: (maxLength) => peekBody(request, maxLength),
});

/** Returns the body, or a prefix of at least `maxLength` bytes. It stays in the stream for the body parser. */
async function peekBody(request: IncomingMessage, maxLength: number): Promise<Uint8Array> {
  // Hosts that have already read the body store its bytes in one of these properties.
  const { rawBody, body } = request as { rawBody?: unknown; body?: unknown };
  const hostBody = [rawBody, body].find(isBytes);
  if (hostBody) return hostBody;
  if (request.readableDidRead || request.readableEncoding) {
    throw new TypeError(
      "the Idempotency-Key middleware must come before any code that reads the request body",
    );
  }
  const buffered: Uint8Array = request.readableLength ? request.read() : EMPTY_BYTES;
  if (buffered.length) request.unshift(buffered);
  if (buffered.length >= maxLength || request.complete) return buffered;
  if (request.destroyed) throw new ClientDisconnected();

  // Reading to the end would emit the stream's only `end` event, so intercept `push` instead.
  return new Promise((resolve, reject) => {
    const { push } = request;
    const chunks = [buffered];
    let length = buffered.length;
    const handleClose = (): void => reject(new ClientDisconnected());
    request.once("close", handleClose);
    request.push = (chunk: Uint8Array | null) => {
      push.call(request, chunk);
      if (chunk) chunks.push(chunk);
      length += chunk?.length ?? 0;
      if (!chunk || length >= maxLength) {
        request.push = push;
        request.off("close", handleClose);
        resolve(concatBytes(chunks));
      }
      return true;
    };
  });
}
