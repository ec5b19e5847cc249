/** The results of `policy.protect` that have no fallback, so that everything they do is part of one call. */
export const protectedFunctions = new WeakSet<object>();
