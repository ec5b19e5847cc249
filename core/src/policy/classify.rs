//! Attempt classification: from what a host observed to the [`Report`] that the policy needs.

use super::NestedCalls;
use crate::{Ending, Outcome, Report, named_enum};

named_enum! {
    /// What an attempt returned or raised.
    ResultKind {
        /// It returned a value.
        Value = 0 "value",
        /// It raised an error that is neither of the following.
        Error = 1 "error",
        /// It raised the timeout error of a nested call or deadline.
        NestedTimeout = 2 "nested_timeout",
        /// It raised the error of a nested call that was rejected before its first attempt.
        NestedRejection = 3 "nested_rejection",
    }
}

/// What a host observed of an attempt that has finished.
///
/// ```
/// use yanagi::{FinishedAttempt, Outcome, ResultKind};
///
/// let mut attempt = FinishedAttempt::new(ResultKind::Error);
/// assert_eq!(attempt.classify().outcome, Outcome::Permanent);
/// attempt.listed = true;
/// assert_eq!(attempt.classify().outcome, Outcome::Transient);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct FinishedAttempt {
    /// What it returned or raised. An attempt that the host interrupted has raised an error.
    pub kind: ResultKind,
    /// What the caller's `classify` function returned, if anything.
    pub classifier_report: Option<Report>,
    /// Whether the error matches the caller's `on`, the list of errors that are safe to retry.
    pub listed: bool,
    /// Whether `on` matches it only through a predicate, or a base class that is not a timeout's. That does not
    /// declare a timeout safe to retry: the caller who lists `OSError` may not know that it includes `TimeoutError`.
    pub listed_broadly: bool,
    /// Whether its timeout had expired when it finished, or the host interrupted it for that reason.
    pub expired: bool,
    /// Whether sending the request consumes its body, as with a stream.
    pub single_use: bool,
    /// The ending that a call made during this attempt attached to the result, the error or the error's causes.
    pub cause: Option<Ending>,
    /// The calls that failed during this attempt, including those whose errors were caught.
    pub nested_calls: NestedCalls,
}

impl FinishedAttempt {
    /// An attempt that finished in time and made no nested call.
    pub const fn new(kind: ResultKind) -> Self {
        Self {
            kind,
            classifier_report: None,
            listed: false,
            listed_broadly: false,
            expired: false,
            single_use: false,
            cause: None,
            nested_calls: NestedCalls::new(),
        }
    }

    /// The report to pass to [`Policy::report`](super::Policy::report).
    pub fn classify(&self) -> Report {
        let timed_out = self.expired && self.kind != ResultKind::Value;
        let report = self.classifier_report.unwrap_or_else(|| self.classify_by_kind(timed_out));
        if report.outcome == Outcome::Success {
            return report;
        }
        let nested = self.nested_calls.ending();
        // An interrupted attempt has no error from its nested calls to carry their endings.
        let report = match self.cause.or(nested.filter(|_| timed_out)) {
            Some(cause) => report.caused_by(&cause),
            None => report,
        };
        // Only a transient failure proves that the body was not sent.
        let body_consumed = self.single_use && report.outcome != Outcome::Transient;
        report
            .unknown(report.unknown || nested.is_some_and(|ending| ending.unknown))
            .timed_out(report.timed_out || timed_out)
            .last(report.last || body_consumed)
    }

    fn classify_by_kind(&self, timed_out: bool) -> Report {
        let is_timeout =
            self.kind == ResultKind::NestedTimeout || (self.kind == ResultKind::Error && timed_out);
        match self.kind {
            ResultKind::Value => Outcome::Success.into(),
            _ if self.listed && !(self.listed_broadly && is_timeout) => Outcome::Transient.into(),
            // It counts against the breaker, but only a listed rejection is retried.
            ResultKind::NestedRejection => Report::new(Outcome::Transient).last(true),
            ResultKind::NestedTimeout => Outcome::Ambiguous.into(),
            // Clients raise their own error classes when they reach the timeout that they were given.
            ResultKind::Error if timed_out => Outcome::Ambiguous.into(),
            ResultKind::Error => Outcome::Permanent.into(),
        }
    }
}
