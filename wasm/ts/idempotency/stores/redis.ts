import { Buffer } from "node:buffer";
import { createSharedState } from "../../fleet/shared-state.js";
import { checkRedisEviction } from "../../generated/idempotency.js";
import { JOIN_FLEET } from "../../policy/sharing.js";
import { ConfigError } from "../../runtime/errors.js";
import { checkOptions, describeType } from "../../runtime/validation.js";
import type { DurableStore, Swap, Swapped } from "../store.js";
import { type Argument, type RedisClient, RedisConnection } from "./redis-connection.js";
import { ServerClock } from "./server-clock.js";

export type { RedisClient };

// An ACL may deny TIME or INFO. `pcall` then returns a table with no elements.
const STATUS_SCRIPT = `
local time, info = redis.pcall('TIME'), redis.pcall('INFO', 'memory')
return {time[1] and time[1] * 1000 + math.floor(time[2] / 1000) or 0, type(info) == 'string' and info or ''}`;

// A record is never empty, so the empty string encodes a missing value. GETEX counts as a write: a demoted primary
// rejects it rather than return a stale value, and after it a full server still accepts the SET of a result.
const SWAP_SCRIPT = `
local found = redis.call(ARGV[1] == '' and 'GET' or 'GETEX', KEYS[1]) or ''
if found ~= ARGV[1] then return redis.call('GETEX', KEYS[1]) or '' end
if ARGV[2] == '' then redis.call('DEL', KEYS[1])
elseif ARGV[3] == '' then redis.call('SET', KEYS[1], ARGV[2])
else redis.call('SET', KEYS[1], ARGV[2], 'PXAT', ARGV[3]) end
return 1`;

// The prefix is passed as KEYS[1], so that the client prepends its `keyPrefix`, as it does for records.
const SCAN_SCRIPT = `
local pattern = KEYS[1]:gsub('[%*%?%[%]\\\\]', '\\\\%0') .. string.rep('[0-9a-f]', 64)
local page = redis.call('SCAN', ARGV[1], 'MATCH', pattern, 'COUNT', 1000, 'TYPE', 'string')
local reply = {page[1]}
for _, key in ipairs(page[2]) do
  if redis.call('PTTL', key) == -1 then reply[#reply + 1] = {key:sub(-64), redis.call('GET', key)} end
end
return reply`;

/** The options of a `RedisStore`. */
export interface RedisStoreOptions {
  /** Prepended to every key. `"yanagi:"` by default. */
  prefix?: string;
}

const toArgument = (bytes: Uint8Array | undefined): Argument => (bytes ? Buffer.from(bytes) : "");

/** Stores records in Redis 6.2 or later, or Valkey. The server deletes expired records. */
export class RedisStore implements DurableStore {
  readonly [JOIN_FLEET]: unknown = createSharedState;
  readonly #connection: RedisConnection;
  readonly #prefix: string;
  readonly #isSharded: boolean;
  readonly #clock = new ServerClock();
  /** Set if the server's last status showed that it may evict records. */
  #evictionMessage: string | undefined;

  /**
   * Creates a store.
   * @param client A client of node-redis 5 or later, or of ioredis.
   * @param options The prefix of every key.
   * @throws TypeError if `client` is not such a client, or an option is unknown.
   */
  constructor(client: RedisClient, options: RedisStoreOptions = {}) {
    checkOptions(options, ["prefix"]);
    this.#connection = new RedisConnection(client, () => this.#clock.discardReading());
    this.#prefix = options.prefix ?? "yanagi:";
    this.#isSharded = this.#connection.isCluster && !/^[^{]*\{[^}]+\}/.test(this.#prefix);
  }

  now(): number | Promise<number> {
    return this.#clock.now(this.#readStatus);
  }

  /**
   * Atomically replaces a value if it is the expected one, in one round trip.
   * @param swap The key, the expected value, and the new value with its expiry.
   * @returns Whether the value was replaced and, if not, the current value as `found`.
   * @throws ConfigError if the swap is a claim, and the server may evict keys.
   * @throws TypeError if the client decodes replies as text.
   */
  async swap({ key, expected, value, expiresAt }: Swap): Promise<Swapped> {
    // Only a claim is rejected: existing records must still be completed, and a policy's record may be evicted.
    if (value && !expected && expiresAt === undefined && this.#evictionMessage) {
      await this.#readStatus();
      if (this.#evictionMessage) throw new ConfigError(this.#evictionMessage);
    }
    const values = [toArgument(expected), toArgument(value), `${expiresAt ?? ""}`];
    const reply = await this.#connection.evalScript(SWAP_SCRIPT, this.#prefix + key, values);
    if (Buffer.isBuffer(reply)) return { swapped: false, found: reply.length ? reply : undefined };
    // Do not treat a record decoded as text as success. With `stringNumbers`, ioredis returns "1".
    if (reply === 1 || reply === "1") return { swapped: true };
    throw new TypeError(`the Redis reply must be a Buffer, got ${describeType(reply)}`);
  }

  /**
   * Yields every value that has no expiry.
   * @throws TypeError on a cluster, unless `prefix` has a hash tag such as `"{yanagi}:"`.
   */
  async *unfinished(): AsyncIterable<{ key: string; value: Uint8Array }> {
    if (this.#isSharded) {
      throw new TypeError(
        `prefix must have a hash tag, such as "{yanagi}:", to list records on a cluster, got "${this.#prefix}"`,
      );
    }
    // SCAN may return a key more than once.
    const seen = new Set<string>();
    let cursor = "0";
    do {
      const page = await this.#connection.evalScript(SCAN_SCRIPT, this.#prefix, [cursor]);
      const [next, ...records] = page as [Buffer, ...[Buffer, Buffer][]];
      for (const [name, value] of records) {
        const key = name.toString();
        if (!seen.has(key)) yield { key, value };
        seen.add(key);
      }
      cursor = next.toString();
    } while (cursor !== "0");
  }

  /** Checks the eviction policy, and returns the server's time. */
  readonly #readStatus = async (): Promise<number | undefined> => {
    const [time, info] = (await this.#connection.evalScript(STATUS_SCRIPT, this.#prefix, [])) as unknown[];
    this.#evictionMessage = checkRedisEviction(`${info}`);
    return Number(time) || undefined;
  };
}
