export { storedResponse } from "../../idempotency/http/fetch-body.js";
export { type IdempotencyKeyOptions, runOf } from "../../idempotency/http/middleware.js";
export { idempotencyKey, type KeyMiddleware } from "../../idempotency/http/node.js";
