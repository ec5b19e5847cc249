//! The fast path: while the breaker is closed, callers read a cached admission decision without the
//! policy's lock, and their successes are counted later in one batch.

use core::borrow::Borrow;

use super::{Call, CallOptions, Overlap, Policy};
use crate::components::Attachments;
use crate::{Attempt, Config, Ticket};

/// A cached admission decision, valid until the policy is next used. Every call is admitted, and a success
/// before `expires_at` with a latency of at most `max_latency_ms` only increments counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FastPathState {
    pub(crate) generation: u32,
    pub(crate) timeout_ms: u32,
    pub(crate) expires_at: u64,
    pub(crate) max_latency_ms: u32,
}

impl FastPathState {
    /// A call's first attempt, or `None` if its deadline has expired or its own timeout may extend the policy's.
    #[inline]
    pub fn admit(&self, options: CallOptions, now: u64) -> Option<(Attempt, Ticket)> {
        let timeout_ms = self.timeout_ms.min(options.deadline_ms);
        let attempt = Attempt { number: 1, timeout_ms, endpoint: None, hedge_after_ms: None };
        (timeout_ms > 0 && options.client_timeout_ms <= self.timeout_ms)
            .then_some((attempt, Ticket { generation: self.generation, admitted: now }))
    }

    /// Whether this attempt's success at `now` only increments counters.
    #[inline]
    pub fn can_defer_success(&self, ticket: Ticket, now: u64) -> bool {
        ticket.generation == self.generation
            && now < self.expires_at
            && now.saturating_sub(ticket.admitted) <= self.max_latency_ms.into()
    }
}

/// The methods of [`Policy`] that a host needs to keep a [`FastPathState`].
pub trait FastPath {
    /// `None` unless the breaker is closed and no attachment takes part in admission.
    fn compute_fast_path_state(&mut self) -> Option<FastPathState>;

    /// Counts deferred successes. Call it before any other method of the policy.
    fn count_successes(&mut self, success_count: u32);

    /// Records a time that was read on the fast path, and returns the highest time seen.
    fn advance_clock(&mut self, now: u64) -> u64;

    /// Moves a call from the fast path to the call loop, with its first attempt in progress.
    fn adopt_call<H: Overlap>(&mut self, call: &mut Call<H>, options: CallOptions, ticket: Ticket);
}

impl<C: Borrow<Config>, A: Attachments> FastPath for Policy<C, A> {
    fn compute_fast_path_state(&mut self) -> Option<FastPathState> {
        let config = self.config.borrow();
        let (generation, expires_at, max_latency_ms) = self.health.breaker.get_fast_path_limits(config)?;
        let is_attached = self.attachments.endpoints().is_some() || self.attachments.gate().is_some();
        if config.needs_attachments() || config.hedge() || is_attached {
            return None;
        }
        let timeout_ms = config.attempt_timeout().min(config.total_timeout());
        let expires_at = if self.health.clock.0 < expires_at { expires_at } else { 0 };
        Some(FastPathState { generation, timeout_ms, expires_at, max_latency_ms })
    }

    fn count_successes(&mut self, success_count: u32) {
        let config = self.config.borrow();
        self.health.breaker.count_successes(config, success_count);
        self.health.budget.deposit_many(config, success_count);
        if let Some(counters) = self.attachments.counters() {
            counters.count_successes(success_count.into());
        }
    }

    fn advance_clock(&mut self, now: u64) -> u64 {
        self.health.clock.advance(now)
    }

    fn adopt_call<H: Overlap>(&mut self, call: &mut Call<H>, options: CallOptions, ticket: Ticket) {
        let mut engine = self.create_engine(call, ticket.admitted);
        engine.now = ticket.admitted;
        engine.adopt_call(options, ticket);
    }
}
