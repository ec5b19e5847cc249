//! The driver for embassy-time. The firmware chooses the time driver, timer queue and tick rate.
//!
//! ```no_run
//! use embassy_sync::blocking_mutex::raw::NoopRawMutex;
//! use yanagi::driver::embassy;
//! use yanagi::{CallOptions, Config, Outcome};
//!
//! # async fn publish() -> Result<(), ()> { Ok(()) }
//! async fn send_reading(seed: u64) -> bool {
//!     let policy = embassy::Policy::<NoopRawMutex>::share(yanagi::Policy::new(&Config::DEFAULT, seed));
//!     policy.run(CallOptions::new(), async |_| publish().await, |_| Outcome::Transient).await.is_ok()
//! }
//! ```

use core::borrow::Borrow;
use core::cell::RefCell;
use core::task::Waker;

use embassy_sync::blocking_mutex::Mutex;
use embassy_sync::blocking_mutex::raw::RawMutex;
use embassy_sync::waitqueue::MultiWakerRegistration;
use embassy_time::{Duration, Instant};

use super::classifier::Opaque;
use super::{Clock, Error, Lock, Notice, Shared, Timer, Waiters};
use crate::components::{Attachments, Permit};
use crate::{Attempt, CallOptions, Config, Report};

/// A policy for embassy tasks. `M` says which executors may share it, as for embassy's own types.
pub type Policy<M, C = &'static Config, A = ()> = Shared<Tasks<M, C, A>, EmbassyClock>;

/// With more tasks than this in the queue, they are woken more often than they need to be.
type QueuedTasks = MultiWakerRegistration<8>;

type LockedState<C, A> = (crate::Policy<C, A>, QueuedTasks);

/// The [`Lock`] for embassy tasks.
pub struct Tasks<M: RawMutex, C, A> {
    state: Mutex<M, RefCell<LockedState<C, A>>>,
    listener: Option<fn(Notice)>,
}

impl<M: RawMutex, C: Borrow<Config>, A: Attachments> Policy<M, C, A> {
    /// Makes `policy` shareable between tasks.
    pub const fn share(policy: crate::Policy<C, A>) -> Self {
        let state = Mutex::new(RefCell::new((policy, QueuedTasks::new())));
        Self::from_parts(Tasks { state, listener: None }, EmbassyClock)
    }

    /// Calls `listener` for each step and each state change of the breaker. It may call the policy.
    pub const fn listen(mut self, listener: fn(Notice)) -> Self {
        self.lock.listener = Some(listener);
        self
    }

    /// Calls `operation` under the policy: see [`run_in_turn`](Self::run_in_turn).
    pub fn run<T, E, R: Into<Report>>(
        &self,
        options: CallOptions,
        operation: impl AsyncFnMut(Attempt) -> Result<T, E>,
        classify: impl FnMut(&E) -> R,
    ) -> impl Future<Output = Result<T, Error<E>>> {
        self.run_sequentially(options, operation, Opaque(classify))
    }
}

impl<M: RawMutex, C: Borrow<Config>, A: Attachments> Lock for Tasks<M, C, A> {
    type Config = C;
    type Attachments = A;
    type Waiters = QueuedTasks;

    fn lock<R>(&self, action: impl FnOnce(&mut crate::Policy<C, A>, &mut QueuedTasks) -> R) -> R {
        self.state.lock(|state| {
            let (policy, waiters) = &mut *state.borrow_mut();
            action(policy, waiters)
        })
    }

    fn notify(&self, notice: Notice) {
        if let Some(listener) = self.listener {
            listener(notice);
        }
    }
}

/// Every queued task is woken, and all but one find that they are still queued.
impl Waiters for QueuedTasks {
    fn watch(&mut self, _: Permit, waker: &Waker) {
        self.register(waker);
    }

    fn wake(&mut self, _: Permit) {
        Self::wake(self);
    }

    fn forget(&mut self, _: Permit) {}
}

/// The clock of embassy-time.
#[derive(Clone, Copy, Debug, Default)]
pub struct EmbassyClock;

impl Clock for EmbassyClock {
    fn now(&self) -> u64 {
        Instant::now().as_millis()
    }
}

impl Timer for EmbassyClock {
    async fn at(&self, instant: u64) {
        // A duration rounds up to the next tick, where an instant would round down and wake too soon.
        match Duration::try_from_millis(instant).filter(|_| instant != u64::MAX) {
            Some(since_boot) => embassy_time::Timer::at(Instant::from_ticks(since_boot.as_ticks())).await,
            None => core::future::pending().await,
        }
    }
}
