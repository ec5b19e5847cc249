/** Converts one policy's cumulative counters to rates. */
export class Sampler {
  #previousStats;
  #previousTime = performance.now();
  /** The half-open state can begin and end between two samples. */
  #wasHalfOpen = false;
  #hasBreaker;

  constructor(policy) {
    this.policy = policy;
    this.#previousStats = policy.stats();
    this.#hasBreaker = policy.settings().breaker !== false;
    policy.listen((event) => {
      this.#wasHalfOpen ||= event.type === "breaker" && event.to === "half_open";
    });
  }

  /** Returns the value of every chart series since the previous sample, and the current `budget` and `state`. */
  takeSample() {
    const [stats, time] = [this.policy.stats(), performance.now()];
    const elapsedMs = Math.max(time - this.#previousTime, 1);
    const getRate = (name) => ((stats[name] - this.#previousStats[name]) * 1000) / elapsedMs;
    const retries = getRate("retries") + getRate("hedges");
    const state = this.#hasBreaker ? this.policy.state : "off";
    const sample = {
      time,
      state,
      budget: stats.budget,
      first: getRate("attempts") - retries,
      retries,
      served: getRate("successes"),
      failed: getRate("failures"),
      rejected: getRate("rejections"),
      pending: stats.calls - stats.successes - stats.failures - stats.rejections,
      tokens: Number.isFinite(stats.budget) ? stats.budget : 0,
      ...{ closed: 0, half_open: 0, open: 0, off: 0, [this.#wasHalfOpen ? "half_open" : state]: 1 },
    };
    [this.#previousStats, this.#previousTime, this.#wasHalfOpen] = [stats, time, false];
    return sample;
  }
}
