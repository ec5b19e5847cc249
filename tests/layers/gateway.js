// The middle layer, a Worker. GET /log returns the times of its attempts and endings.

import { Policy } from "yanagi";
import { handler } from "yanagi/server";

const log = [];
let api;

export default {
  fetch: handler((request, env) => {
    const { pathname } = new URL(request.url);
    if (pathname === "/log") return Response.json(log);
    if (!api) {
      api = new Policy(env.POLICY);
      api.listen((event) => log.push([event.type, Date.now() / 1000]));
    }
    return api.fetch(env.API + pathname, { signal: request.signal });
  }),
};
