// The checks that every host runs on the installed package. It has no imports, so any loader can run it.

/** Calls `action` at each of the deepest stack depths. Returns whether any call overflowed the stack. */
function sweepStackDepths(action) {
  let remainingDepthCount = 5000;
  let overflowed = false;
  function recurse() {
    try {
      recurse();
    } catch {}
    try {
      if (remainingDepthCount-- > 0) action();
    } catch {
      overflowed = true;
    }
  }
  recurse();
  return overflowed;
}

export async function runChecks({ Idempotency, MemoryStore, Policy, ending }, { handler }, policy, server) {
  const results = { fingerprint: new Policy().fingerprint };
  const summarise = (result) =>
    `${result.status ?? result.name} ${ending(result).reason} ${ending(result).attempts}`;
  const sendRequest = (path, init) => policy.fetch(server + path, init).catch((error) => error);

  results.run = await policy.run(({ number }) => (number < 3 ? Promise.reject(new RangeError()) : number), {
    on: RangeError,
  });
  const shortTimeoutPolicy = policy.derive("short-timeout", { timeout: { attempt: "20ms" } });
  results.timeout = await shortTimeoutPolicy.run(() => new Promise(() => {}), { on: [] }).catch(summarise);

  const flaky = await sendRequest(`/flaky/${Math.random()}`);
  results.get = `${summarise(flaky)} ${await flaky.text()}`;
  const form = new FormData();
  form.set("sku", "1");
  const request = new Request(`${server}/flaky/${Math.random()}`, { method: "PUT", body: "order" });
  results.request = await (await policy.fetch(request)).text();
  results.form = await (await sendRequest(`/flaky/${Math.random()}`, { method: "PUT", body: form })).text();
  results.post = summarise(await sendRequest(`/flaky/${Math.random()}`, { method: "POST", body: "order" }));
  const redirected = await sendRequest("/see-other", { method: "POST", body: "order" });
  results.redirect = `${summarise(redirected)} ${redirected.redirected}`;

  const gateway = handler(({ signal }) => sendRequest("/down", { signal }));
  const response = await gateway(new Request(server, { headers: { "x-request-timeout-ms": "300000" } }));
  results.gateway = `${response.status} ${response.headers.get("x-should-retry")}`;

  const once = new Idempotency("charge", { store: new MemoryStore({ capacity: 4 }) });
  let charges = 0;
  results.once = [await once.run("k", () => ++charges), await once.run("k", () => ++charges)];

  // The stack checks depend on how each engine lays out WebAssembly frames.
  const limited = new Policy({ concurrency: { max: 10_000 } });
  const calls = [];
  const startAndReport = () => {
    calls[calls.length] = limited.start();
    calls.at(-1).report(1, "success");
  };
  const overflowed =
    sweepStackDepths(startAndReport) && sweepStackDepths(() => limited.reconfigure(limited.settings()));
  for (const call of calls) call.cancel();
  results.stackOverflow = [overflowed, limited.stats().inProgress];

  const bodyPolicy = policy.derive("bodies", { timeout: { idle: "5 min" } });
  const readFlaky = async (options) =>
    (await bodyPolicy.fetch(`${server}/flaky/${Math.random()}`, {}, options)).text();
  results.bodies = [await readFlaky({ readBody: true }), await readFlaky()];
  results.stream = [];
  for await (const item of bodyPolicy.stream(() => [1, 2], { idempotent: true })) results.stream.push(item);
  let pollCount = 0;
  results.poll = await policy.pollUntil(
    () => ++pollCount,
    (count) => count === 3,
    { interval: "1ms", timeout: "5 min" },
  );

  const plainPort = server.replace("http", "https");
  results.plainPort = await policy
    .fetch(plainPort, { method: "POST" })
    .catch((error) => ending(error).reason);
  const closed = await (await fetch(`${server}/closed`)).text();
  results.refused = await policy.fetch(closed, { method: "POST" }).catch((error) => ending(error).reason);
  return results;
}

export const DOCUMENT = { retry: { base: "1ms" }, timeout: { attempt: "5 min" }, breaker: false };
