import { Policy } from "yanagi";
import { Unavailable } from "./service.js";

/** Calls the service through the current policy. */
export class Client {
  /** @type {Policy | undefined} */
  policy;
  #service;
  #controller = new AbortController();

  constructor(service) {
    this.#service = service;
  }

  /**
   * Replaces the policy, unless `documentText` has the same settings, and cancels the old policy's calls.
   * `reconfigure` would keep the old token count, so a result would depend on the documents that came before.
   * @throws ConfigError if `documentText` is invalid. The current policy is then unchanged.
   */
  loadPolicy(documentText) {
    const policy = new Policy(documentText);
    if (policy.fingerprint === this.policy?.fingerprint) return;
    this.#controller.abort();
    this.#controller = new AbortController();
    this.policy = policy;
  }

  startCall() {
    const options = { on: Unavailable, idempotent: true, signal: this.#controller.signal };
    // The charts count failures, so the error can be ignored.
    this.policy.run(() => this.#service.handleRequest(), options).catch(() => {});
  }
}
