//! Hedging: concurrent attempts of one call.

use super::Overlap;
use super::call::{Flag, Phase};
use super::engine::Engine;
use crate::components::Attachments;
use crate::config::MAX_HEDGES;
use crate::time::{NEVER, UNLIMITED, add_duration, compute_duration};
use crate::{Cause, Outcome, State, Step, Ticket, Wait};

impl<A: Attachments, H: Overlap> Engine<'_, A, H> {
    /// The delay after which to hedge the attempt that is starting, or `None` for no hedge.
    #[inline]
    pub(super) fn schedule_hedge(&mut self, timeout: u32) -> Option<u32> {
        let (config, first, idempotent) =
            (self.config, self.call.attempts == 1, self.call.has_flag(Flag::Idempotent));
        let latencies = self.attachments.latencies()?;
        let hedges = self.call.overlap.hedges()?;
        if first {
            hedges.call_started = self.now;
        }
        let can_hedge =
            config.hedge() && idempotent && hedges.started_count < config.hedge_max().min(MAX_HEDGES);
        let delay =
            can_hedge.then(|| latencies.hedge_delay(config)).flatten().filter(|delay| *delay < timeout);
        hedges.next_at = delay.map_or(NEVER, |delay| add_duration(self.now, delay));
        delay
    }

    /// Starts the hedge that is due. If it is not admitted, the call waits for its attempts in progress.
    pub(super) fn start_hedge(&mut self) -> Step {
        let latest = (self.call.phase == Phase::Attempting).then(|| self.call.get_latest_attempt());
        let scheduled = self.attachments.latencies().and(self.call.overlap.hedges());
        let Some(hedges) = scheduled.filter(|hedges| self.now >= hedges.next_at) else {
            return self.await_attempts();
        };
        hedges.next_at = NEVER;
        let ticket = if self.now >= hedges.hint_expires_at { self.admit_hedge() } else { None };
        let (Some(ticket), Some(hedges)) = (ticket, self.call.overlap.hedges()) else {
            return self.await_attempts();
        };
        hedges.started_count += 1;
        // Cannot fail: `earlier` has capacity for one attempt for each hedge.
        let _ = latest.map(|attempt| hedges.earlier.push(attempt));
        self.call.set_flag(Flag::TokenAcquired, true);
        self.update_counters(|counters| counters.hedges += 1);
        self.start_attempt(ticket)
    }

    pub(super) fn await_attempts(&mut self) -> Step {
        let ms =
            self.call.overlap.hedges().map_or(UNLIMITED, |hedges| compute_duration(self.now, hedges.next_at));
        Step::Wait(Wait { ms, cause: Cause::Attempts })
    }

    /// A hint to one attempt applies to the whole call. Returns the longest remaining hint.
    pub(super) fn merge_hint(&mut self, hint: u32) -> u32 {
        self.call.overlap.hedges().map_or(hint, |hedges| {
            hedges.hint_expires_at = hedges.hint_expires_at.max(add_duration(self.now, hint));
            compute_duration(self.now, hedges.hint_expires_at)
        })
    }

    #[inline]
    pub(super) fn record_latency(&mut self) {
        if self.config.hedge()
            && let (Some(latencies), Some(hedges)) =
                (self.attachments.latencies(), self.call.overlap.hedges())
        {
            latencies.record(self.config, compute_duration(hedges.call_started, self.now));
        }
    }

    /// Attempts in progress when a call ends count as neither success nor failure.
    #[inline]
    pub(super) fn discard_active_attempts(&mut self) {
        if self.attachments.latencies().is_none() || self.call.attempts < 2 {
            return;
        }
        while let Some(attempt) = self.call.pop_attempt() {
            self.health.breaker.record(
                self.config,
                attempt.ticket,
                Outcome::Permanent,
                &mut self.health.rng,
                self.now,
            );
            if let Some(endpoints) = self.attachments.endpoints() {
                endpoints.record_attempt_end(self.config, attempt.endpoint, None, self.now);
            }
        }
    }

    fn admit_hedge(&mut self) -> Option<Ticket> {
        let (config, now) = (self.config, self.now);
        if now >= self.call.deadline || self.health.breaker.get_stored_state() != State::Closed {
            return None;
        }
        self.health.budget.withdraw(config, now).ok()?;
        if self.is_limit_key_rejected() || !self.has_rate_capacity() {
            self.health.budget.refund(config);
            return None;
        }
        self.health.breaker.admit(config, now).ok()
    }
}
