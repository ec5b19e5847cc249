// A connection that is reset during its TLS handshake gives the same error as one reset after the request was
// sent. Only the diagnostics channel of undici, Node's `fetch`, tells them apart.

let connectErrors: WeakSet<object> | undefined;

/** Starts recording the errors that undici raises before it has a connection. */
export function observeConnectErrors(): void {
  if (connectErrors) return;
  connectErrors = new WeakSet();
  globalThis.process
    ?.getBuiltinModule?.("node:diagnostics_channel")
    ?.subscribe("undici:client:connectError", (message) => {
      connectErrors?.add(Object((message as { error: unknown }).error));
    });
}

export const isConnectError = (error: object): boolean => !!connectErrors?.has(error);
