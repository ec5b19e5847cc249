// No Node imports, so that this module also runs in Workers.

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Polls `probe` and returns its first truthy result. */
export async function waitUntil(probe) {
  for (const deadline = Date.now() + 120_000; Date.now() < deadline; await sleep(10)) {
    const result = await probe();
    if (result) return result;
  }
  throw new Error(`condition was not met within 120 s: ${probe}`);
}
