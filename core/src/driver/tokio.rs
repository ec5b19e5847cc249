//! The driver for tokio.
//!
//! ```
//! use yanagi::Retryable;
//! use yanagi::driver::tokio::Policy;
//!
//! async fn read_stock() -> std::io::Result<u32> {
//!     Ok(12)
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let stock = Policy::builder().name("stock").max_attempts(3).build()?;
//! assert_eq!(read_stock.retry(&stock).idempotent().await?, 12);
//! # Ok(())
//! # }
//! ```

use core::fmt::Debug;
use core::pin::{Pin, pin};
use core::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tokio::task::{Unconstrained, unconstrained};
use tokio::time::{Sleep, sleep_until};

use super::active_call::ActiveCall;
use super::classifier::{Classifier, Function};
use super::hedged::CallLoop;
use super::retry::{Undeclared, Values};
use super::{Classification, Clock, Error, Retry, Shared, Threads, Timer};
use crate::{Attempt, CallOptions, Ending, Step, tokio_time};

/// A policy for tokio tasks. Its clones share one breaker and one budget.
pub type Policy = Shared<Threads, TokioClock>;

/// Tokio's clock, which tests can pause.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TokioClock;

impl Clock for TokioClock {
    #[inline]
    fn now(&self) -> u64 {
        tokio_time::now_ms()
    }
}

impl Timer for TokioClock {
    async fn at(&self, instant: u64) {
        match create_timer(instant, self.now()) {
            Some(timer) => timer.await,
            None => tokio::task::yield_now().await,
        }
    }
}

/// Returns `None` for a wait of 0 ms, which must still yield to other tasks. The timer is unconstrained because an
/// attempt that uses the task's whole budget would otherwise never time out.
#[inline]
fn create_timer(instant: u64, now: u64) -> Option<Unconstrained<Sleep>> {
    (instant > now).then(|| unconstrained(sleep_until(tokio_time::convert_to_instant(instant))))
}

impl Policy {
    /// Calls `operation` under the policy, with hedging if it is enabled. `classify` maps each error to an
    /// outcome. Attempts that time out, or are in progress when the call ends, are dropped.
    ///
    /// # Errors
    ///
    /// The last attempt's error or timeout, or the rejection if no attempt ran.
    #[inline]
    pub fn run<T, E: Debug, R: Classification<T>, F: Future<Output = Result<T, E>>>(
        &self,
        options: CallOptions,
        operation: impl FnMut(Attempt) -> F,
        classify: impl FnMut(&E) -> R,
    ) -> impl Future<Output = Result<T, Error<E>>> {
        CallFuture::new(self, options.keeps_permit(false), true, operation, Function(classify))
    }

    /// Like [`run_in_turn`](Self::run_in_turn), but its future is `Send`. Each attempt receives `resource`, such as
    /// a connection, and `operation` may also capture shared references.
    ///
    /// ```
    /// use yanagi::{CallOptions, Outcome};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// let task = tokio::spawn(async {
    ///     let (policy, mut connection) = (yanagi::driver::tokio::Policy::default(), Vec::new());
    ///     let send = async |connection: &mut Vec<u32>, attempt: yanagi::Attempt| Ok(connection.push(attempt.number));
    ///     policy.run_with(&mut connection, CallOptions::new(), send, |()| Outcome::Transient).await
    /// });
    /// assert!(task.await.unwrap().is_ok());
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The last attempt's error or timeout, or the rejection if no attempt ran.
    #[expect(clippy::manual_async_fn, reason = "the compiler cannot infer `Send` at the call site")]
    pub fn run_with<C: Send + ?Sized, T: Send, E: Debug + Send, R: Classification<T>, F>(
        &self,
        resource: &mut C,
        options: CallOptions,
        mut operation: F,
        classify: impl FnMut(&E) -> R + Send,
    ) -> impl Future<Output = Result<T, Error<E>>> + Send
    where
        F: AsyncFnMut(&mut C, Attempt) -> Result<T, E>
            + for<'a> sealed::Borrowing<'a, C, Result<T, E>>
            + Send,
    {
        async move {
            let (mut call, mut classifier) = (ActiveCall::new(self, ()), Function(classify));
            let mut step = call.start(options.asynchronous(true).keeps_permit(false));
            loop {
                step = match step {
                    Step::Attempt(attempt) => {
                        let mut active = call.open_attempt(&attempt);
                        let result = {
                            let future = pin!(operation.start(resource, attempt));
                            self.run_attempt(&mut active, future).await
                        };
                        call.report(active, result, &mut classifier)
                    }
                    Step::Wait(wait) => call.wait(wait).await,
                    Step::End(ending) => return call.finish(ending),
                };
            }
        }
    }
}

