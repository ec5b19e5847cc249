/** Throws for an option that is not in `allowed`: a misspelled one would silently disable a safeguard. */
export function checkOptions(options: object, allowed: readonly string[]): void {
  for (const name in options) {
    if (!allowed.includes(name)) {
      throw new TypeError(`unknown option "${name}"; expected one of ${allowed.join(", ")}`);
    }
  }
}

/** Names the type of `value` for an error message, which must not include a value that may be a secret. */
export function describeType(value: unknown): string {
  if (value === null) return "null";
  return (typeof value === "object" && value.constructor?.name) || typeof value;
}

/** Throws unless `value`, the argument or option called `name`, is a function. */
export function checkFunction(name: string, value: unknown): void {
  if (typeof value !== "function")
    throw new TypeError(`${name} must be a function, got ${describeType(value)}`);
}

export const isGeneratorFunction = (value: unknown): boolean =>
  /GeneratorFunction]$/.test(Object.prototype.toString.call(value));
