//! The asynchronous call loop for attempts that may overlap. It is polled directly, so that its future has a name
//! and holds one attempt's future; only hedges are boxed.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt::Debug;
use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::{Context, Poll, ready};

use super::active_call::{ActiveAttempt, ActiveCall, is_queued};
use super::classifier::{Classifier, Function};
use super::{Classification, Clock, Error, Lock, Shared, Timer};
use crate::time::{NEVER, add_duration};
use crate::{Attempt, CallOptions, Cause, Ending, Hedges, Step};

impl<L: Lock, K: Timer> Shared<L, K> {
    /// Calls `operation` under the policy, with hedging if it is enabled. `classify` maps each error to an
    /// outcome. Attempts that time out, or are in progress when the call ends, are dropped.
    ///
    /// # Errors
    ///
    /// The last attempt's error or timeout, or the rejection if no attempt ran.
    pub async fn run_hedged<T, E: Debug, R: Classification<T>, F: Future<Output = Result<T, E>>>(
        &self,
        options: CallOptions,
        mut operation: impl FnMut(Attempt) -> F,
        classify: impl FnMut(&E) -> R,
    ) -> Result<T, Error<E>> {
        let mut call_loop = CallLoop::new(self, options.keeps_permit(false), true, Function(classify));
        let (mut future, mut timer) = (pin!(None), pin!(None));
        let ending = poll_fn(|context| {
            let create_timer = |instant, _| Some(self.clock.at(instant));
            call_loop.poll(&mut operation, future.as_mut(), timer.as_mut(), create_timer, context)
        })
        .await;
        call_loop.call.finish(ending)
    }
}

#[derive(Clone, Copy)]
enum Phase {
    NotStarted(CallOptions),
    Attempting { hedge_at: u64 },
    Waiting { until: u64, is_queued: bool },
    Ended(Ending),
}

/// The state of the loop that needs no pinning. The attempts are declared first, so that they are dropped before
/// the call releases its permit.
pub(crate) struct CallLoop<'a, L: Lock, K: Clock, C, F, T, E> {
    /// The attempt whose future the owner of this loop has pinned.
    inline_attempt: Option<ActiveAttempt>,
    boxed_attempts: Vec<(ActiveAttempt, Pin<Box<F>>)>,
    pub(crate) call: ActiveCall<'a, L, K, Option<Hedges>, T, E>,
    classifier: C,
    phase: Phase,
    /// The instant for which the timer is set.
    timer_at: u64,
}

