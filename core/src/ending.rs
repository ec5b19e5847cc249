//! How a call ended.

use crate::named_enum;

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Ending {
    /// Why it ended.
    pub reason: Reason,
    /// How many attempts were started. Zero means that the call was rejected.
    pub attempts: u32,
    /// The delay after which a new call may succeed, if known.
    pub retry_after_ms: Option<u32>,
    /// Outer layers must propagate this failure without retrying it.
    pub spent: bool,
    /// Something that is not idempotent may have taken effect.
    pub unknown: bool,
    /// The last attempt reached its timeout.
    pub timed_out: bool,
}

impl Ending {
    /// An ending with no flags and no hint, for hosts that store endings in their own representation.
    #[doc(hidden)]
    pub const fn new(reason: Reason, attempts: u32) -> Self {
        Self { reason, attempts, retry_after_ms: None, spent: false, unknown: false, timed_out: false }
    }

    /// This ending with the flags of both. It combines the endings in an error's chain of causes.
    pub const fn merge(self, other: &Self) -> Self {
        Self {
            spent: self.spent | other.spent,
            unknown: self.unknown | other.unknown,
            timed_out: self.timed_out | other.timed_out,
            ..self
        }
    }

    /// Whether a fallback may replace the result: the dependency was unavailable and the call was not
    /// cancelled. A fallback never hides a programming error.
    pub const fn allows_fallback(&self) -> bool {
        use Reason::{Cancelled, Misuse, NotAttached, Permanent, Success};
        !matches!(self.reason, Success | Permanent | Cancelled | Misuse | NotAttached)
    }
}

named_enum! {
    /// Why a call ended.
    #[non_exhaustive]
    Reason {
        /// An attempt succeeded.
        Success = 0 "success",
        /// An attempt failed in a way that a retry would not help.
        Permanent = 1 "permanent",
        /// The caller cancelled the call.
        Cancelled = 2 "cancelled",
        /// No attempt is left.
        Attempts = 3 "attempts",
        /// The deadline has passed, or is too close for another attempt.
        Deadline = 4 "deadline",
        /// The retry budget is empty.
        Budget = 5 "budget",
        /// The breaker is open.
        CircuitOpen = 6 "circuit_open",
        /// Every permit is taken and the queue is full.
        Overloaded = 7 "overloaded",
        /// The rate limit admits no attempt before the deadline.
        RateLimited = 8 "rate_limited",
        /// An attempt may have taken effect, and the call is not idempotent.
        OutcomeUnknown = 9 "outcome_unknown",
        /// An inner layer has already retried this failure, or declined to.
        Spent = 10 "spent",
        /// The host reported an attempt that is not in progress, used a call that it had not started, or
        /// attached endpoints that cannot serve the call.
        Misuse = 11 "misuse",
        /// The policy sets a limit whose storage is not attached.
        NotAttached = 12 "not_attached",
    }
}
