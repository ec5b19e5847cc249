use super::CallOptions;
use crate::components::{Permit, Route};
use crate::config::MAX_HEDGES;
use crate::time::{NEVER, UNLIMITED};
use crate::{Ending, Reason, Ticket};

pub(super) const NO_ENDPOINT: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Phase {
    NotStarted,
    Queued,
    /// Until `phase_time`.
    Waiting,
    /// The latest attempt started at `phase_time` and is in progress. Earlier ones may be too.
    Attempting,
    /// Only earlier attempts are in progress.
    AwaitingEarlier,
    /// A shared policy's gate has made it wait. `phase_time` holds the gate's `Waiter`.
    AtGate,
    Ended(Reason),
}

#[derive(Clone, Copy)]
pub(super) enum Flag {
    Idempotent,
    ReadOnly,
    Guarded,
    /// The deadline is the caller's, not the policy's.
    DeadlineInherited,
    Asynchronous,
    HasFallback,
    Reentrant,
    KeepsPermit,
    /// The next retry, or the latest attempt if it is a hedge, took a token from the budget.
    TokenAcquired,
    /// The next attempt still needs a token from the budget.
    TokenPending,
    /// It is in the rate limit's queue, at the position of the same name.
    RateScheduled,
    RateOverdue,
    /// It holds a waiter slot of the outage whose id is in `generation`.
    BreakerWaiter,
    Spent,
    Unknown,
    /// The latest failed attempt reached its timeout.
    TimedOut,
}

/// An attempt in progress.
#[derive(Clone, Copy, Debug)]
pub(super) struct ActiveAttempt {
    pub(super) ticket: Ticket,
    pub(super) number: u32,
    pub(super) endpoint: u8,
    pub(super) is_hedge: bool,
}

/// The state of a call that may have several attempts in progress.
#[derive(Clone, Debug, Default)]
pub struct Hedges {
    pub(super) earlier: heapless::Vec<ActiveAttempt, { MAX_HEDGES as usize }, u8>,
    pub(super) call_started: u64,
    pub(super) next_at: u64,
    /// When the longest hint that any of its attempts received expires.
    pub(super) hint_expires_at: u64,
    pub(super) started_count: u32,
}

impl Hedges {
    /// For initialising storage.
    pub const fn new() -> Self {
        Self {
            earlier: heapless::Vec::new(),
            call_started: 0,
            next_at: NEVER,
            hint_expires_at: 0,
            started_count: 0,
        }
    }
}

/// Whether the host can overlap a call's attempts: `()` if not, [`Hedges`] if so.
pub trait Overlap {
    /// The storage for overlapping attempts, if there is any.
    fn hedges(&mut self) -> Option<&mut Hedges>;
}

impl Overlap for () {
    #[inline]
    fn hedges(&mut self) -> Option<&mut Hedges> {
        None
    }
}

impl Overlap for Hedges {
    #[inline]
    fn hedges(&mut self) -> Option<&mut Hedges> {
        Some(self)
    }
}

impl<H: Overlap> Overlap for Option<H> {
    #[inline]
    fn hedges(&mut self) -> Option<&mut Hedges> {
        self.as_mut()?.hedges()
    }
}

/// The state of one call. Use it with one [`Policy`](crate::Policy) from its start to its end;
/// after that it may be started again.
#[derive(Clone, Debug)]
pub struct Call<H = ()> {
    pub(super) deadline: u64,
    pub(super) phase_time: u64,
    pub(super) generation: u32,
    pub(super) attempts: u32,
    pub(super) previous_delay: u32,
    /// A bit for each endpoint used.
    pub(super) used_endpoints: u32,
    pub(super) permit: Permit,
    /// The client's own timeout, if it may extend the policy's, or zero.
    pub(super) client_timeout_ms: u32,
    pub(super) route: Route,
    /// The tokens that its retries have taken, which a success refunds.
    pub(super) retry_token_count: u8,
    pub(super) flags: u16,
    pub(super) endpoint: u8,
    pub(super) phase: Phase,
    /// Storage for overlapping attempts.
    pub overlap: H,
}

impl Call {
    /// A call whose attempts run one at a time. It is never hedged.
    pub const fn new() -> Self {
        Self::with(())
    }
}

impl<H: Default> Default for Call<H> {
    fn default() -> Self {
        Self::with(H::default())
    }
}

impl<H> Call<H> {
    /// A call whose attempts may overlap, if `overlap` provides storage for that.
    pub const fn with(overlap: H) -> Self {
        Self {
            deadline: 0,
            phase_time: 0,
            generation: 0,
            attempts: 0,
            previous_delay: 0,
            used_endpoints: 0,
            permit: Permit::NONE,
            client_timeout_ms: 0,
            route: Route::NONE,
            retry_token_count: 0,
            flags: 0,
            endpoint: NO_ENDPOINT,
            phase: Phase::NotStarted,
            overlap,
        }
    }

