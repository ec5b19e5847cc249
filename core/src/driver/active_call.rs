use core::task::Waker;

use super::classifier::Classifier;
use super::{CallSummary, Clock, Error, Lock, Notice, Shared, Waiters};
use crate::bindings::FastPath;
#[cfg(feature = "std")]
use crate::components::Permit;
#[cfg(feature = "std")]
use crate::scope::{AttemptScope, CallLink};
use crate::time::add_duration;
use crate::{
    Attempt, Call, CallOptions, Cause, Ending, FinishedAttempt, Outcome, Overlap, Policy, Reason, Report,
    ResultKind, Step, Ticket, Wait,
};

/// A generous bound on how far [`Clock::coarse`] is behind.
const MAX_COARSE_LAG_MS: u64 = 100;

/// An attempt in progress.
pub(super) struct ActiveAttempt {
    number: u32,
    deadline: u64,
    #[cfg(feature = "std")]
    scope: AttemptScope,
}

impl ActiveAttempt {
    /// Runs `action` in the attempt's scope.
    #[inline]
    pub(super) fn enter<L: Lock, R>(&mut self, action: impl FnOnce() -> R) -> R {
        if L::HAS_SCOPES {
            #[cfg(feature = "std")]
            return self.scope.enter(self.deadline, action);
        }
        action()
    }

    /// When it times out. An HTTP transfer that makes progress extends this.
    #[inline]
    pub(super) fn get_deadline(&self) -> u64 {
        #[cfg(feature = "std")]
        if let Some(deadline) = self.scope.get_deadline() {
            return deadline;
        }
        self.deadline
    }
}

/// A call in progress, and the result of its last attempt. Dropping it cancels the call.
pub(crate) struct ActiveCall<'a, L: Lock, K: Clock, H: Overlap, T, E> {
    pub(super) shared: &'a Shared<L, K>,
    pub(crate) call: Call<H>,
    /// `None` before the first attempt finishes, and after one that timed out.
    last: Option<Result<T, E>>,
    /// The time of the latest step.
    pub(super) now: u64,
    has_waker: bool,
    /// Set while the call was admitted on the fast path and is not yet registered with the policy.
    fast_path_admission: Option<(CallOptions, Ticket)>,
    #[cfg(feature = "std")]
    link: CallLink,
}

impl<'a, L: Lock, K: Clock, H: Overlap, T, E> ActiveCall<'a, L, K, H, T, E> {
    #[inline]
    pub(super) const fn new(shared: &'a Shared<L, K>, overlap: H) -> Self {
        Self {
            shared,
            call: Call::with(overlap),
            last: None,
            now: 0,
            has_waker: false,
            fast_path_admission: None,
            #[cfg(feature = "std")]
            link: CallLink::NONE,
        }
    }

    #[inline]
    pub(super) fn start(&mut self, options: CallOptions) -> Step {
        let (options, now) = (options.guarded(true), self.shared.clock.coarse());
        #[cfg(feature = "std")]
        let options = if L::HAS_SCOPES {
            self.link.start_call(options, self.shared.lock.get_id(), now)
        } else {
            options
        };
        match self.shared.lock.fast_path_state().and_then(|cached| cached.admit(options, now)) {
            Some((attempt, ticket)) => {
                self.fast_path_admission = Some((options, ticket));
                self.emit_step(Step::Attempt(attempt), now)
            }
            None => self.advance_policy(now, None, |policy, call, now| policy.start(call, options, now)),
        }
    }

    /// Call this for the latest step's `attempt`.
    #[inline]
    pub(super) fn open_attempt(&mut self, attempt: &Attempt) -> ActiveAttempt {
        // A failed response may hold the connection that this attempt needs.
        self.last = None;
        let deadline = add_duration(self.now, attempt.timeout_ms);
        ActiveAttempt {
            number: attempt.number,
            deadline,
            #[cfg(feature = "std")]
            scope: self.link.open_attempt(
                deadline,
                (L::HAS_SCOPES && self.call.permit() != Permit::NONE).then(|| self.shared.lock.get_id()),
            ),
        }
    }

    /// `result` is `None` for an attempt that timed out. Drop its future first, so that its nested calls have ended.
    #[inline]
    pub(super) fn report<C: Classifier<T, E>>(
        &mut self,
        attempt: ActiveAttempt,
        result: Option<Result<T, E>>,
        classifier: &mut C,
    ) -> Step {
        let mut finished = FinishedAttempt::new(ResultKind::Error);
        match &result {
            Some(Ok(value)) => match classifier.classify_value(value) {
                None => {
                    self.last = result;
                    return self.report_success(attempt.number);
                }
                report => (finished.kind, finished.classifier_report) = (ResultKind::Value, report),
            },
            Some(Err(error)) => classifier.classify_error(error, &mut finished),
            None => finished.classifier_report = Some(classifier.classify_timeout()),
        }
        self.last = result;
        self.report_failure::<C>(attempt, finished)
    }

