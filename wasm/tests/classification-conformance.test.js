// The scenarios of tests/conformance/classification, through `Policy.run`.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Policy, TimeoutError } from "yanagi";
import { VirtualClock } from "yanagi/testing";

const scenarios = JSON.parse(
  readFileSync(new URL("../../tests/conformance/classification/scenarios.json", import.meta.url)),
);

class Host {
  virtualClock = new VirtualClock();
  /** Time that passed without the event loop running, so that no timer fired. */
  blockedMs = 0;
  clock = {
    now: () => this.virtualClock.now() + this.blockedMs,
    timer: (...parameters) => this.virtualClock.timer(...parameters),
  };

  async createPolicy({ policy: document = {}, rejects }) {
    const policy = new Policy(document, { clock: this.clock, seed: 1 });
    if (rejects === "circuit_open") policy.open();
    if (rejects === "rate_limited") await policy.run(() => {}, { on: Error });
    return policy;
  }

  runCall({ attempts, classify, listed, idempotent }, policy, signal) {
    const rule = classify
      ? { classify: (_, threw) => (threw ? classify : undefined) }
      : { on: listed === true ? [Error, TimeoutError] : () => listed };
    const runAttempt = (attempt) => this.runSteps(attempts.slice(0, attempt.number).at(-1), attempt);
    return policy.run(runAttempt, { ...rule, idempotent, signal });
  }

  async runSteps(steps, attempt) {
    for (const step of steps) {
      if (step === "raise") throw new Error("operation failed");
      if (step === "hang") await new Promise(() => {});
      if (step === "overrun") {
        this.blockedMs += attempt.remainingMs;
        continue;
      }
      const [[action, nested]] = Object.entries(step);
      try {
        await this.runCall(nested, await this.createPolicy(nested), attempt.signal);
      } catch (cause) {
        if (action === "propagate") throw cause;
        if (action === "wrap") throw new Error("operation failed", { cause });
      }
    }
  }

  /** Returns the events of the call's policy. */
  async replay(script) {
    const policy = await this.createPolicy(script);
    const events = [];
    policy.listen((event) => events.push(event));
    await this.virtualClock.run(this.runCall(script, policy).catch(() => {}));
    return events;
  }
}

for (const { name, call, expected } of scenarios) {
  test(name, async () => {
    const { reason, attempts, spent, unknown } = (await new Host().replay(call)).at(-1).ending;
    const policy = { ...call.policy, breaker: { consecutive_failures: 1 } };
    const events = await new Host().replay({ ...call, policy });
    assert.deepEqual(
      { reason, attempts, spent, unknown, opens_breaker: events.some(({ type }) => type === "breaker") },
      { spent: false, unknown: false, opens_breaker: false, ...expected },
    );
  });
}
