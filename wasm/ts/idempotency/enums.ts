// The core's enums. TypeScript uses their names, and the binding their indexes in the generated lists.

import type {
  ANSWERS,
  EFFECTS,
  EVICTION_CAUSES,
  EXECUTION_EVENTS,
  EXECUTION_STEPS,
  OPERATIONS,
  RESOLUTIONS,
} from "../generated/idempotency.constants.js";

export type Answer = (typeof ANSWERS)[number];
export type Effect = (typeof EFFECTS)[number];
export type EvictionCause = (typeof EVICTION_CAUSES)[number];
export type ExecutionEvent = (typeof EXECUTION_EVENTS)[number];
export type Operation = (typeof OPERATIONS)[number];
export type Resolution = (typeof RESOLUTIONS)[number];
export type Step = (typeof EXECUTION_STEPS)[number];
