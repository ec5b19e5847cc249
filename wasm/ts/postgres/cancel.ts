// PostgreSQL keeps running a statement after its client disconnects, and node-postgres has no public way to
// cancel one. This module is the only user of the driver's internals for that.

import type { EventEmitter } from "node:events";
import type { Socket } from "node:net";
import type { Pool, PoolClient } from "pg";
import { getMaxConnectTimeoutMs } from "../generated/idempotency.js";

interface ProtocolConnection extends EventEmitter {
  stream: Socket;
  connect(portOrPath: number | string, host?: string): void;
  cancel(processId: number, secretKey: number): void;
}

interface ClientInternals {
  connection: ProtocolConnection;
  host: string;
  port: number;
  processID: number;
  secretKey: number;
  readyForQuery: boolean;
}

export const isStatementRunning = (client: PoolClient): boolean =>
  !(client as unknown as ClientInternals).readyForQuery;

/** Stops `client` from sending, cancels its statement, waits for that to end, and closes its socket. */
export function abortConnection(client: PoolClient, pool: Pool): Promise<void> {
  const { connection, host, port, processID, secretKey } = client as unknown as ClientInternals;
  const { stream } = connection;
  // The socket stays open meanwhile, since PgBouncer ignores the request of a client that has disconnected.
  stream.write = () => true;
  let request: ProtocolConnection | undefined;
  let timer: ReturnType<typeof setTimeout> | undefined;
  const closeSockets = () => {
    clearTimeout(timer);
    request?.stream.destroy();
    stream.destroy();
  };
  return new Promise<unknown>((resolve) => {
    timer = setTimeout(resolve, getMaxConnectTimeoutMs());
    const statementEnd = new Promise((resolveEnd) => {
      for (const name of ["errorMessage", "readyForQuery", "end"]) connection.once(name, resolveEnd);
    });
    const Connection = connection.constructor as new (options: object) => ProtocolConnection;
    const createStream = pool.options.stream;
    request = new Connection({ stream: typeof createStream === "function" ? createStream : undefined });
    request.on("error", resolve).on("connect", () => request?.cancel(processID, secretKey));
    // The server closes the request's socket once it has delivered the request.
    request.on("end", () => statementEnd.then(resolve));
    if (host.startsWith("/")) request.connect(`${host}/.s.PGSQL.${port}`);
    // After a failover, `host` may resolve to another server.
    else request.connect(port, stream.remoteAddress ?? host);
  }).then(closeSockets, closeSockets);
}
