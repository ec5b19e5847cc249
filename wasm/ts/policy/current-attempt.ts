// Gives a protected function its attempt without changing its parameters.

import type { Attempt } from "./options.js";

let current: Attempt<unknown> | undefined;

/** Calls `target`, in whose synchronous part `currentAttempt` returns `attempt`. */
export function callWithAttempt<T>(
  attempt: Attempt<unknown>,
  target: (...args: never) => T,
  self: unknown,
  args: unknown[],
): T {
  const enclosing = current;
  current = attempt;
  try {
    return Reflect.apply(target, self, args);
  } finally {
    current = enclosing;
  }
}

/**
 * Returns the attempt that is calling a function wrapped by `policy.protect`.
 * @throws TypeError outside such a function, or after its first `await`.
 */
export function currentAttempt<Address = string>(): Attempt<Address> {
  if (current) return current as Attempt<Address>;
  throw new TypeError("currentAttempt() must be called in a protected function, before its first await");
}
