use super::{Lock, Notice, Waiters};
use crate::{Event, Policy, State};

/// A source of monotonic milliseconds.
pub trait Clock {
    /// The time.
    fn now(&self) -> u64;

    /// The time for the success path, which accepts a few milliseconds of lag for a faster read.
    #[inline]
    fn coarse(&self) -> u64 {
        self.now()
    }

    /// Whether a backoff of 0 ms does nothing, so that the retry can start under the same lock.
    #[doc(hidden)]
    const SKIPS_ZERO_WAIT: bool = false;
}

/// A clock that tasks can wait on.
pub trait Timer: Clock {
    /// Finishes once [`now`](Clock::now) has reached `instant`, which may be `u64::MAX`.
    fn at(&self, instant: u64) -> impl Future<Output = ()>;
}

/// A policy that many threads or tasks call through.
#[derive(Clone, Debug)]
pub struct Shared<L, K> {
    pub(super) lock: L,
    pub(super) clock: K,
}

impl<L: Lock, K: Clock> Shared<L, K> {
    /// Creates a policy from a lock and a clock.
    pub const fn from_parts(lock: L, clock: K) -> Self {
        Self { lock, clock }
    }

    /// The state of the breaker. For an HTTP client, that of the least healthy origin.
    pub fn state(&self) -> State {
        let now = self.clock.now();
        self.with(|policy, _| policy.state(now)).max_by_severity(self.lock.compute_origin_state(now))
    }

    /// Runs `action` on the policy under its lock, with the time: to open or reset the breaker, read
    /// counters, reconfigure, or take a snapshot.
    pub fn with<R>(&self, action: impl FnOnce(&mut Policy<L::Config, L::Attachments>, u64) -> R) -> R {
        let now = self.clock.now();
        self.lock_and_dispatch(|policy, _| action(policy, now))
    }

    #[inline]
    pub(super) fn lock_and_dispatch<R>(
        &self,
        action: impl FnOnce(&mut Policy<L::Config, L::Attachments>, &mut L::Waiters) -> R,
    ) -> R {
        let mut change = None;
        let result = self.lock.lock(|policy, waiters| {
            let result = action(policy, waiters);
            while let Some(event) = policy.take_event() {
                match event {
                    Event::Breaker { from, to } => change = Some(Notice::Breaker { from, to }),
                    Event::Wake(permit) => waiters.wake(permit),
                }
            }
            result
        });
        if let Some(change) = change {
            #[cfg(feature = "tracing")]
            super::tracing::emit_notice(self.lock.get_name(), change);
            self.lock.notify(change);
        }
        result
    }
}
