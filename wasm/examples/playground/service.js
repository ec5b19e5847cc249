export class Unavailable extends Error {}

/** A simulated dependency. */
export class Service {
  failureRatio = 0;
  latencyMs = 0;
  #outageEndTime = 0;

  /** Fails every request for `durationMs`, or until the end of the current outage if that is later. */
  startOutage(durationMs) {
    this.#outageEndTime = Math.max(this.#outageEndTime, performance.now() + durationMs);
  }

  getRemainingOutageMs() {
    return Math.max(this.#outageEndTime - performance.now(), 0);
  }

  async handleRequest() {
    const fails = this.getRemainingOutageMs() > 0 || Math.random() < this.failureRatio;
    await new Promise((resolve) => setTimeout(resolve, this.latencyMs * (0.5 + Math.random())));
    if (fails) throw new Unavailable();
  }
}
