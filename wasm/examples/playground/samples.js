export const samples = {
  Defaults: {},
  // A written breaker rule makes an open breaker reject calls, which would otherwise wait for it.
  "Fail fast": {
    retry: { max_attempts: 4, base: "200ms" },
    timeout: { total: "5s", attempt: "1s" },
    budget: { ratio: 0.1, burst: 300 },
    breaker: { failure_ratio: 0.9 },
  },
  "Retries alone": {
    retry: { max_attempts: 4, base: "200ms" },
    timeout: { total: "5s", attempt: "1s" },
    budget: false,
    breaker: false,
  },
  "One attempt": {
    retry: { max_attempts: 1 },
    timeout: { attempt: "1s" },
    budget: false,
    breaker: false,
  },
};
