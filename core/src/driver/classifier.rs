//! The caller's rules for mapping results to outcomes.

use core::fmt::{self, Debug};

use crate::{FinishedAttempt, Outcome, Report};

pub(crate) const TIMED_OUT: Report = Report::new(Outcome::Ambiguous).timed_out(true);

/// What a `classify` function returns for an error: usually an [`Outcome`] or a [`Report`].
///
/// The type also decides which values of the operation are failures. For those two, none is.
pub trait Classification<T> {
    /// The report for the error.
    fn into_report(self) -> Report;

    /// The report for `value` if it is a failure, such as a response with status 503.
    #[inline]
    fn classify_value(_value: &T) -> Option<Report> {
        None
    }
}

impl<T, R: Into<Report>> Classification<T> for R {
    #[inline]
    fn into_report(self) -> Report {
        self.into()
    }
}

/// Every form of classification that the drivers accept.
#[diagnostic::on_unimplemented(
    message = "the call does not declare which failures are safe to retry",
    note = "add `.when(..)`, `.classify(..)` or `.idempotent()`; the error type must implement `Debug`"
)]
pub trait Classifier<T, E> {
    /// `None` is a success.
    fn classify_value(&mut self, value: &T) -> Option<Report>;

    /// Sets `classifier_report` or `listed` in `attempt`.
    fn classify_error(&mut self, error: &E, attempt: &mut FinishedAttempt);

    fn classify_timeout(&mut self) -> Report {
        TIMED_OUT
    }

    /// Writes a failure for a log. A value is never written, since it may hold a payload.
    #[cfg_attr(not(feature = "std"), expect(dead_code, reason = "only `tracing` logs"))]
    fn write_failure(result: &Result<T, E>, out: &mut fmt::Formatter<'_>) -> fmt::Result;
}

pub(super) fn write_debug_failure<T>(
    result: &Result<T, impl Debug>,
    out: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    match result {
        Ok(_) => out.write_str("the returned value is a failure"),
        Err(error) => error.fmt(out),
    }
}

/// A `classify` function.
#[derive(Clone, Copy, Debug)]
pub struct Function<F>(pub(super) F);

impl<T, E: Debug, R: Classification<T>, F: FnMut(&E) -> R> Classifier<T, E> for Function<F> {
    #[inline]
    fn classify_value(&mut self, value: &T) -> Option<Report> {
        R::classify_value(value)
    }

    #[inline]
    fn classify_error(&mut self, error: &E, attempt: &mut FinishedAttempt) {
        attempt.classifier_report = Some(self.0(error).into_report());
    }

    fn write_failure(result: &Result<T, E>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_debug_failure(result, out)
    }
}

/// A `classify` function for errors that need not implement `Debug`, as in firmware.
#[cfg(feature = "embassy")]
pub(super) struct Opaque<F>(pub(super) F);

#[cfg(feature = "embassy")]
impl<T, E, R: Into<Report>, F: FnMut(&E) -> R> Classifier<T, E> for Opaque<F> {
    fn classify_value(&mut self, _: &T) -> Option<Report> {
        None
    }

    fn classify_error(&mut self, error: &E, attempt: &mut FinishedAttempt) {
        attempt.classifier_report = Some(self.0(error).into());
    }

    fn write_failure(_: &Result<T, E>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(core::any::type_name::<E>())
    }
}
