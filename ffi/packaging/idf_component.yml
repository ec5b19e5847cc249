version: "@VERSION@"
description: Retries, budgets, circuit breakers and idempotency, with no heap
license: MIT OR Apache-2.0
dependencies:
  idf: ">=5.1"
files:
  exclude:
    - "bin/**/*"
    - "lib/libyanagi.*"
    - "lib/thumb*/**/*"
