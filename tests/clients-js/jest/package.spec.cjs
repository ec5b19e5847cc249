const { ending, Idempotency, MemoryStore, Policy, TimeoutError } = require("yanagi");

const policy = new Policy({ retry: { base: "1s", jitter: "none" }, breaker: false });
const throwError = () => Promise.reject(new Error("down"));

afterEach(() => jest.useRealTimers());

describe.each([
  ["with a fake performance", {}],
  ["with the real performance", { doNotFake: ["performance"] }],
])("fake timers %s", (_, config) => {
  beforeEach(() => jest.useFakeTimers(config));

  test("advance the waits between attempts", async () => {
    const operation = jest.fn(throwError);
    const call = policy.run(operation, { on: Error }).catch(ending);
    await jest.advanceTimersByTimeAsync(500);
    expect(operation).toHaveBeenCalledTimes(1);
    await jest.advanceTimersByTimeAsync(500);
    expect(operation).toHaveBeenCalledTimes(2);
    await jest.advanceTimersByTimeAsync(6000);
    expect(await call).toMatchObject({ reason: "attempts", attempts: 4 });
    expect(jest.getTimerCount()).toBe(0);
  });

  test("expire an attempt's timeout, also after they are cleared", async () => {
    await policy.run(() => 1, { on: [] });
    jest.clearAllTimers();
    const call = policy.run(() => new Promise(() => {}), { on: [] }).catch((error) => error);
    await jest.advanceTimersByTimeAsync(10_000);
    expect(await call).toBeInstanceOf(TimeoutError);
  });
});

test("real timers work after fake ones have advanced", async () => {
  const shortDelayPolicy = new Policy({ retry: { base: "1ms" }, breaker: false });
  jest.useFakeTimers();
  jest.advanceTimersByTime(3_600_000);
  const call = shortDelayPolicy.run(throwError, { on: Error }).catch(ending);
  await jest.runAllTimersAsync();
  await call;
  jest.useRealTimers();
  expect(await shortDelayPolicy.run(throwError, { on: Error }).catch(ending)).toMatchObject({ attempts: 4 });
});

test.each([{ receipt: "thé" }, Buffer.from("tea")])(
  "the result %j is replayed from a snapshot",
  async (result) => {
    const store = new MemoryStore({ capacity: 10 });
    const charge = jest.fn(() => result);
    const runCharge = (store) =>
      new Idempotency("charges", { store }).run("key", charge, { payload: { amount: 1 } });
    await runCharge(store);
    const restored = new MemoryStore({ capacity: 10 });
    restored.restore(store.snapshot());
    expect(await runCharge(restored)).toEqual(Buffer.isBuffer(result) ? Uint8Array.from(result) : result);
    expect(charge).toHaveBeenCalledTimes(1);
  },
);
