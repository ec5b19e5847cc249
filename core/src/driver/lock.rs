use core::borrow::Borrow;
use core::task::Waker;

#[cfg(feature = "std")]
use super::name::Name;
use crate::bindings::FastPathState;
use crate::components::{Attachments, Permit};
use crate::{Config, Policy, State, Step, Ticket};

/// The wakers of calls that are queued for a permit.
pub trait Waiters {
    /// Wake `waker` when `permit` is granted.
    fn watch(&mut self, permit: Permit, waker: &Waker);
    /// `permit` is granted.
    fn wake(&mut self, permit: Permit);
    /// Its call has left the queue.
    fn forget(&mut self, permit: Permit);
}

/// Exclusive access to a policy. It is never held while an attempt or a listener runs.
pub trait Lock {
    /// The policy's config, or a reference to it.
    type Config: Borrow<Config>;
    /// The policy's attachments.
    type Attachments: Attachments;
    /// Kept under the same lock, so that no wake is missed.
    type Waiters: Waiters;

    /// Runs `action` under the lock.
    fn lock<R>(
        &self,
        action: impl FnOnce(&mut Policy<Self::Config, Self::Attachments>, &mut Self::Waiters) -> R,
    ) -> R;

    /// Receives each step and each state change of the breaker.
    fn notify(&self, notice: Notice);

    /// The policy's fast-path state, if this lock can read it without locking.
    #[doc(hidden)]
    #[inline]
    fn fast_path_state(&self) -> Option<FastPathState> {
        None
    }

    /// Counts a success on the fast path if possible, and returns whether it did.
    #[doc(hidden)]
    #[inline]
    fn count_success(&self, _ticket: Ticket, _now: u64) -> bool {
        false
    }

    /// Whether this lock has a fast path. If not, firmware links no code for one.
    #[doc(hidden)]
    const HAS_FAST_PATH: bool = false;

    /// Whether its calls take part in [scopes](crate::scope), which need a clock with the host's origin.
    #[doc(hidden)]
    const HAS_SCOPES: bool = false;

    /// A number that identifies the policy among those that exist.
    #[doc(hidden)]
    #[inline]
    fn get_id(&self) -> usize {
        0
    }

    /// The policy's name, for errors and events.
    #[doc(hidden)]
    #[cfg(feature = "std")]
    #[inline]
    fn get_name(&self) -> &Name {
        &Name::DEFAULT
    }

    /// The most severe state among the policies of its HTTP origins.
    #[doc(hidden)]
    #[inline]
    fn compute_origin_state(&self, _now: u64) -> State {
        State::Closed
    }
}

/// An event for a listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Notice {
    /// A call took a step.
    Step(Step),
    /// The breaker changed state.
    Breaker {
        /// The old state.
        from: State,
        /// The new one.
        to: State,
    },
}
