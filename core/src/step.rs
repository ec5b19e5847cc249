//! The outputs of the call loop.

use crate::{Ending, named_enum};

/// The next thing to do for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use]
pub enum Step {
    /// Run the operation, then report its outcome.
    Attempt(Attempt),
    /// Wait, then resume. Resuming early is harmless.
    Wait(Wait),
    /// The call has ended. Cancel any attempts in progress.
    End(Ending),
}

/// Permission to run the operation once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Attempt {
    /// Counted from 1, hedges included.
    pub number: u32,
    /// The timeout, or [`UNLIMITED`](crate::UNLIMITED). Never zero.
    pub timeout_ms: u32,
    /// Where to send it, as an index into the attached endpoints.
    pub endpoint: Option<u8>,
    /// The delay after which to resume if the attempt is still in progress, so that a hedge can start.
    pub hedge_after_ms: Option<u32>,
}

/// A delay before the call continues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Wait {
    /// May be zero, or longer than a host's timers allow.
    pub ms: u32,
    /// What the call is waiting for.
    pub cause: Cause,
}

named_enum! {
    /// What a call waits for.
    #[non_exhaustive]
    Cause {
        /// The delay before a retry, or a dependency's hint.
        Backoff = 0 "backoff",
        /// A token for a retry. Only calls with unlimited attempts wait for one.
        Budget = 1 "budget",
        /// An open breaker: see `breaker.max_wait`.
        Breaker = 2 "breaker",
        /// A permit. Resume at once when an [`Event::Wake`](crate::Event::Wake) names [`Call::permit`](crate::Call::permit).
        Queue = 3 "queue",
        /// The rate limit, or the end of a shared pause.
        Rate = 4 "rate",
        /// Attempts in progress. Report each as it finishes.
        Attempts = 5 "attempts",
        /// The store of a shared policy. Resume as soon as it has replied.
        Store = 6 "store",
    }
}
