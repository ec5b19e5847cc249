//! The asynchronous call loop for attempts that borrow mutably, and so cannot overlap.

use core::fmt::Debug;
use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::Poll;

use super::active_call::{ActiveAttempt, ActiveCall, is_queued};
use super::classifier::{Classifier, Function};
use super::{Classification, Error, Lock, Shared, Timer};
use crate::time::add_duration;
use crate::{Attempt, CallOptions, Cause, Step, Wait};

impl<L: Lock, K: Timer> Shared<L, K> {
    /// Calls `operation` under the policy, one attempt at a time, so that it may borrow a socket or a radio.
    /// `classify` maps each error to an outcome. An attempt that times out is dropped.
    ///
    /// The compiler cannot prove that the future of a borrowing closure is `Send`. In a spawned tokio task, use
    /// `run_with`.
    ///
    /// # Errors
    ///
    /// The last attempt's error or timeout, or the rejection if no attempt ran.
    pub fn run_in_turn<T, E: Debug, R: Classification<T>>(
        &self,
        options: CallOptions,
        operation: impl AsyncFnMut(Attempt) -> Result<T, E>,
        classify: impl FnMut(&E) -> R,
    ) -> impl Future<Output = Result<T, Error<E>>> {
        self.run_sequentially(options, operation, Function(classify))
    }

    pub(super) async fn run_sequentially<T, E>(
        &self,
        options: CallOptions,
        mut operation: impl AsyncFnMut(Attempt) -> Result<T, E>,
        mut classifier: impl Classifier<T, E>,
    ) -> Result<T, Error<E>> {
        let mut call = ActiveCall::new(self, ());
        let mut step = call.start(options.asynchronous(true).keeps_permit(false));
        loop {
            step = match step {
                Step::Attempt(attempt) => {
                    let mut active = call.open_attempt(&attempt);
                    let result = {
                        let future = pin!(async { operation(attempt).await });
                        self.run_attempt(&mut active, future).await
                    };
                    call.report(active, result, &mut classifier)
                }
                Step::Wait(wait) => call.wait(wait).await,
                Step::End(ending) => return call.finish(ending),
            };
        }
    }

    /// The output of `future`, or `None` if `attempt` times out first. A future that never suspends creates no
    /// timer.
    pub(super) async fn run_attempt<F: Future>(
        &self,
        attempt: &mut ActiveAttempt,
        mut future: Pin<&mut F>,
    ) -> Option<F::Output> {
        let deadline = attempt.get_deadline();
        let mut timer = pin!(async { self.clock.at(deadline).await });
        poll_fn(|context| match attempt.enter::<L, _>(|| future.as_mut().poll(context)) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => timer.as_mut().poll(context).map(|()| None),
        })
        .await
    }
}

impl<L: Lock, K: Timer, T, E> ActiveCall<'_, L, K, (), T, E> {
    pub(super) async fn wait(&mut self, wait: Wait) -> Step {
        let mut timer = pin!(self.shared.clock.at(add_duration(self.now, wait.ms)));
        if wait.cause != Cause::Queue {
            timer.await;
            return self.resume(None);
        }
        poll_fn(|context| {
            let due = timer.as_mut().poll(context).is_ready();
            let step = self.resume(Some(context.waker()));
            if due || !is_queued(&step) { Poll::Ready(step) } else { Poll::Pending }
        })
        .await
    }
}
