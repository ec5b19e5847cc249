// Creating a binding object registers it with a `FinalizationRegistry`, which is slow, so machines are reused.

import { ExecutionMachine } from "../generated/idempotency.js";

const MAX_IDLE_COUNT = 64;

const idleMachines: ExecutionMachine[] = [];

export const acquireMachine = (): ExecutionMachine => idleMachines.pop() ?? new ExecutionMachine();

/** The caller must not use `machine` afterwards. */
export function releaseMachine(machine: ExecutionMachine): void {
  if (idleMachines.length < MAX_IDLE_COUNT) idleMachines.push(machine);
  else machine.free();
}
