//! The call loop, which composes the components.

mod admission;
mod call;
#[cfg(feature = "alloc")]
mod call_limits;
mod call_snapshot;
mod classify;
mod engine;
pub(crate) mod fast_path;
mod hedge;
mod manage;
mod nested;
mod options;
mod outage;
mod polling;
mod readiness;
mod retry;
mod shared;
mod stream;
mod throttle;

use core::borrow::Borrow;

use crate::components::Attachments;
use crate::time::MonotonicTime;
use crate::{Breaker, Budget, Config, Event, Report, Rng, Step};
pub use call::{Call, Hedges, Overlap};
#[cfg(feature = "alloc")]
pub use call_limits::CallLimits;
pub use classify::{FinishedAttempt, ResultKind};
use engine::Engine;
pub use manage::Unsupported;
pub use nested::{NestedCalls, ScopeKind};
pub use options::CallOptions;
use outage::Outage;
pub use polling::{Polling, PollingStep};
pub use stream::Stream;

/// The health of one dependency, and the rules for calling it.
///
/// [`start`](Self::start) a call, then do what each [`Step`] says: run an attempt and
/// [`report`](Self::report) it, or wait and [`resume`](Self::resume), until the call ends.
/// [`cancel`](Self::cancel) ends it early. Many calls may be in progress at once; to share a policy
/// between threads, hold a lock around each method and never around the attempt.
///
/// `now` is monotonic milliseconds from any origin. A time lower than one already seen counts as
/// that one.
///
/// `C` is a [`Config`] or a reference to one, and `A` is its [attachments](crate::components).
///
/// ```
/// use yanagi::{Call, CallOptions, Config, Outcome, Policy, Reason, Step};
///
/// let mut policy = Policy::new(&Config::DEFAULT, 7);
/// let (mut call, mut now) = (Call::new(), 0);
/// let mut step = policy.start(&mut call, CallOptions::new(), now);
/// let ending = loop {
///     step = match step {
///         Step::Attempt(attempt) => {
///             let outcome = if attempt.number < 3 { Outcome::Transient } else { Outcome::Success };
///             policy.report(&mut call, attempt.number, outcome.into(), now)
///         }
///         Step::Wait(wait) => {
///             now += u64::from(wait.ms);
///             policy.resume(&mut call, now)
///         }
///         Step::End(ending) => break ending,
///     };
/// };
/// assert_eq!((ending.reason, ending.attempts), (Reason::Success, 3));
/// ```
#[derive(Clone, Debug)]
// The layout must not depend on a zero-sized `A`: the C library casts between them.
#[repr(C)]
pub struct Policy<C = Config, A = ()> {
    health: Health,
    config: C,
    attachments: A,
}

#[derive(Clone, Debug)]
struct Health {
    clock: MonotonicTime,
    rng: Rng,
    budget: Budget,
    breaker: Breaker,
    outage: Outage,
}

impl<C: Borrow<Config>> Policy<C> {
    /// A policy with no attachments. Give each process or device its own `seed`.
    #[inline(always)]
    pub fn new(config: C, seed: u64) -> Self {
        let budget = Budget::new(config.borrow());
        let health = Health {
            clock: MonotonicTime(0),
            rng: Rng::new(seed),
            budget,
            breaker: Breaker::new(),
            outage: Outage::new(0),
        };
        Self { health, config, attachments: () }
    }
}

impl<C: Borrow<Config>, A: Attachments> Policy<C, A> {
    /// The same policy with these attachments. Attach them while no call is in progress.
    pub fn attach<B: Attachments>(self, attachments: B) -> Policy<C, B> {
        Policy { health: self.health, config: self.config, attachments }
    }

    /// Starts a call, overwriting whatever `call` held.
    #[inline]
    pub fn start<H: Overlap>(&mut self, call: &mut Call<H>, options: CallOptions, now: u64) -> Step {
        self.create_engine(call, now).start(options)
    }

    /// Reports the outcome of attempt number `attempt`. Once a call has ended, this returns its ending again.
    #[inline]
    pub fn report<H: Overlap>(&mut self, call: &mut Call<H>, attempt: u32, report: Report, now: u64) -> Step {
        self.create_engine(call, now).report(attempt, report)
    }

    /// Resumes a call after a wait, or when a hedge is due. If called early, it returns the remaining wait.
    pub fn resume<H: Overlap>(&mut self, call: &mut Call<H>, now: u64) -> Step {
        self.create_engine(call, now).resume()
    }

    /// Cancels a call. The step is always an ending.
    pub fn cancel<H: Overlap>(&mut self, call: &mut Call<H>, now: u64) -> Step {
        self.create_engine(call, now).cancel()
    }

    /// The next event, if any. Drain them after every other method: only an event wakes a queued call.
    #[inline]
    pub fn take_event(&mut self) -> Option<Event> {
        self.health.breaker.take_event().or_else(|| {
            #[cfg(feature = "alloc")]
            if let Some(permit) =
                self.attachments.limit_keys().and_then(|(keys, _)| keys.woken_permits.pop_front())
            {
                return Some(Event::Wake(permit));
            }
            self.attachments
                .concurrency()?
                .grant_next_permit(self.config.borrow(), self.health.clock.0)
                .map(Event::Wake)
        })
    }

    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn create_engine<'a, H>(&'a mut self, call: &'a mut Call<H>, now: u64) -> Engine<'a, A, H> {
        let now = self.health.clock.advance(now);
        Engine {
            config: self.config.borrow(),
            health: &mut self.health,
            attachments: &mut self.attachments,
            call,
            now,
        }
    }
}
