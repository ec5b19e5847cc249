import {
  get_fingerprint,
  get_settings_json,
  get_worst_state,
  restore_policy,
  write_policy_snapshot,
} from "../generated/core.js";
import { FETCH_OPTIONS, type FetchOptions, fetchWithPolicy } from "../http/fetch.js";
import type { Send } from "../http/redirect.js";
import { getOriginPrefix } from "../http/url.js";
import { readReturnBytes, readReturnText, reserveStack } from "../native/core.js";
import { STATES, type State } from "../native/enums.js";
import { Call, type StartOptions } from "../policy/call.js";
import type { PolicyDocument } from "../policy/document.js";
import { Engine, type EngineOptions } from "../policy/engine.js";
import { addListener, type Listener } from "../policy/events.js";
import { type Operation, RUN_OPTIONS, type RunOptions } from "../policy/options.js";
import { Origins } from "../policy/origins.js";
import { type PollOptions, pollUntil } from "../policy/polling.js";
import { type ProtectOptions, protectFunction } from "../policy/protect.js";
import { runCall } from "../policy/run.js";
import { restoreSnapshot } from "../policy/snapshot.js";
import { readStats, type Stats } from "../policy/stats.js";
import { type AnyIterable, streamItems } from "../policy/stream.js";
import { validateMs } from "../runtime/duration.js";
import { checkFunction, checkOptions } from "../runtime/validation.js";

/** The options of a `Policy` that are not part of its document. */
export interface PolicyOptions<Address = string> extends EngineOptions<Address> {
  /** The function that `policy.fetch` calls instead of the global `fetch`. */
  fetch?: Send | undefined;
}

const POLICY_OPTIONS = ["seed", "clock", "endpoints", "fetch", "store", "storeTimeout"];

/** The rules for calling one dependency, and its health. Create one for each dependency, and share it. */
export class Policy<Address = string> {
  /** @internal */
  readonly engine: Engine;
  readonly #options: PolicyOptions<Address>;
  /** @internal */
  readonly origins: Origins<Policy>;
  /** Prevents infinite recursion if `policy.fetch` is assigned to the global `fetch`. */
  readonly #originalFetch = globalThis.fetch;

  /**
   * Creates a policy.
   * @param document The settings. Every key is optional.
   * @param options Endpoints, a shared store, and the clock and seed for tests.
   * @throws ConfigError if a key is unknown, a value is out of range, or two values conflict.
   * @throws TypeError if an option is unknown or invalid.
   */
  constructor(document?: PolicyDocument, options?: PolicyOptions<Address>);
  /** @internal */
  constructor(document: PolicyDocument, options: PolicyOptions<Address>, parent: Engine);
  constructor(document: PolicyDocument = {}, options: PolicyOptions<Address> = {}, parent?: Engine) {
    checkOptions(options, POLICY_OPTIONS);
    this.#options = options;
    this.engine = new Engine(document, options, parent);
    this.origins = new Origins(this.engine, () => this.derive(this.name));
  }

  /** The name of the dependency, which appears in errors and events. */
  get name(): string {
    return this.engine.name;
  }

  /** A digest of the effective settings, equal in every language. */
  get fingerprint(): string {
    return readReturnText(get_fingerprint(this.engine.id));
  }

  /** The breaker's current state. With several origins, the most severe. */
  get state(): State {
    const worst = this.origins.engines.reduce(
      (worst, engine) => get_worst_state(engine.id, engine.readClock(), worst),
      0,
    );
    return STATES[worst] as State;
  }

  /** Returns every effective setting, as a document that loads to the same fingerprint. */
  settings(): Record<string, unknown> {
    return JSON.parse(readReturnText(get_settings_json(this.engine.id)));
  }

  /** Returns the policy's counters and gauges, combined over its origins. */
  stats(): Stats<Address> {
    return readStats(this.engine, this.origins.engines);
  }

