export { type RedisClient, RedisStore, type RedisStoreOptions } from "../idempotency/stores/redis.js";
