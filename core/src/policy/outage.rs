//! Which calls wait for an open breaker, and what an opening does to the rest of the policy.

use super::Overlap;
use super::call::Flag;
use super::engine::Engine;
use crate::components::Attachments;
use crate::time::{UNLIMITED, compute_duration};
use crate::{Cause, Reason, State, Step, Ticket};

/// Waiting calls return over a quarter of `breaker.max_wait`, up to this long, so that they do not overload a
/// dependency that has just recovered.
const MAX_RETURN_SPREAD_MS: u32 = 2500;
/// The processes of a fleet learn of a recovery at different times, which already spreads their calls.
const MAX_SHARED_RETURN_SPREAD_MS: u32 = 1000;

/// The period from an opening of a closed breaker until it closes again.
#[derive(Clone, Debug)]
pub(super) struct Outage {
    started_at: u64,
    /// Each outage counts from zero, so a killed call holds its slot for one outage at most.
    async_waiter_count: u32,
    blocking_waiter_count: u32,
}

impl Outage {
    pub(super) const fn new(started_at: u64) -> Self {
        Self { started_at, async_waiter_count: 0, blocking_waiter_count: 0 }
    }

    const fn get_id(&self) -> u32 {
        self.started_at as u32
    }

    const fn get_waiter_count(&mut self, is_async: bool) -> &mut u32 {
        if is_async { &mut self.async_waiter_count } else { &mut self.blocking_waiter_count }
    }
}

impl<A: Attachments, H: Overlap> Engine<'_, A, H> {
    #[inline(always)]
    pub(super) fn is_breaker_closed(&self) -> bool {
        !A::HAS_BREAKER || self.health.breaker.get_stored_state() == State::Closed
    }

    /// Handles a failure that opened the breaker from `previous_state`.
    #[cold]
    pub(super) fn handle_opening(&mut self, previous_state: State) {
        self.update_counters(|counters| counters.breaker_openings += 1);
        if previous_state == State::Closed {
            self.health.outage = Outage::new(self.now);
            if let Some(routes) = self.attachments.routes() {
                routes.clear();
            }
        }
        // The waiting calls return as a burst. If they could also retry, an overload might never end.
        if self.config.breaker_delays_calls() {
            self.health.budget.drain(self.now);
        }
    }

    /// Handles a call that the breaker did not admit: bypasses it, waits for it or ends the call.
    #[cold]
    pub(super) fn handle_open_breaker(&mut self, retry_after: u32) -> Result<Ticket, Step> {
        let (config, route) = (self.config, self.call.route);
        let may_bypass = config.breaker_per_route() && !self.health.breaker.is_held_open();
        if may_bypass && self.attachments.routes().is_some_and(|routes| !routes.has_failed(route)) {
            return Ok(self.health.breaker.create_ignored_ticket(self.now));
        }
        Err(self.wait_for_breaker(retry_after))
    }

    /// Waits for an open breaker if the call may, and otherwise ends it.
    #[inline(always)]
    pub(super) fn wait_for_breaker(&mut self, retry_after: u32) -> Step {
        if !self.try_wait_for_breaker(retry_after) {
            return self.end_call(Reason::CircuitOpen, retry_after);
        }
        let max_spread_ms = if self.is_shared() { MAX_SHARED_RETURN_SPREAD_MS } else { MAX_RETURN_SPREAD_MS };
        let spread_ms = (self.config.breaker_max_wait() / 4).min(max_spread_ms).max(retry_after / 4);
        let wait = self.add_jitter_up_to(retry_after, spread_ms, self.get_max_breaker_wait());
        self.start_wait(wait, Cause::Breaker)
    }

    /// Whether the call may wait `wait_ms` for the breaker. If so, it holds a waiter slot until its next attempt.
    pub(super) fn try_wait_for_breaker(&mut self, wait_ms: u32) -> bool {
        let (config, has_fallback) = (self.config, self.call.has_flag(Flag::HasFallback));
        let outage_ms = compute_duration(self.health.outage.started_at, self.now).saturating_add(wait_ms);
        if wait_ms.max(1) > self.get_max_breaker_wait() {
            return false;
        }
        if config.max_attempts() == UNLIMITED {
            // Measured from the opening, so that queued calls do not each wait a whole `timeout.total`.
            return !has_fallback || outage_ms <= config.total_timeout();
        }
        let is_too_late = outage_ms > config.breaker_max_wait() || !config.breaker_delays_calls();
        if has_fallback || is_too_late || self.health.breaker.is_held_open() {
            return false;
        }
        let is_from_earlier_outage =
            self.call.has_flag(Flag::BreakerWaiter) && self.call.generation != self.health.outage.get_id();
        self.release_waiter_slot();
        let is_async = self.call.has_flag(Flag::Asynchronous);
        let limit =
            if is_async { config.breaker_max_waiters() } else { config.breaker_max_blocking_waiters() };
        let waiter_count = self.health.outage.get_waiter_count(is_async);
        // Returning waiters may reopen the breaker. If the rest waited again, so would their next return.
        if *waiter_count >= limit || (is_from_earlier_outage && limit != UNLIMITED) {
            return false;
        }
        *waiter_count += 1;
        // No attempt is in progress, so the field for its ticket is free.
        self.call.generation = self.health.outage.get_id();
        self.call.set_flag(Flag::BreakerWaiter, true);
        true
    }

    #[inline]
    pub(super) fn release_waiter_slot(&mut self) {
        if A::HAS_BREAKER
            && self.call.take_flag(Flag::BreakerWaiter)
            && self.call.generation == self.health.outage.get_id()
        {
            let waiter_count = self.health.outage.get_waiter_count(self.call.has_flag(Flag::Asynchronous));
            *waiter_count = waiter_count.saturating_sub(1);
        }
    }

    fn get_max_breaker_wait(&self) -> u32 {
        let remaining_ms = self.get_remaining_ms();
        let reserved_ms = if self.config.max_attempts() == UNLIMITED {
            1
        } else if self.call.has_flag(Flag::Idempotent) {
            remaining_ms / 2
        } else {
            // An attempt that timed out only because of the wait would turn a rejection into an unknown outcome.
            self.get_attempt_timeout().min(self.config.total_timeout() / 2)
        };
        remaining_ms.saturating_sub(reserved_ms.max(1))
    }
}
