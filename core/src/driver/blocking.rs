//! The driver for code that blocks.
//!
//! ```
//! use yanagi::BlockingRetryable;
//! use yanagi::driver::blocking::Policy;
//!
//! let disk = Policy::default();
//! let read = || std::env::current_dir();
//! let directory = read.retry(&disk).when(|error| error.kind() == std::io::ErrorKind::Interrupted).call()?;
//! assert!(directory.is_absolute());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::fmt::Debug;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::active_call::{ActiveCall, is_queued};
use super::classifier::{Classifier, Function};
use super::retry::{Undeclared, Values};
use super::{Classification, Clock, Error, Lock, Retry, Shared, Threads};
use crate::{Attempt, CallOptions, Cause, Step, Wait, host};

/// A policy for threads. Its clones share one breaker and one budget.
///
/// ```
/// use yanagi::driver::blocking::Policy;
/// use yanagi::{CallOptions, Config, Outcome};
///
/// let stock = Policy::new(Config::DEFAULT);
/// let count = stock.call(CallOptions::new(), |_attempt| "12".parse::<u32>(), |_error| Outcome::Permanent);
/// assert_eq!(count, Ok(12));
/// ```
pub type Policy = Shared<Threads, SystemClock>;

/// A clock that a thread can wait on.
pub trait Sleep: Clock {
    /// Blocks for `ms`. It may return early, and must if the thread is unparked.
    fn sleep(&self, ms: u32);
}

/// The operating system's monotonic clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    const SKIPS_ZERO_WAIT: bool = true;

    #[inline]
    fn now(&self) -> u64 {
        host::now_ms()
    }

    #[inline]
    fn coarse(&self) -> u64 {
        host::coarse_now_ms()
    }
}

impl Sleep for SystemClock {
    fn sleep(&self, ms: u32) {
        // Parking for 0 ms still incurs the kernel's timer slack.
        if ms > 0 {
            thread::park_timeout(Duration::from_millis(ms.into()));
        }
    }
}

impl<L: Lock, K: Sleep> Shared<L, K> {
    /// Calls `operation` under the policy. `classify` maps each error to an outcome.
    ///
    /// Blocking code cannot be interrupted, so `operation` receives its timeout, and a success after the
    /// timeout is still returned. If it panics, the call is cancelled.
    ///
    /// # Errors
    ///
    /// The last attempt's error, or the rejection if no attempt ran.
    #[inline]
    pub fn call<T, E: Debug, R: Classification<T>>(
        &self,
        options: CallOptions,
        operation: impl FnMut(Attempt) -> Result<T, E>,
        classify: impl FnMut(&E) -> R,
    ) -> Result<T, Error<E>> {
        self.call_blocking(options, operation, Function(classify))
    }

    #[inline]
    fn call_blocking<T, E>(
        &self,
        options: CallOptions,
        mut operation: impl FnMut(Attempt) -> Result<T, E>,
        mut classifier: impl Classifier<T, E>,
    ) -> Result<T, Error<E>> {
        let mut call = ActiveCall::new(self, ());
        let mut step = call.start(options.keeps_permit(false));
        loop {
            step = match step {
                Step::Attempt(attempt) => {
                    let mut active = call.open_attempt(&attempt);
                    let result = active.enter::<L, _>(|| operation(attempt));
                    call.report(active, Some(result), &mut classifier)
                }
                Step::Wait(wait) => self.sleep_until_resume(wait, &mut call),
                Step::End(ending) => return call.finish(ending),
            };
        }
    }

    #[cold]
    fn sleep_until_resume<T, E>(&self, wait: Wait, call: &mut ActiveCall<L, K, (), T, E>) -> Step {
        if wait.cause != Cause::Queue {
            self.clock.sleep(wait.ms);
            return call.resume(None);
        }
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            match call.resume(Some(&waker)) {
                step @ Step::Wait(wait) if is_queued(&step) => self.clock.sleep(wait.ms),
                step => return step,
            }
        }
    }
}

/// Adds [`retry`](Self::retry) to functions and closures that block.
pub trait BlockingRetryable<T, E>: FnMut() -> Result<T, E> + Sized {
    /// Prepares a call of this function under `policy`. Declare what is safe to retry, then [`call`](Retry::call).
    fn retry<K: Sleep>(self, policy: &Shared<Threads, K>) -> Retry<'_, K, Self, T, E, Undeclared, Values> {
        Retry::new(policy, self)
    }
}

impl<T, E, F: FnMut() -> Result<T, E>> BlockingRetryable<T, E> for F {}

impl<K: Sleep, F: FnMut() -> Result<T, E>, T, E, C, V> Retry<'_, K, F, T, E, C, V> {
    /// Makes the call.
    ///
    /// # Errors
    ///
    /// The last attempt's error, or the rejection if no attempt ran.
    #[inline]
    pub fn call(mut self) -> Result<T, Error<E>>
    where
        (C, V): Classifier<T, E>,
    {
        self.policy.call_blocking(self.options, |_| (self.operation)(), self.classifier)
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
