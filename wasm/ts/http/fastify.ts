// The parts of Fastify that its two plugins use. Its types are not imported, so that it is not a dependency.

import type { IncomingMessage, ServerResponse } from "node:http";

export interface FastifyRequest {
  raw: IncomingMessage;
  signal?: AbortSignal;
  routeOptions?: { handlerTimeout?: number };
}

export interface FastifyReply {
  raw: ServerResponse;
  code(status: number): FastifyReply;
  headers(values: Record<string, string>): FastifyReply;
  getHeaders(): Record<string, number | string | string[] | undefined>;
  send(body: string): FastifyReply;
}

export type Done = (error?: unknown) => void;

interface Hooks {
  onRequest(request: FastifyRequest, reply: FastifyReply, done: Done): void;
  preParsing(request: FastifyRequest, reply: FastifyReply, payload: unknown, done: Done): void;
  onError(request: FastifyRequest, reply: FastifyReply, error: unknown, done: Done): void;
}

/** A value for `app.register`. */
export type Plugin = (app: { addHook(name: never, hook: never): unknown }) => Promise<void>;

/** Returns a plugin that adds `hooks` to the context in which it is registered. */
export function createPlugin(name: string, hooks: Partial<Hooks>): Plugin {
  const plugin: Plugin = async (app) => {
    for (const [hookName, hook] of Object.entries(hooks)) app.addHook(hookName as never, hook as never);
  };
  return Object.assign(plugin, {
    [Symbol.for("skip-override")]: true,
    [Symbol.for("fastify.display-name")]: name,
  });
}
