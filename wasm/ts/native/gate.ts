// The one function that the core module imports. It is called only for a policy that has a store.

type Words = [number, number, number, number, number, number];
export type GateHandler = (id: number, method: number, now: number, ...words: Words) => void;

let handleCall: GateHandler;

export function setGateHandler(handler: GateHandler): void {
  handleCall = handler;
}

export const call_gate: GateHandler = (...args) => handleCall(...args);
