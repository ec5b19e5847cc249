// POST /write stores the record cases in Durable Objects, and POST /check reads them. The body is cases.json.

import { DurableObjectStore } from "yanagi/durable-objects";
import { assertRecordsMatch, parseJson, STATE_CASE_COUNT, writeRecords } from "./records.js";

export { IdempotencyRecords } from "yanagi/durable-objects";

export default {
  async fetch(request, env) {
    const cases = parseJson(await request.text()).records.slice(0, STATE_CASE_COUNT);
    const action = request.url.endsWith("/write") ? writeRecords : assertRecordsMatch;
    return action(new DurableObjectStore(env.RECORDS), cases).then(
      () => new Response("ok"),
      (error) => new Response(error.stack),
    );
  },
};
