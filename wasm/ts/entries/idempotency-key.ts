export { withIdempotencyKey } from "../idempotency/http/fetch.js";
export { storedResponse } from "../idempotency/http/fetch-body.js";
export { type IdempotencyKeyOptions, runOf } from "../idempotency/http/middleware.js";