    /// How many attempts it has started.
    pub const fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Whether it has started and not yet ended.
    pub const fn is_running(&self) -> bool {
        !matches!(self.phase, Phase::NotStarted | Phase::Ended(_))
    }

    /// The permit in an [`Event::Wake`](crate::Event::Wake) for this call. Read it after each wait in the
    /// queue.
    pub const fn permit(&self) -> Permit {
        self.permit
    }

    #[inline(always)]
    pub(super) fn initialize(&mut self, options: CallOptions, deadline: u64) {
        (self.deadline, self.attempts, self.previous_delay, self.flags) = (deadline, 0, 0, 0);
        (self.used_endpoints, self.permit, self.endpoint, self.phase) =
            (0, Permit::NONE, NO_ENDPOINT, Phase::Queued);
        (self.route, self.retry_token_count) = (options.route, 0);
        self.set_flag(Flag::Asynchronous, options.asynchronous);
        self.set_flag(Flag::HasFallback, options.has_fallback);
        self.set_flag(Flag::Reentrant, options.reentrant);
        self.set_flag(Flag::KeepsPermit, options.keeps_permit);
        self.set_flag(Flag::Idempotent, options.idempotent);
        self.set_flag(Flag::ReadOnly, options.read_only);
        self.set_flag(Flag::Guarded, options.guarded);
        self.set_flag(Flag::DeadlineInherited, deadline != NEVER);
    }

    /// Applies the policy's own deadline, unless the caller's comes first.
    #[inline]
    pub(super) fn apply_deadline(&mut self, own_deadline: u64) {
        if own_deadline <= self.deadline {
            self.deadline = own_deadline;
            self.set_flag(Flag::DeadlineInherited, false);
        }
    }

    #[inline(always)]
    pub(super) const fn has_flag(&self, flag: Flag) -> bool {
        self.flags >> flag as u8 & 1 == 1
    }

    #[inline(always)]
    pub(super) const fn set_flag(&mut self, flag: Flag, on: bool) {
        self.flags = self.flags & !(1 << flag as u8) | (on as u16) << flag as u8;
    }

    /// Clears `flag`, and returns whether it was set.
    #[inline(always)]
    pub(super) const fn take_flag(&mut self, flag: Flag) -> bool {
        let was_set = self.has_flag(flag);
        self.set_flag(flag, false);
        was_set
    }

    #[inline]
    pub(super) const fn get_latest_attempt(&self) -> ActiveAttempt {
        let ticket = Ticket { generation: self.generation, admitted: self.phase_time };
        ActiveAttempt {
            ticket,
            number: self.attempts,
            endpoint: self.endpoint,
            is_hedge: self.has_flag(Flag::TokenAcquired),
        }
    }

    #[inline]
    pub(super) fn build_ending(&self, reason: Reason, retry_after_ms: u32) -> Ending {
        let failed = reason != Reason::Success;
        let declined = matches!(reason, Reason::Budget | Reason::CircuitOpen);
        Ending {
            reason,
            attempts: self.attempts,
            retry_after_ms: (1..UNLIMITED).contains(&retry_after_ms).then_some(retry_after_ms),
            spent: failed & (declined | (self.attempts > 1) | self.has_flag(Flag::Spent)),
            unknown: failed & self.has_flag(Flag::Unknown),
            timed_out: failed & self.has_flag(Flag::TimedOut),
        }
    }
}

impl<H: Overlap> Call<H> {
    /// Removes attempt `number` from the attempts in progress, if it is one of them.
    #[inline(always)]
    pub(super) fn remove_attempt(&mut self, number: u32) -> Option<ActiveAttempt> {
        if self.phase == Phase::Attempting && number == self.attempts {
            self.phase = Phase::AwaitingEarlier;
            return Some(self.get_latest_attempt());
        }
        let earlier = &mut self.overlap.hedges()?.earlier;
        let last = *earlier.last()?;
        let removed = core::mem::replace(earlier.iter_mut().find(|attempt| attempt.number == number)?, last);
        earlier.pop();
        Some(removed)
    }

    /// Removes any one of the attempts in progress.
    #[inline(always)]
    pub(super) fn pop_attempt(&mut self) -> Option<ActiveAttempt> {
        self.remove_attempt(self.attempts).or_else(|| self.overlap.hedges()?.earlier.pop())
    }

    pub(super) fn has_active_attempts(&mut self) -> bool {
        self.phase == Phase::Attempting
            || self.overlap.hedges().is_some_and(|hedges| !hedges.earlier.is_empty())
    }

    /// The attempts that count towards `max_attempts`.
    pub(super) fn count_sequential_attempts(&mut self) -> u32 {
        self.attempts.saturating_sub(self.overlap.hedges().map_or(0, |hedges| hedges.started_count))
    }
}
