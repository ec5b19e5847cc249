//! The host's report of an attempt.

use crate::{Ending, named_enum};

named_enum! {
    /// The outcome of an attempt.
    Outcome {
        /// It succeeded, or the dependency returned a valid response such as 404.
        Success = 0 "success",
        /// It failed and is safe to repeat.
        Transient = 1 "transient",
        /// It failed but may have taken effect, so only an idempotent call repeats it.
        Ambiguous = 2 "ambiguous",
        /// The dependency throttled it. It is retried, whether or not the call is idempotent.
        Throttled = 3 "throttled",
        /// A retry would fail too.
        Permanent = 4 "permanent",
        /// The caller cancelled it.
        Cancelled = 5 "cancelled",
    }
}

impl Outcome {
    pub(crate) const fn is_failure(self) -> bool {
        matches!(self, Self::Transient | Self::Ambiguous)
    }
}

/// An attempt's outcome, with its hint and flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Report {
    /// The outcome.
    pub outcome: Outcome,
    /// The minimum delay that the dependency requested, or zero.
    pub hint_ms: u32,
    /// An inner layer has already retried this failure, or declined to.
    pub spent: bool,
    /// An inner call that is not idempotent may have taken effect.
    pub unknown: bool,
    /// The attempt reached its timeout.
    pub timed_out: bool,
    /// The operation cannot be run again, as when its body was a stream.
    pub last: bool,
    /// The client caused the failure, as by a stalled request body or an exhausted connection pool, so it
    /// does not count against the dependency.
    pub client_side: bool,
}

impl Report {
    /// A plain outcome.
    pub const fn new(outcome: Outcome) -> Self {
        Self {
            outcome,
            hint_ms: 0,
            spent: false,
            unknown: false,
            timed_out: false,
            last: false,
            client_side: false,
        }
    }

    /// Sets [`hint_ms`](Self::hint_ms).
    pub const fn hint(self, hint_ms: u32) -> Self {
        Self { hint_ms, ..self }
    }

    /// Sets [`spent`](Self::spent).
    pub const fn spent(self, spent: bool) -> Self {
        Self { spent, ..self }
    }

    /// Sets [`unknown`](Self::unknown).
    pub const fn unknown(self, unknown: bool) -> Self {
        Self { unknown, ..self }
    }

    /// Sets [`timed_out`](Self::timed_out).
    pub const fn timed_out(self, timed_out: bool) -> Self {
        Self { timed_out, ..self }
    }

    /// Sets [`last`](Self::last).
    pub const fn last(self, last: bool) -> Self {
        Self { last, ..self }
    }

    /// Sets [`client_side`](Self::client_side).
    pub const fn client_side(self, client_side: bool) -> Self {
        Self { client_side, ..self }
    }

    /// Adds the flags and the hint of a nested call whose failure caused this one.
    pub fn caused_by(self, inner: &Ending) -> Self {
        Self {
            hint_ms: self.hint_ms.max(inner.retry_after_ms.unwrap_or(0)),
            spent: self.spent | inner.spent,
            unknown: self.unknown | inner.unknown,
            ..self
        }
    }
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        Self::new(outcome)
    }
}
