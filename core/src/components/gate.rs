//! The interface between a policy and the state that it shares with other processes.
//!
//! It passes only integers, so that the implementation may be in another WebAssembly module.

use core::convert::Infallible;

use super::Route;
use crate::named_enum;

/// An attempt that is about to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check {
    /// What it charges to `rate.cost_limit`.
    pub cost: u32,
    /// What it asks of the dependency.
    pub route: Route,
    /// The longest wait that its deadline allows.
    pub max_wait_ms: u32,
    /// A hedge never waits, and is never a probe.
    pub is_hedge: bool,
}

/// What a [`Gate`] keeps in a call between two checks. It is zero for a call that is not waiting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waiter(pub [u32; 2]);

named_enum! {
    /// What a call must do before its attempt.
    VerdictKind {
        /// Ask the policy's own breaker.
        Allow = 0 "allow",
        /// Start the attempt as a probe.
        Probe = 1 "probe",
        /// Start the attempt although the breaker is open, since its route has not failed.
        Bypass = 2 "bypass",
        /// Wait for the store, and check again as soon as it has replied.
        Store = 3 "store",
        /// Wait for the rate limit.
        Rate = 4 "rate",
        /// Wait for a shared pause, with jitter.
        Pause = 5 "pause",
        /// End the call, since the rate limit or the pause outlasts its deadline.
        Limited = 6 "limited",
        /// The breaker is open.
        Open = 7 "open",
        /// End the call, since the host has no room for a member for its limit key.
        Overloaded = 8 "overloaded",
    }
}

/// The result of a [`Check`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// What to do.
    pub kind: VerdictKind,
    /// The wait, or zero if the attempt may start.
    pub ms: u32,
}

named_enum! {
    /// How an attempt counts for a breaker.
    CompletionKind {
        /// The dependency is healthy.
        Success = 0 "success",
        /// The dependency failed.
        Failure = 1 "failure",
        /// The attempt shows neither.
        Neutral = 2 "neutral",
    }
}

/// An attempt that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// How it counts.
    pub kind: CompletionKind,
    /// What it asked of the dependency.
    pub route: Route,
    /// When it started.
    pub started_at: u64,
    /// How long every call must pause, or zero.
    pub pause_ms: u32,
}

/// Admits the attempts of a shared policy. It replaces the policy's own rate limit and pause, and comes before
/// its own breaker. `fleet::Members` implements it.
pub trait Gate {
    /// Decides whether an attempt may start. Only [`Store`](VerdictKind::Store) and
    /// [`Rate`](VerdictKind::Rate) leave the call waiting, with its state in `waiter`.
    fn check(&mut self, check: Check, waiter: &mut Waiter, now: u64) -> Verdict;

    /// Removes a waiting call of this `cost` that has ended.
    fn leave(&mut self, waiter: Waiter, cost: u32);

    /// Charges an attempt that starts at `now`.
    fn record_attempt(&mut self, cost: u32, route: Route, now: u64);

    /// Counts an attempt that ended at `now`.
    fn record_outcome(&mut self, completion: Completion, now: u64);

    /// Adds `delta` to the cost of an attempt that started at `charged_at`.
    fn correct_cost(&mut self, delta: i64, charged_at: u64, now: u64);

    /// Names the limit key of the calls that follow, by its digest. Zero means none.
    fn select_key(&mut self, _key: u64, _now: u64) {}

    /// If the shared breaker has changed since the last poll, how long it stays open: zero if it is closed, and
    /// [`UNLIMITED`](crate::UNLIMITED) if it is held open.
    fn poll_state(&mut self, now: u64) -> Option<u32>;
}

/// The gate of a policy that cannot be shared.
impl Gate for Infallible {
    fn check(&mut self, _: Check, _: &mut Waiter, _: u64) -> Verdict {
        match *self {}
    }

    fn leave(&mut self, _: Waiter, _: u32) {}

    fn record_attempt(&mut self, _: u32, _: Route, _: u64) {}

    fn record_outcome(&mut self, _: Completion, _: u64) {}

    fn correct_cost(&mut self, _: i64, _: u64, _: u64) {}

    fn poll_state(&mut self, _: u64) -> Option<u32> {
        None
    }
}