/// Adds [`retry`](Self::retry) to asynchronous functions and closures.
pub trait Retryable<T, E, F: Future<Output = Result<T, E>>>: FnMut() -> F + Sized {
    /// Prepares a call of this function under `policy`. Declare what is safe to retry, then await it.
    fn retry(self, policy: &Policy) -> Retry<'_, TokioClock, Self, T, E, Undeclared, Values> {
        Retry::new(policy, self)
    }
}

impl<T, E, F: Future<Output = Result<T, E>>, O: FnMut() -> F> Retryable<T, E, F> for O {}

impl<'a, O: FnMut() -> F, F: Future<Output = Result<T, E>>, T, E, C, V> IntoFuture
    for Retry<'a, TokioClock, O, T, E, C, V>
where
    (C, V): Classifier<T, E>,
{
    type Output = Result<T, Error<E>>;
    type IntoFuture = CallFuture<'a, sealed::Nullary<O>, (C, V), F, T, E>;

    #[inline]
    fn into_future(self) -> Self::IntoFuture {
        let options = self.options.keeps_permit(false);
        CallFuture::new(self.policy, options, true, sealed::Nullary(self.operation), self.classifier)
    }
}

pin_project! {
    /// A call in progress. Dropping it cancels the call.
    #[must_use = "a future does nothing unless it is awaited"]
    pub struct CallFuture<'a, O, C, F, T, E> {
        #[pin]
        future: Option<F>,
        #[pin]
        timer: Option<Unconstrained<Sleep>>,
        call_loop: CallLoop<'a, Threads, TokioClock, C, F, T, E>,
        operation: O,
    }
}

impl<'a, O: sealed::Operation<F>, C: Classifier<T, E>, F: Future<Output = Result<T, E>>, T, E>
    CallFuture<'a, O, C, F, T, E>
{
    #[inline]
    pub(crate) fn new(
        policy: &'a Policy,
        options: CallOptions,
        can_hedge: bool,
        operation: O,
        classifier: C,
    ) -> Self {
        Self {
            future: None,
            timer: None,
            call_loop: CallLoop::new(policy, options, can_hedge, classifier),
            operation,
        }
    }

    /// Polls the call, and passes it to `finish` once it has ended.
    #[inline]
    pub(crate) fn poll_with<R>(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        finish: impl FnOnce(&mut ActiveCall<'a, Threads, TokioClock, Option<crate::Hedges>, T, E>, Ending) -> R,
    ) -> Poll<R> {
        let this = self.project();
        let mut operation = |attempt| this.operation.start(attempt);
        let ending =
            ready!(this.call_loop.poll(&mut operation, this.future, this.timer, create_timer, context));
        Poll::Ready(finish(&mut this.call_loop.call, ending))
    }
}

impl<O: sealed::Operation<F>, C: Classifier<T, E>, F: Future<Output = Result<T, E>>, T, E> Future
    for CallFuture<'_, O, C, F, T, E>
{
    type Output = Result<T, Error<E>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_with(context, ActiveCall::finish)
    }
}

mod sealed {
    use crate::Attempt;

    pub trait Operation<F> {
        fn start(&mut self, attempt: Attempt) -> F;
    }

    impl<F, O: FnMut(Attempt) -> F> Operation<F> for O {
        #[inline]
        fn start(&mut self, attempt: Attempt) -> F {
            self(attempt)
        }
    }

    /// An operation that takes no argument.
    pub struct Nullary<O>(pub(super) O);

    impl<F, O: FnMut() -> F> Operation<F> for Nullary<O> {
        #[inline]
        fn start(&mut self, _: Attempt) -> F {
            self.0()
        }
    }

    /// Names the future of an asynchronous closure, so that it can be bounded by `Send`. `Bound` limits `'a` to
    /// lifetimes that `C` outlives.
    pub trait Borrowing<'a, C: ?Sized + 'a, R, Bound = &'a mut C> {
        type Future: Future<Output = R> + Send;
        fn start(&mut self, resource: &'a mut C, attempt: Attempt) -> Self::Future;
    }

    impl<'a, C: ?Sized + 'a, R, F: Future<Output = R> + Send, O: FnMut(&'a mut C, Attempt) -> F>
        Borrowing<'a, C, R> for O
    {
        type Future = F;

        fn start(&mut self, resource: &'a mut C, attempt: Attempt) -> F {
            self(resource, attempt)
        }
    }
}
