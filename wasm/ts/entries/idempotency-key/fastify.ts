export { idempotencyKey } from "../../idempotency/http/fastify.js";
export { storedResponse } from "../../idempotency/http/fetch-body.js";
export { type IdempotencyKeyOptions, runOf } from "../../idempotency/http/middleware.js";
