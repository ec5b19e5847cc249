// The scenarios of tests/conformance/server/responses.json, through `policy.fetch`.

import { testResponseScenarios } from "./response-scenarios.js";

testResponseScenarios("fetch", async (policy, url, request) => {
  const response = await policy.fetch(url, request);
  return { response, shouldRetry: response.headers.get("x-should-retry") ?? undefined };
});
