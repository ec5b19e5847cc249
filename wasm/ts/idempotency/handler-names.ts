import { ANSWERS } from "../generated/idempotency.constants.js";
import { checkFunction } from "../generated/idempotency.js";
import type { Answer } from "./enums.js";

/** A handler's name, with the names of every handler that its `Idempotency` has been given. */
export interface HandlerName {
  readonly name: string;
  readonly knownNames: ReadonlyMap<string, unknown>;
}

/** The named handlers of one `Idempotency`. Two of them are different operations, and must not share a record. */
export class HandlerNames {
  readonly #names = new Map<string, HandlerName>();

  /** Returns `undefined` for an anonymous handler, which matches every record. */
  addName(name: string): HandlerName | undefined {
    if (!name) return undefined;
    if (!this.#names.has(name)) this.#names.set(name, { name, knownNames: this.#names });
    return this.#names.get(name);
  }
}

/** Returns the answer to a claim by `handler`, given the name in the record that it found. */
export function checkHandlerName(
  answer: Answer,
  storedName: string,
  handler: HandlerName | undefined,
): Answer {
  if (!handler || storedName === handler.name || !handler.knownNames.has(storedName)) return answer;
  return ANSWERS[checkFunction(ANSWERS.indexOf(answer), storedName, handler.name)] as Answer;
}
