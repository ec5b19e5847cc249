//! The builder behind `.retry(&policy)`.

use core::fmt::{self, Debug};
use core::marker::PhantomData;
use core::time::Duration;

use super::classifier::{Classifier, Function, write_debug_failure};
use super::{Classification, Shared, Threads};
use crate::{CallOptions, FinishedAttempt, Outcome, Report};

/// A call that is being prepared. Await it or, if it blocks, `call` it.
///
/// A retry can repeat an effect, so the call compiles only after [`when`](Self::when),
/// [`classify`](Self::classify) or [`idempotent`](Self::idempotent).
///
/// ```compile_fail,E0277
/// use yanagi::BlockingRetryable;
///
/// let _ = std::env::current_dir.retry(&yanagi::driver::blocking::Policy::default()).call();
/// ```
#[must_use = "await it, or use `call`"]
pub struct Retry<'a, K, F, T, E, C, V> {
    pub(super) policy: &'a Shared<Threads, K>,
    pub(super) operation: F,
    pub(super) options: CallOptions,
    /// The rules for errors, and those for values.
    pub(super) classifier: (C, V),
    result_type: PhantomData<fn() -> Result<T, E>>,
}

/// No rule for errors has been given.
#[derive(Clone, Copy, Debug)]
pub struct Undeclared;

/// Every error may have taken effect.
#[derive(Clone, Copy, Debug)]
pub struct AnyError;

/// A predicate for the errors that are safe to retry.
#[derive(Clone, Copy, Debug)]
pub struct When<P>(P);

/// A predicate for the values that are failures.
#[derive(Clone, Copy, Debug)]
pub struct Values<P = ()>(P);

/// The rule for errors once the call is declared idempotent.
pub trait OrAnyError {
    type Rule;
    fn into_rule(self) -> Self::Rule;
}

impl<'a, K, F, T, E> Retry<'a, K, F, T, E, Undeclared, Values> {
    pub(super) fn new(policy: &'a Shared<Threads, K>, operation: F) -> Self {
        let classifier = (Undeclared, Values(()));
        Self { policy, operation, options: CallOptions::new(), classifier, result_type: PhantomData }
    }
}

impl<'a, K, F, T, E, C, V> Retry<'a, K, F, T, E, C, V> {
    /// Retries the errors for which `predicate` is true, which declares them safe to repeat. Other errors end
    /// the call, and do not count against the breaker. An error at the attempt's timeout may have taken effect, so
    /// it is retried only if the call is [`idempotent`](Self::idempotent).
    pub fn when<P: FnMut(&E) -> bool>(self, predicate: P) -> Retry<'a, K, F, T, E, When<P>, V> {
        self.map_classifier(|(_, values)| (When(predicate), values))
    }

    /// Maps each error to an outcome with `classify`, in place of [`when`](Self::when).
    pub fn classify<R: Classification<T>, P: FnMut(&E) -> R>(
        self,
        classify: P,
    ) -> Retry<'a, K, F, T, E, Function<P>, V> {
        self.map_classifier(|(_, values)| (Function(classify), values))
    }

    /// Also retries the values for which `predicate` is true. If no retry is left, the last value is returned.
    pub fn when_value<P: FnMut(&T) -> bool>(self, predicate: P) -> Retry<'a, K, F, T, E, C, Values<P>> {
        self.map_classifier(|(errors, _)| (errors, Values(predicate)))
    }

    /// Declares that the operation may be repeated even if it has taken effect, so a timeout is retried and a slow
    /// attempt may be hedged. Without [`when`](Self::when) or [`classify`](Self::classify), every error is retried.
    pub fn idempotent(mut self) -> Retry<'a, K, F, T, E, C::Rule, V>
    where
        C: OrAnyError,
    {
        self.options.idempotent = true;
        self.map_classifier(|(errors, values)| (errors.into_rule(), values))
    }

    /// Limits the whole call to `timeout`. It can only shorten the policy's own limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { options: self.options.timeout(timeout), ..self }
    }

    /// Changes the other options with `update`.
    pub fn options(self, update: impl FnOnce(CallOptions) -> CallOptions) -> Self {
        Self { options: update(self.options), ..self }
    }

    fn map_classifier<D, W>(self, map: impl FnOnce((C, V)) -> (D, W)) -> Retry<'a, K, F, T, E, D, W> {
        let Self { policy, operation, options, classifier, result_type } = self;
        Retry { policy, operation, options, classifier: map(classifier), result_type }
    }
}

impl<K, F, T, E, C, V> Debug for Retry<'_, K, F, T, E, C, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry").field("options", &self.options).finish_non_exhaustive()
    }
}

impl OrAnyError for Undeclared {
    type Rule = AnyError;

    fn into_rule(self) -> AnyError {
        AnyError
    }
}

impl<P> OrAnyError for When<P> {
    type Rule = Self;

    fn into_rule(self) -> Self {
        self
    }
}

impl<P> OrAnyError for Function<P> {
    type Rule = Self;

    fn into_rule(self) -> Self {
        self
    }
}

impl<T, E: Debug> Classifier<T, E> for AnyError {
    fn classify_value(&mut self, _: &T) -> Option<Report> {
        None
    }

    fn classify_error(&mut self, _: &E, attempt: &mut FinishedAttempt) {
        attempt.classifier_report = Some(Outcome::Ambiguous.into());
    }

    fn write_failure(result: &Result<T, E>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_debug_failure(result, out)
    }
}

impl<T, E: Debug, P: FnMut(&E) -> bool> Classifier<T, E> for When<P> {
    fn classify_value(&mut self, _: &T) -> Option<Report> {
        None
    }

    fn classify_error(&mut self, error: &E, attempt: &mut FinishedAttempt) {
        (attempt.listed, attempt.listed_broadly) = (self.0(error), true);
    }

    fn write_failure(result: &Result<T, E>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_debug_failure(result, out)
    }
}

pub trait ValuePredicate<T> {
    fn is_failure(&mut self, value: &T) -> bool;
}

impl<T> ValuePredicate<T> for Values {
    #[inline]
    fn is_failure(&mut self, _: &T) -> bool {
        false
    }
}

impl<T, P: FnMut(&T) -> bool> ValuePredicate<T> for Values<P> {
    fn is_failure(&mut self, value: &T) -> bool {
        self.0(value)
    }
}

impl<T, E, C: Classifier<T, E>, V: ValuePredicate<T>> Classifier<T, E> for (C, V) {
    #[inline]
    fn classify_value(&mut self, value: &T) -> Option<Report> {
        self.0.classify_value(value).or_else(|| self.1.is_failure(value).then(|| Outcome::Transient.into()))
    }

    #[inline]
    fn classify_error(&mut self, error: &E, attempt: &mut FinishedAttempt) {
        self.0.classify_error(error, attempt);
    }

    fn write_failure(result: &Result<T, E>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        C::write_failure(result, out)
    }
}
