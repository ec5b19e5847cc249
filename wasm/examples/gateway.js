// A Worker that forwards each request to `env.API`, under one policy.

import { Policy } from "yanagi";
import { handler } from "yanagi/server";

let api;

export default {
  fetch: handler((request, env) => {
    api ??= new Policy({ name: "api", http: { propagate_to: [env.API] } });
    const { pathname, search } = new URL(request.url);
    return api.fetch(new Request(env.API + pathname + search, request), { signal: request.signal });
  }),
};