impl<'a, L: Lock, K: Clock, C: Classifier<T, E>, F: Future<Output = Result<T, E>>, T, E>
    CallLoop<'a, L, K, C, F, T, E>
{
    #[inline]
    pub(crate) fn new(
        shared: &'a Shared<L, K>,
        options: CallOptions,
        can_hedge: bool,
        classifier: C,
    ) -> Self {
        Self {
            inline_attempt: None,
            boxed_attempts: Vec::new(),
            call: ActiveCall::new(shared, can_hedge.then(Hedges::new)),
            classifier,
            phase: Phase::NotStarted(options.asynchronous(true)),
            timer_at: NEVER,
        }
    }

    /// Runs the call to its ending. `create_timer` takes an instant and the time of the latest step, and may return
    /// `None` for an instant that has passed, to yield once instead.
    #[inline]
    pub(crate) fn poll<S: Future<Output = ()>>(
        &mut self,
        operation: &mut impl FnMut(Attempt) -> F,
        mut future: Pin<&mut Option<F>>,
        mut timer: Pin<&mut Option<S>>,
        create_timer: impl Fn(u64, u64) -> Option<S>,
        context: &mut Context<'_>,
    ) -> Poll<Ending> {
        loop {
            let step = match self.phase {
                Phase::NotStarted(options) => self.call.start(options),
                Phase::Attempting { hedge_at } => match self.poll_attempts(future.as_mut(), context) {
                    Poll::Ready((attempt, result)) => {
                        self.call.report(attempt, Some(result), &mut self.classifier)
                    }
                    Poll::Pending => {
                        let instant = self.find_first_deadline().min(hedge_at);
                        ready!(self.poll_timer(instant, timer.as_mut(), &create_timer, context));
                        match self.remove_expired_attempt(instant, future.as_mut()) {
                            Some(attempt) => self.call.report(attempt, None, &mut self.classifier),
                            None if instant == hedge_at => self.call.resume(None),
                            // Another thread has just extended the attempt.
                            None => continue,
                        }
                    }
                },
                Phase::Waiting { until, is_queued: in_queue } => {
                    let timeout = self.poll_timer(until, timer.as_mut(), &create_timer, context);
                    if !in_queue {
                        ready!(timeout);
                    }
                    let step = self.call.resume(in_queue.then(|| context.waker()));
                    if timeout.is_pending() && is_queued(&step) {
                        return Poll::Pending;
                    }
                    step
                }
                Phase::Ended(ending) => return Poll::Ready(ending),
            };
            let now = self.call.now;
            self.phase = match step {
                Step::Attempt(attempt) => {
                    self.start_attempt(attempt, operation, future.as_mut());
                    let hedge_at = attempt.hedge_after_ms.map_or(NEVER, |delay| add_duration(now, delay));
                    Phase::Attempting { hedge_at }
                }
                Step::Wait(wait) if wait.cause == Cause::Attempts => {
                    Phase::Attempting { hedge_at: add_duration(now, wait.ms) }
                }
                Step::Wait(wait) => Phase::Waiting {
                    until: add_duration(now, wait.ms),
                    is_queued: wait.cause == Cause::Queue,
                },
                Step::End(ending) => {
                    future.set(None);
                    self.boxed_attempts.clear();
                    Phase::Ended(ending)
                }
            };
        }
    }

    #[inline]
    fn start_attempt(
        &mut self,
        attempt: Attempt,
        operation: &mut impl FnMut(Attempt) -> F,
        mut future: Pin<&mut Option<F>>,
    ) {
        let mut active = self.call.open_attempt(&attempt);
        if self.inline_attempt.is_none() {
            active.enter::<L, _>(|| future.set(Some(operation(attempt))));
            self.inline_attempt = Some(active);
        } else {
            let boxed = active.enter::<L, _>(|| Box::pin(operation(attempt)));
            self.boxed_attempts.push((active, boxed));
        }
    }

    /// Removes and returns the first attempt that has finished.
    #[inline]
    fn poll_attempts(
        &mut self,
        mut future: Pin<&mut Option<F>>,
        context: &mut Context<'_>,
    ) -> Poll<(ActiveAttempt, F::Output)> {
        if let (Some(attempt), Some(inner)) = (&mut self.inline_attempt, future.as_mut().as_pin_mut())
            && let Poll::Ready(result) = attempt.enter::<L, _>(|| inner.poll(context))
            && let Some(attempt) = self.inline_attempt.take()
        {
            future.set(None);
            return Poll::Ready((attempt, result));
        }
        for (index, (attempt, future)) in self.boxed_attempts.iter_mut().enumerate() {
            if let Poll::Ready(result) = attempt.enter::<L, _>(|| future.as_mut().poll(context)) {
                return Poll::Ready((self.boxed_attempts.remove(index).0, result));
            }
        }
        Poll::Pending
    }

    fn find_first_deadline(&self) -> u64 {
        let attempts =
            self.inline_attempt.iter().chain(self.boxed_attempts.iter().map(|(attempt, _)| attempt));
        attempts.map(ActiveAttempt::get_deadline).min().unwrap_or(NEVER)
    }

    #[cold]
    fn remove_expired_attempt(&mut self, now: u64, mut future: Pin<&mut Option<F>>) -> Option<ActiveAttempt> {
        if let Some(attempt) = self.inline_attempt.take_if(|attempt| attempt.get_deadline() <= now) {
            future.set(None);
            return Some(attempt);
        }
        let index = self.boxed_attempts.iter().position(|(attempt, _)| attempt.get_deadline() <= now)?;
        Some(self.boxed_attempts.remove(index).0)
    }

    #[inline]
    fn poll_timer<S: Future<Output = ()>>(
        &mut self,
        instant: u64,
        mut timer: Pin<&mut Option<S>>,
        create_timer: &impl Fn(u64, u64) -> Option<S>,
        context: &mut Context<'_>,
    ) -> Poll<()> {
        if instant == NEVER {
            return Poll::Pending;
        }
        if core::mem::replace(&mut self.timer_at, instant) != instant {
            timer.set(create_timer(instant, self.call.now));
            if timer.is_none() {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        if let Some(timer) = timer.as_pin_mut() {
            ready!(timer.poll(context));
        }
        self.timer_at = NEVER;
        Poll::Ready(())
    }
}