    #[inline]
    fn report_success(&mut self, number: u32) -> Step {
        let now = self.shared.clock.coarse();
        if self.fast_path_admission.is_some_and(|(_, ticket)| self.shared.lock.count_success(ticket, now)) {
            self.fast_path_admission = None;
            return self.emit_step(Step::End(Ending::new(Reason::Success, 1)), now);
        }
        let report = Report::new(Outcome::Success);
        self.advance_policy(now, None, |policy, call, now| policy.report(call, number, report, now))
    }

    fn report_failure<C: Classifier<T, E>>(
        &mut self,
        attempt: ActiveAttempt,
        mut finished: FinishedAttempt,
    ) -> Step {
        let mut now = self.shared.clock.coarse();
        // The coarse clock's lag matters only near a timeout, or for a hint, which is a lower bound.
        let has_hint = finished.classifier_report.is_some_and(|report| report.hint_ms > 0);
        if has_hint || attempt.get_deadline().saturating_sub(now) < MAX_COARSE_LAG_MS {
            now = self.shared.clock.now();
        }
        finished.expired = now >= attempt.get_deadline();
        #[cfg(feature = "std")]
        attempt.scope.add_nested_calls(&mut finished);
        let report = finished.classify();
        let mut next_step = None;
        let step = self.advance_policy(now, None, |policy, call, now| {
            let step = policy.report(call, attempt.number, report, now);
            if K::SKIPS_ZERO_WAIT && matches!(step, Step::Wait(Wait { ms: 0, cause: Cause::Backoff })) {
                next_step = Some(policy.resume(call, now));
            }
            step
        });
        #[cfg(feature = "tracing")]
        super::tracing::emit_failure(self.shared.lock.get_name(), attempt.number, &report, &step, |out| {
            match &self.last {
                Some(result) => C::write_failure(result, out),
                None => out.write_str("timed out"),
            }
        });
        next_step.map_or(step, |step| self.emit_step(step, now))
    }

    /// If the call is still queued after this, `waker` is woken when it is granted a permit.
    pub(super) fn resume(&mut self, waker: Option<&Waker>) -> Step {
        self.advance_policy(self.shared.clock.now(), waker, Policy::resume)
    }

    #[inline]
    pub(crate) fn finish(&mut self, ending: Ending) -> Result<T, Error<E>> {
        let summarize = || CallSummary {
            ending,
            #[cfg(feature = "std")]
            policy: *self.shared.lock.get_name(),
        };
        match self.last.take() {
            Some(Ok(value)) => Ok(value),
            Some(Err(error)) => Err(Error::Failed(error, summarize())),
            _ if ending.attempts == 0 => Err(Error::Rejected(summarize())),
            _ => Err(Error::TimedOut(summarize())),
        }
    }

    #[inline]
    fn emit_step(&mut self, step: Step, now: u64) -> Step {
        self.now = now;
        #[cfg(feature = "std")]
        if let Step::End(ending) = &step {
            self.link.end_call(ending);
            #[cfg(feature = "tracing")]
            super::tracing::emit_ending(self.shared.lock.get_name(), ending);
        }
        self.shared.lock.notify(Notice::Step(step));
        step
    }

    #[inline(never)]
    fn advance_policy(
        &mut self,
        now: u64,
        waker: Option<&Waker>,
        input: impl FnOnce(&mut Policy<L::Config, L::Attachments>, &mut Call<H>, u64) -> Step,
    ) -> Step {
        let had_waker = self.has_waker;
        let step = self.shared.lock_and_dispatch(|policy, waiters| {
            if core::mem::take(&mut self.has_waker) {
                waiters.forget(self.call.permit());
            }
            if let (true, Some((options, ticket))) = (L::HAS_FAST_PATH, self.fast_path_admission.take()) {
                policy.adopt_call(&mut self.call, options, ticket);
            }
            let step = input(policy, &mut self.call, now);
            if let (Some(waker), true) = (waker, is_queued(&step)) {
                waiters.watch(self.call.permit(), waker);
                self.has_waker = true;
            }
            step
        });
        // Do not emit a second wait event when a queued call is polled again.
        if is_queued(&step) && (had_waker || waker.is_some()) {
            self.now = now;
            return step;
        }
        self.emit_step(step, now)
    }
}

impl<L: Lock, K: Clock, H: Overlap, T, E> Drop for ActiveCall<'_, L, K, H, T, E> {
    #[inline]
    fn drop(&mut self) {
        if self.fast_path_admission.is_some() || self.call.is_running() {
            let _ = self.advance_policy(self.shared.clock.now(), None, Policy::cancel);
        }
    }
}

pub(super) fn is_queued(step: &Step) -> bool {
    matches!(step, Step::Wait(Wait { cause: Cause::Queue, .. }))
}
