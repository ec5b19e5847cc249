import {
  REPORT_CLIENT_SIDE,
  REPORT_LAST,
  REPORT_OUTCOME_MASK,
  REPORT_SPENT,
  REPORT_TIMED_OUT,
  REPORT_UNKNOWN,
} from "../generated/core.constants.js";
import { toWord } from "../native/core.js";
import { OUTCOMES, type Outcome } from "../native/enums.js";
import { validateMs } from "../runtime/duration.js";
import { checkOptions } from "../runtime/validation.js";

/** An attempt's outcome, with optional details. */
export interface Report {
  /** `"transient"` if it is safe to retry, `"ambiguous"` if it may have taken effect, or another outcome. */
  outcome: Outcome;
  /** The minimum retry delay that the dependency requested. */
  hintMs?: number | undefined;
  /** An inner policy has already retried this failure, or decided not to. */
  spent?: boolean | undefined;
  /** An inner call that is not idempotent may have taken effect. */
  unknown?: boolean | undefined;
  /** The attempt was interrupted because its timeout expired. */
  timedOut?: boolean | undefined;
  /** The operation cannot be retried, for example because it consumed a stream. */
  last?: boolean | undefined;
  /** The caller's side caused the failure, so it does not count against the dependency. */
  clientSide?: boolean | undefined;
}

const REPORT_FIELDS = ["outcome", "hintMs", "spent", "unknown", "timedOut", "last", "clientSide"];

export function toReport(outcomeOrReport: Outcome | Report): Report {
  const report = typeof outcomeOrReport === "string" ? { outcome: outcomeOrReport } : outcomeOrReport;
  if (!OUTCOMES.includes(report?.outcome)) {
    throw new TypeError(
      `outcome must be one of ${OUTCOMES.join(", ")}, got ${report?.outcome ?? outcomeOrReport}`,
    );
  }
  checkOptions(report, REPORT_FIELDS);
  validateMs("hintMs", report.hintMs ?? 0);
  return report;
}

export const encodeReport = ({ outcome, spent, unknown, timedOut, last, clientSide }: Report): number =>
  OUTCOMES.indexOf(outcome) |
  (spent ? REPORT_SPENT : 0) |
  (unknown ? REPORT_UNKNOWN : 0) |
  (timedOut ? REPORT_TIMED_OUT : 0) |
  (last ? REPORT_LAST : 0) |
  (clientSide ? REPORT_CLIENT_SIDE : 0);

export const decodeReport = (flags: number, hintMs?: number): Report => ({
  outcome: OUTCOMES[flags & REPORT_OUTCOME_MASK] as Outcome,
  hintMs,
  spent: (flags & REPORT_SPENT) > 0,
  unknown: (flags & REPORT_UNKNOWN) > 0,
  timedOut: (flags & REPORT_TIMED_OUT) > 0,
  last: (flags & REPORT_LAST) > 0,
  clientSide: (flags & REPORT_CLIENT_SIDE) > 0,
});

/** Rounds up, since a hint is a minimum delay. */
export const encodeHint = ({ hintMs = 0 }: Report): number => toWord(Math.ceil(hintMs));
