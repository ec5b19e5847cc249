// Hides the differences between node-redis and ioredis.

import { Buffer } from "node:buffer";
import { describeType } from "../../runtime/validation.js";

/** The RESP type byte of a bulk string, which node-redis uses as the key of a type mapping. */
const BULK_STRING = 36;

export type Argument = string | Buffer;
type EvalScript = (script: string, key: string, values: Argument[]) => Promise<unknown>;

interface IoRedis {
  callBuffer(command: string, values: (Argument | number)[]): Promise<unknown>;
}

/** ioredis implements `evalBuffer`, but its type declarations omit it. */
interface IoRedisMethods {
  readonly status: string;
  evalBuffer(script: string, keys: number, ...values: Argument[]): Promise<unknown>;
  disconnect(reconnect: boolean): void;
}

interface NodeRedis {
  withTypeMapping(mapping: { [BULK_STRING]: BufferConstructor }): {
    eval(script: string, options: { keys: string[]; arguments: Argument[] }): Promise<unknown>;
  };
}

interface NodeRedisLifecycle {
  readonly isOpen: boolean;
  destroy(): unknown;
  connect(): Promise<unknown>;
}

/** A client of node-redis 5 or later, or of ioredis. */
export type RedisClient = IoRedis | NodeRedis;

const isReadOnlyError = (error: unknown): boolean =>
  /READONLY|MASTERDOWN|read only replica/.test(`${(error as Error)?.message}`);

async function reconnectNodeRedis(client: NodeRedisLifecycle): Promise<void> {
  if (!client.isOpen) return;
  client.destroy();
  await client.connect();
}

async function reconnectIoRedis(client: IoRedisMethods & EventSource): Promise<void> {
  if (client.status !== "ready") return;
  // Until `close`, a command would still be written to the old socket.
  await new Promise((resolve) => client.once("close", resolve).disconnect(true));
}

interface EventSource {
  once(event: string, listener: (value: unknown) => void): this;
}

export class RedisConnection {
  readonly isCluster: boolean;
  #reconnectionCount = 0;
  readonly #onReconnect: () => void;
  readonly #evalScript: EvalScript;
  /** Undefined for a client that finds the primary by itself. */
  readonly #reconnect: (() => Promise<void>) | undefined;
  #reconnection: Promise<void> | undefined;

  constructor(client: RedisClient, onReconnect: () => void) {
    this.#onReconnect = onReconnect;
    // With auto-pipelining, ioredis 5 drops the command's name from `callBuffer`.
    if ("evalBuffer" in Object(client)) {
      const ioredis = client as unknown as IoRedisMethods & EventSource;
      this.#evalScript = (script, key, values) => ioredis.evalBuffer(script, 1, key, ...values);
      this.#reconnect = () => reconnectIoRedis(ioredis);
    } else if ("withTypeMapping" in Object(client)) {
      const binary = (client as NodeRedis).withTypeMapping({ [BULK_STRING]: Buffer });
      this.#evalScript = (script, key, values) => binary.eval(script, { keys: [key], arguments: values });
      this.#reconnect = () => reconnectNodeRedis(client as unknown as NodeRedisLifecycle);
    } else {
      throw new TypeError(
        `client must be a node-redis (5 or later) or ioredis client, got ${describeType(client)}`,
      );
    }
    this.isCluster = "masters" in client || ("isCluster" in client && client.isCluster === true);
    if (this.isCluster || "getMasterNode" in client) this.#reconnect = undefined;
  }

  /**
   * Runs a script that is safe to repeat. A demoted primary keeps its connections open and rejects writes, so
   * the client then reconnects, which resolves the host name again, and the script is sent once more.
   */
  async evalScript(script: string, key: string, values: Argument[]): Promise<unknown> {
    if (this.#reconnection) await this.#reconnection;
    const reconnectionCount = this.#reconnectionCount;
    try {
      return await this.#evalScript(script, key, values);
    } catch (error) {
      // A reconnection also fails the other commands that were in progress.
      if (reconnectionCount === this.#reconnectionCount) {
        if (!this.#reconnect || !isReadOnlyError(error)) throw error;
        this.#reconnectionCount++;
        this.#onReconnect();
        this.#reconnection = this.#reconnect().finally(() => {
          this.#reconnection = undefined;
        });
      }
      await this.#reconnection;
      return this.#evalScript(script, key, values);
    }
  }
}
