import type { Ending } from "../runtime/ending.js";
import { protectedFunctions } from "../runtime/protected-functions.js";
import { checkFunction, checkOptions, isGeneratorFunction } from "../runtime/validation.js";
import { type Classification, validateClassification } from "./classify.js";
import { callWithAttempt } from "./current-attempt.js";
import type { Engine } from "./engine.js";
import { type AnyOptions, type Attempt, type BaseRunOptions, RUN_OPTIONS } from "./options.js";
import { runCall } from "./run.js";
import { streamItems } from "./stream.js";

/** The options that may be a function of the call's arguments. */
const PER_CALL_OPTIONS = [
  "signal",
  "timeout",
  "deadlineMs",
  "route",
  "requestId",
  "cost",
  "limitKey",
] as const;
type PerCallOption = (typeof PER_CALL_OPTIONS)[number];

/**
 * The options of `Policy.protect`. `signal`, `timeout`, `deadlineMs`, `route`, `requestId`, `cost` and `limitKey` may
 * be functions of the call's arguments.
 */
export type ProtectOptions<Args extends unknown[], T = unknown, Fallback = never> = Classification &
  Omit<BaseRunOptions<T, Fallback>, PerCallOption | "fallback"> & {
    [Name in PerCallOption]?: BaseRunOptions[Name] | ((...args: Args) => BaseRunOptions[Name]);
  } & {
    /** Like the `fallback` of `run`, and also receives the call's arguments. */
    fallback?:
      | ((cause: unknown, ending: Ending, ...args: Args) => Fallback | PromiseLike<Fallback>)
      | undefined;
  };

type AnyFunction = (...args: unknown[]) => unknown;

/** Returns a function that passes its arguments and `this` to `target`, under the policy of `engine`. */
export function protectFunction(
  engine: Engine,
  target: AnyFunction,
  callerOptions: ProtectOptions<unknown[], never, unknown>,
): AnyFunction {
  checkFunction("the first argument", target);
  checkOptions(callerOptions, RUN_OPTIONS);
  const options = { ...callerOptions };
  validateClassification(options);
  const { fallback } = options;
  const startCall = isGeneratorFunction(target) ? streamItems : runCall;
  const computedNames = PER_CALL_OPTIONS.filter((name) => typeof options[name] === "function");

  const buildOptions = (self: unknown, args: unknown[]): AnyOptions => {
    if (!fallback && computedNames.length === 0) return options as AnyOptions;
    const callOptions: Record<string, unknown> = { ...options };
    for (const name of computedNames) callOptions[name] = (options[name] as AnyFunction).apply(self, args);
    if (fallback)
      callOptions.fallback = (cause: unknown, ending: Ending) => fallback.call(self, cause, ending, ...args);
    return callOptions as unknown as AnyOptions;
  };

  function callTarget(this: unknown, ...args: unknown[]): unknown {
    const operation = (attempt: Attempt<unknown>): unknown => callWithAttempt(attempt, target, this, args);
    try {
      return startCall(engine, operation, buildOptions(this, args));
    } catch (error) {
      if (startCall === streamItems) throw error;
      return Promise.reject(error);
    }
  }

  if (!fallback) protectedFunctions.add(callTarget);
  // Frameworks read both: Express tells an error handler by its length.
  return Object.defineProperties(callTarget, {
    name: { value: target.name },
    length: { value: target.length },
  });
}
