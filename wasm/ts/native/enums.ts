// The core's enums, as unions of their names.

import { CAUSES, OUTCOMES, REASONS, STATES } from "../generated/core.constants.js";

export { CAUSES, OUTCOMES, REASONS, STATES };

/** The classification of a finished attempt. */
export type Outcome = (typeof OUTCOMES)[number];

/** Why a call ended. */
export type Reason = (typeof REASONS)[number];

/** What a call waits for. */
export type Cause = (typeof CAUSES)[number];

/** The state of a circuit breaker. */
export type State = (typeof STATES)[number];
