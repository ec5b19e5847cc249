//! The inputs and outputs of an execution.

use crate::idempotency::{Request, Retention};
use crate::named_enum;

/// The default `store_timeout`: one renewal interval of the default lease.
pub const DEFAULT_STORE_TIMEOUT_MS: u64 = Retention::DEFAULT.renew_interval();

/// The configuration of one execution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// What to do if the key's record is unknown.
    pub on_unknown: OnUnknown,
    /// Whether the handler declares that it has no effect until it calls `begin_effect`.
    pub marks_effect: bool,
    /// Whether the handler is itself a protected function, so that its call's ending says if it had an effect.
    pub is_protected: bool,
    /// Whether the record commits or rolls back with the handler's own writes. If so, there are no timers,
    /// a store error is not retried, and nothing is written after a failure.
    pub in_transaction: bool,
    /// The interval between lease renewals: [`Retention::renew_interval`].
    pub renew_interval_ms: u64,
    /// The maximum time that the caller waits for the claim, and again for the final write.
    pub store_timeout_ms: u64,
}

impl Options {
    /// The documented defaults.
    pub const DEFAULT: Self = Self {
        on_unknown: OnUnknown::Refuse,
        marks_effect: false,
        is_protected: false,
        in_transaction: false,
        renew_interval_ms: Retention::DEFAULT.renew_interval(),
        store_timeout_ms: DEFAULT_STORE_TIMEOUT_MS,
    };
}

named_enum! {
    /// The `on_unknown` option.
    OnUnknown {
        /// End with [`Step::Unknown`].
        Refuse = 0 "refuse",
        /// Take the record over and run the handler.
        Rerun = 1 "rerun",
        /// Take the record over and call the user's lookup function.
        LookUp = 2 "look_up",
    }
}

named_enum! {
    /// The return value of an `on_unknown` lookup function.
    Finding {
        /// The earlier execution took effect, and the host has its result.
        Happened = 0 "happened",
        /// The earlier execution had no effect.
        Rerun = 1 "rerun",
        /// The outcome is still unknown.
        Refuse = 2 "refuse",
    }
}

named_enum! {
    /// How an operator resolves an unknown record.
    Resolution {
        /// The operation took effect: store a result.
        Complete = 0 "complete",
        /// The operation had no effect: delete the record.
        Release = 1 "release",
    }
}

named_enum! {
    /// A store operation on the execution's record.
    Operation {
        /// [`Request::Claim`].
        Claim = 0 "claim",
        /// [`Request::TakeOver`].
        TakeOver = 1 "take_over",
        /// [`Request::Renew`].
        Renew = 2 "renew",
        /// [`Request::Complete`], with the result that the host holds.
        Complete = 3 "complete",
        /// [`Request::Release`].
        Release = 4 "release",
        /// [`Request::Abandon`].
        Abandon = 5 "abandon",
        /// Takes over the record only if it is unknown, whatever its fingerprint. The answer is `Fresh` or `Stale`.
        TakeUnknown = 6 "take_unknown",
    }
}

impl Operation {
    /// The equivalent request. For [`TakeUnknown`](Self::TakeUnknown), first check that the record is unknown,
    /// and pass its own `fingerprint`.
    pub const fn to_request<F: Copy>(self, fingerprint: F) -> Request<F> {
        match self {
            Self::Claim => Request::Claim(fingerprint),
            Self::TakeOver | Self::TakeUnknown => Request::TakeOver(fingerprint),
            Self::Renew => Request::Renew,
            Self::Complete => Request::Complete,
            Self::Release => Request::Release,
            Self::Abandon => Request::Abandon,
        }
    }

    /// Whether it acquires ownership of the record.
    pub const fn is_claim(self) -> bool {
        matches!(self, Self::Claim | Self::TakeOver | Self::TakeUnknown)
    }
}

named_enum! {
    /// The caller's next action. Every step from [`Succeeded`](Self::Succeeded) on is final.
    Step {
        /// Wait until `is_waiting` is false.
        Wait = 0 "wait",
        /// Call the lookup function, then `handle_finding` or `handle_failure`.
        LookUp = 1 "look_up",
        /// Call the handler, then `handle_success`, `handle_response` or `handle_failure`.
        RunHandler = 2 "run_handler",
        /// Return the result of the handler or the lookup. For a resolution: the record is resolved.
        Succeeded = 3 "succeeded",
        /// Propagate the error of the handler or the lookup.
        Failed = 4 "failed",
        /// Return the stored result.
        Replay = 5 "replay",
        /// Another execution owns the record.
        InFlight = 6 "in_flight",
        /// The key was used with a different payload.
        Mismatch = 7 "mismatch",
        /// An earlier execution may have taken effect.
        Unknown = 8 "unknown",
        /// The store has no record that it may evict.
        Full = 9 "full",
        /// A store operation that the caller depends on failed.
        StoreFailed = 10 "store_failed",
        /// The store did not answer within `store_timeout_ms`, or before the caller's deadline.
        TimedOut = 11 "timed_out",
        /// The caller cancelled the execution before its handler started.
        Cancelled = 12 "cancelled",
        /// The record was taken over before the handler started, or before its transaction could commit.
        LeaseLost = 13 "lease_lost",
        /// For a resolution: the record is absent or not unknown.
        NotUnknown = 14 "not_unknown",
        /// Another function of the same scope wrote the record.
        OtherFunction = 15 "other_function",
        /// The same request was received with different credentials.
        CallerMismatch = 16 "caller_mismatch",
    }
}

named_enum! {
    /// A failure that does not change the caller's outcome.
    Event {
        /// A renewal failed with the error that was just reported. Log it.
        RenewalFailed = 0 "renewal_failed",
        /// A renewal found that the record was taken over. Abort the handler's signal.
        LeaseLost = 1 "lease_lost",
        /// The last attempt at the final write failed with the error that was just reported. Log it.
        FinalWriteFailed = 2 "final_write_failed",
        /// The caller stopped waiting for the final write, which may still be applied. Log it.
        FinalWriteTimedOut = 3 "final_write_timed_out",
        /// The final write found that the record was taken over. Log it.
        FinalWriteRejected = 4 "final_write_rejected",
        /// A dependency was unavailable and no effect was observed, but the key is unknown. Log a warning that
        /// names `marks_effect`.
        UnknownWithoutEffect = 5 "unknown_without_effect",
    }
}
