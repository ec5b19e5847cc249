import { ending, Policy, type Reason } from "yanagi";
import { handler } from "yanagi/server";

const policy = new Policy({}, { endpoints: [{ address: { port: 1 } }] });
const options = { on: [RangeError], fallback: () => "none" };
export const port: Promise<number | string> = policy.run(({ endpoint }) => endpoint.port, options);
export const send: typeof fetch = new Policy().fetch;
export const reason: Reason | undefined = ending(new Error())?.reason;
export const serve = handler((request, env: { API: string }) => send(env.API, { signal: request.signal }));

const double = policy.protect(async (count: number) => count * 2, {
  idempotent: true,
  fallback: (_, __, count) => count,
});
export const doubled: Promise<number> = double(1);
export const items: AsyncIterable<number> = policy.stream(async () => [1], { idempotent: true });

// @ts-expect-error: a wrapper keeps the function's parameters.
double("1");
// @ts-expect-error: a call that is not idempotent must set `on` or `classify`.
policy.run(() => 1, {});
