import { Policy } from "../../facade/policy.js";
import { createSharedState } from "../../fleet/shared-state.js";
import { JOIN_FLEET } from "../../policy/sharing.js";
import { describeType } from "../../runtime/validation.js";
import { concatBytes, EMPTY_BYTES } from "../bytes.js";
import type { DurableStore, Swap, Swapped } from "../store.js";

/** One Durable Object per first hex digit of the key. Changing this makes existing records unreachable. */
const SHARDS = "0123456789abcdef";

interface Namespace {
  idFromName(name: string): unknown;
  get(id: never): { fetch(url: string, init: { method: string; body: Uint8Array | null }): Promise<unknown> };
}

/** Cloudflare sets `retryable` on transient errors, such as a reset by a deployment. A swap is safe to repeat. */
function isRetryable(error: unknown): boolean {
  const { retryable, overloaded } = Object(error) as { retryable?: boolean; overloaded?: boolean };
  return !!retryable && !overloaded;
}

/** Stores records in Cloudflare Durable Objects, whose alarms delete expired records. */
export class DurableObjectStore implements DurableStore {
  readonly [JOIN_FLEET]: unknown = createSharedState;
  readonly #namespace: Namespace;
  /** No breaker, because shards fail independently. No timeout, because `storeTimeout` applies. */
  readonly #policy = new Policy({ name: "durable-objects", breaker: false, timeout: false });

  /**
   * Creates a store that spreads its records over 16 objects.
   * @param namespace The binding of the class `IdempotencyRecords`.
   * @throws TypeError if `namespace` is not such a binding.
   */
  constructor(namespace: Namespace) {
    if (typeof namespace?.idFromName !== "function") {
      throw new TypeError(
        `namespace must be the binding of the class IdempotencyRecords, got ${describeType(namespace)}`,
      );
    }
    this.#namespace = namespace;
  }

  /**
   * Atomically replaces a value if it is the expected one. Cloudflare's retryable errors are retried.
   * @param swap The key, the expected value, and the new value with its expiry.
   * @returns Whether the value was replaced and, if not, the current value as `found`.
   */
  async swap({ key, expected = EMPTY_BYTES, value = EMPTY_BYTES, expiresAt }: Swap): Promise<Swapped> {
    const path = `swap?key=${key}&split=${expected.length}&expires=${expiresAt ?? ""}`;
    const response = await this.#sendRequest(key.charAt(0), path, concatBytes([expected, value]));
    if (response.status === 204) return { swapped: true };
    const found = new Uint8Array(await response.arrayBuffer());
    return { swapped: false, found: found.length ? found : undefined };
  }

  async *unfinished(): AsyncIterable<{ key: string; value: Uint8Array }> {
    for (const shard of SHARDS) {
      for (let after: string | undefined = ""; after !== undefined; ) {
        const response = await this.#sendRequest(shard, `unfinished?key=${after}`, null);
        const page = (await response.json()) as { records: [string, number[]][]; after?: string };
        for (const [key, value] of page.records) yield { key, value: Uint8Array.from(value) };
        after = page.after;
      }
    }
  }

  async #sendRequest(shard: string, path: string, body: Uint8Array | null): Promise<Response> {
    // Stubs are not cached: a stub is bound to one Worker request, and is unusable after an error.
    const fetchFromStub = () =>
      this.#namespace
        .get(this.#namespace.idFromName(`yanagi-${shard}`) as never)
        .fetch(`https://records.invalid/v1/${path}`, { method: "POST", body });
    const response = (await this.#policy.run(fetchFromStub, {
      on: isRetryable,
      idempotent: true,
    })) as Response;
    if (!response.ok)
      throw new Error(
        `Durable Object yanagi-${shard} returned status ${response.status}: ${await response.text()}`,
      );
    return response;
  }
}