  /**
   * Calls `operation` until it succeeds or the policy stops retrying.
   * @param operation One attempt. Pass `attempt.signal` to its I/O, so that a timeout cancels it.
   * @param options It must have `on`, `classify` or `idempotent: true`.
   * @returns The result of the last attempt, or of `fallback`.
   * @throws The last attempt's error, `TimeoutError` if it timed out, or `Rejected` if no attempt started.
   * @throws TypeError if an option is unknown or invalid.
   */
  run<T, Fallback = never>(
    operation: Operation<T, Address>,
    options: RunOptions<T, Fallback>,
  ): Promise<T | Fallback> {
    try {
      checkOptions(options, RUN_OPTIONS);
      return runCall(this.engine, operation, options ?? {}) as Promise<T>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * Wraps a generator function, sync or async, so that each call of it behaves as in `stream`.
   * @param target Reads its attempt, and so its signal, from `currentAttempt()`.
   * @param options Those of `stream`. Some may be functions of the arguments, and `fallback` also receives them.
   * @returns A function that has the same arguments and `this`, and returns an async generator.
   * @throws TypeError if an option is unknown, or the options do not say which failures to retry.
   */
  protect<This, Args extends unknown[], Item, Fallback = never>(
    target: (this: This, ...args: Args) => AsyncGenerator<Item> | Generator<Item>,
    options: ProtectOptions<NoInfer<Args>, Item, AnyIterable<Fallback>>,
  ): (this: This, ...args: Args) => AsyncGenerator<Item | Fallback>;
  /**
   * Wraps a function, so that each call of it is a call of this policy.
   * @param target Reads its attempt, and so its signal, from `currentAttempt()`.
   * @param options Those of `run`. Some may be functions of the arguments, and `fallback` also receives them.
   * @returns A function that has the same arguments and `this`, and settles as `run` does.
   * @throws TypeError if an option is unknown, or the options do not say which failures to retry.
   */
  protect<This, Args extends unknown[], T, Fallback = never>(
    target: (this: This, ...args: Args) => T | PromiseLike<T>,
    options: ProtectOptions<NoInfer<Args>, T, Fallback>,
  ): (this: This, ...args: Args) => Promise<T | Fallback>;
  protect(target: unknown, options: unknown): unknown {
    return protectFunction(this.engine, target as never, (options ?? {}) as never);
  }

  /**
   * Protects a stream. It is retried until its first item and never after it, when `timeout.idle` bounds each read.
   * @param operation Returns a new iterable, sync or async, for each attempt.
   * @param options Those of `run`. `classify` sees the first item, and `fallback` returns an iterable.
   * @returns The items. The call starts at the first read, and holds its permit until the stream ends or is closed.
   * @throws TypeError if an option is unknown.
   */
  stream<Item, Fallback = never>(
    operation: Operation<AnyIterable<Item>, Address>,
    options: RunOptions<Item, AnyIterable<Fallback>>,
  ): AsyncGenerator<Item | Fallback> {
    checkFunction("operation", operation);
    checkOptions(options, RUN_OPTIONS);
    return streamItems(this.engine, operation, { ...options }) as AsyncGenerator<Item>;
  }

  /**
   * Calls `operation`, as `run` does, until its result is final, and narrows that result's type.
   * @param operation One poll. Each is a call, with its own retries and timeouts.
   * @param predicate Whether a result is final. Any other result is a success for the breaker and the budget.
   * @param options `timeout` limits all the polls together, and `interval` is the wait between them.
   * @returns The first result that `predicate` accepts.
   * @throws TimeoutError if no time is left for another poll, or else the error of a poll whose call fails.
   */
  pollUntil<T, Final extends T | Fallback, Fallback = never>(
    operation: Operation<T, Address>,
    predicate: (result: T | Fallback) => result is Final,
    options: PollOptions<T, Fallback>,
  ): Promise<Final>;
  /**
   * Calls `operation`, as `run` does, until its result is final.
   * @param operation One poll. Each is a call, with its own retries and timeouts.
   * @param predicate Whether a result is final. Any other result is a success for the breaker and the budget.
   * @param options `timeout` limits all the polls together, and `interval` is the wait between them.
   * @returns The first result that `predicate` accepts.
   * @throws TimeoutError if no time is left for another poll, or else the error of a poll whose call fails.
   */
  pollUntil<T, Fallback = never>(
    operation: Operation<T, Address>,
    predicate: (result: T | Fallback) => unknown,
    options: PollOptions<T, Fallback>,
  ): Promise<T | Fallback>;
  pollUntil(operation: Operation<unknown, Address>, predicate: unknown, options: unknown): Promise<unknown> {
    return pollUntil(this.engine, operation, predicate as never, (options ?? {}) as never);
  }

  /**
   * `fetch`, under this policy. It is bound, so it can be passed to an SDK. Each origin has its own health.
   *
   * POST and PATCH are retried only if they cannot have taken effect, or if they have an `Idempotency-Key`.
   * @param input The URL or request. With `endpoints`, a relative one is a path under each of them.
   * @param init The options of the global `fetch`.
   * @param options The options of the call.
   * @returns The last attempt's response, whatever its status.
   * @throws The last attempt's error, `TimeoutError` if it timed out, or `Rejected` if nothing was sent.
   */
  readonly fetch = (
    input: Request | string | URL,
    init?: RequestInit | null,
    options?: FetchOptions,
  ): Promise<Response> => {
    try {
      if (options) checkOptions(options, FETCH_OPTIONS);
      const send = this.#options.fetch ?? (fetch === this.fetch ? this.#originalFetch : fetch);
      const request = (input as Request).url === undefined ? undefined : (input as Request);
      const target = this.resolveTarget(request?.url ?? String(input));
      if (!target) return send(input, init ?? {});
      return fetchWithPolicy(target[0], send, this.fetch, target[1], request, init, options ?? {});
    } catch (error) {
      return Promise.reject(error);
    }
  };

  /**
   * Starts a call whose attempts and waits the caller performs.
   * @param options The options of the call.
   * @returns The call, whose `step` is the first one. If the policy rejects it, that is an `"end"` step.
   * @throws TypeError if an option is unknown.
   */
  start(options: StartOptions = {}): Call<Address> {
    return new Call(this.engine, options);
  }

  /**
   * Subscribes to the events of this policy and of its origins.
   * @param listener Receives each event synchronously. Its errors are logged and ignored.
   * @returns A function that removes the listener.
   * @throws TypeError if `listener` is not a function, or is a generator function.
   */
  listen(listener: Listener): () => void {
    return addListener(this.engine.listeners, listener);
  }

  /**
   * Creates a policy that has this one's settings and options, but fresh state.
   * @param name The new policy's name.
   * @param overrides The settings to change.
   * @param options The options to change. Endpoints are not inherited.
   * @returns The new policy.
   * @throws ConfigError if a key is unknown, a value is out of range, or two values conflict.
   */
  derive<Other = string>(
    name: string,
    overrides: PolicyDocument = {},
    options: PolicyOptions<Other> = {},
  ): Policy<Other> {
    const derived = new Policy(
      overrides,
      { ...this.#options, endpoints: undefined, ...options },
      this.engine,
    );
    derived.engine.applyDocument({ name }, 0, true);
    return derived;
  }

  /**
   * Finds or creates the policy with which `fetch` tracks the health of one origin.
   * @param url Any URL of that origin.
   * @returns A policy that has this one's settings, and its own breaker, budget and limits.
   * @throws TypeError if `url` is not an absolute URL.
   */
  forOrigin(url: string | URL): Policy<unknown> {
    return this.#getOriginPolicy(new URL(url).origin);
  }

  /** Opens the breaker, for every origin, and holds it open until `reset`. */
  open(): void {
    for (const engine of this.origins.engines) engine.setHeldOpen(true);
  }

  /** Closes the breaker, for every origin, and clears its statistics. */
  reset(): void {
    for (const engine of this.origins.engines) engine.setHeldOpen(false);
  }

  /**
   * Replaces all settings. Health is preserved, no token bucket is refilled, and calls in progress keep their
   * deadlines.
   * @param document The new settings. A key that it omits takes its default.
   * @throws ConfigError if a key is unknown, a value is out of range, or two values conflict.
   */
  reconfigure(document: PolicyDocument): void {
    for (const engine of this.origins.engines) {
      engine.applyDocument(document, engine.readClock());
      engine.dispatchEvents();
    }
  }

  /**
   * Returns the state of the breaker, budget and random generator, as bytes that every language can restore. It does
   * not include the origins of `fetch`: take their snapshots from `forOrigin`.
   */
  snapshot(): Uint8Array {
    const now = this.engine.readClock();
    this.engine.ensureSeeded();
    return readReturnBytes(write_policy_snapshot(this.engine.id, now));
  }

  /**
   * Restores the state that `snapshot` returned, as after a restart.
   * @param snapshot The bytes of the snapshot.
   * @param elapsedMs The time since it was taken.
   * @throws SnapshotError if `snapshot` is invalid. The state is unchanged.
   */
  restore(snapshot: Uint8Array, elapsedMs: number): void {
    const { engine } = this;
    reserveStack();
    restoreSnapshot(snapshot, (bytes) =>
      restore_policy(engine.id, bytes, validateMs("elapsedMs", elapsedMs), engine.readClock()),
    );
    engine.seeded = true;
    engine.dispatchEvents();
  }

  /** @internal Returns the engine and the address for a request, or `undefined` if its scheme is not HTTP. */
  resolveTarget(address: string): [Engine, string] | undefined {
    // URL parsing is expensive, and unnecessary if the URL starts with a cached origin.
    const cached = this.origins.findPolicy(getOriginPrefix(address));
    if (cached) return [cached.engine, address];
    if (this.engine.addresses.length > 0 && !/^\w+:\/\//.test(address)) return [this.engine, address];
    const { href, origin } = new URL(address, globalThis.document?.baseURI ?? globalThis.location?.href);
    return /^https?:/.test(href) ? [this.#getOriginPolicy(origin).engine, href] : undefined;
  }

  #getOriginPolicy(origin: string): Policy<unknown> {
    return this.engine.origin === origin ? this : this.origins.getOrCreatePolicy(origin);
  }
}
