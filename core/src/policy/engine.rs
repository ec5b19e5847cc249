//! Dispatches each input of a call (start, report, resume, cancel), and builds the wait and end steps.

use super::call::{Flag, Phase};
use super::{Call, CallOptions, Health, Hedges, Overlap};
use crate::components::{Attachments, Counters};
use crate::config::ATTEMPTS_PER_TOTAL;
use crate::time::{UNLIMITED, add_duration, compute_duration};
use crate::{Cause, Config, Outcome, Reason, Report, Step, Wait};

pub(super) struct Engine<'a, A, H> {
    pub(super) config: &'a Config,
    pub(super) health: &'a mut Health,
    pub(super) attachments: &'a mut A,
    pub(super) call: &'a mut Call<H>,
    pub(super) now: u64,
}

impl<A: Attachments, H: Overlap> Engine<'_, A, H> {
    #[inline]
    pub(super) fn start(&mut self, options: CallOptions) -> Step {
        self.initialize(options);
        if let Some(reason) = self.check_attachments() {
            return self.end_call(reason, 0);
        }
        if self.config.queue_in_total() {
            self.apply_total_timeout();
        }
        self.admit_call()
    }

    pub(super) fn adopt_call(&mut self, options: CallOptions, ticket: crate::Ticket) {
        self.initialize(options);
        self.apply_total_timeout();
        let _ = self.start_attempt(ticket);
    }

    #[inline(always)]
    fn initialize(&mut self, options: CallOptions) {
        self.call.initialize(options, add_duration(self.now, options.deadline_ms));
        self.call.client_timeout_ms =
            if self.config.timeout_extend() { options.client_timeout_ms } else { 0 };
        if let Some(hedges) = self.call.overlap.hedges() {
            *hedges = Hedges::new();
        }
        self.update_counters(|counters| counters.calls += 1);
    }

    #[inline]
    pub(super) fn report(&mut self, attempt: u32, report: Report) -> Step {
        match self.call.remove_attempt(attempt) {
            Some(attempt) => self.complete_attempt(attempt, report),
            None => self.abort_call(Reason::Misuse),
        }
    }

    pub(super) fn resume(&mut self) -> Step {
        if self.is_shared() && self.call.phase == Phase::AtGate {
            return self.admit_attempt();
        }
        match self.call.phase {
            Phase::Queued => self.admit_call(),
            Phase::Waiting if self.now < self.call.phase_time => {
                let is_rate_limited =
                    self.call.has_flag(Flag::RateScheduled) || self.call.has_flag(Flag::RateOverdue);
                let cause = if is_rate_limited { Cause::Rate } else { Cause::Backoff };
                self.start_wait(compute_duration(self.now, self.call.phase_time), cause)
            }
            Phase::Waiting => self.admit_attempt(),
            Phase::Attempting | Phase::AwaitingEarlier => self.start_hedge(),
            Phase::NotStarted | Phase::AtGate | Phase::Ended(_) => self.abort_call(Reason::Misuse),
        }
    }

    pub(super) fn cancel(&mut self) -> Step {
        self.abort_call(Reason::Cancelled)
    }

    /// Ends a call at the host's request. Attempts in progress are recorded as cancelled.
    #[cold]
    fn abort_call(&mut self, reason: Reason) -> Step {
        if !self.call.is_running() {
            let reason = if let Phase::Ended(reason) = self.call.phase { reason } else { Reason::Misuse };
            return Step::End(self.call.build_ending(reason, 0));
        }
        while let Some(attempt) = self.call.pop_attempt() {
            self.record_outcome(attempt, &Report::new(Outcome::Cancelled));
        }
        // The host has no result that could hold the permit.
        self.call.set_flag(Flag::KeepsPermit, false);
        self.end_call(reason, 0)
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn start_wait(&mut self, ms: u32, cause: Cause) -> Step {
        if let Some(concurrency) = self.attachments.concurrency() {
            concurrency.renew_lease(self.call.permit, ms, false, self.now);
        }
        self.call.phase_time = add_duration(self.now, ms);
        self.call.phase = if cause == Cause::Queue { Phase::Queued } else { Phase::Waiting };
        Step::Wait(Wait { ms, cause })
    }

    #[inline]
    pub(super) fn end_call(&mut self, reason: Reason, retry_after: u32) -> Step {
        self.discard_active_attempts();
        self.leave_gate();
        if self.call.phase == Phase::Waiting && self.call.has_flag(Flag::TokenAcquired) {
            self.health.budget.refund(self.config);
        }
        self.release_waiter_slot();
        self.leave_rate_queue();
        self.call.phase = Phase::Ended(reason);
        if self.call.permit != crate::components::Permit::NONE
            && let Some(concurrency) = self.attachments.concurrency()
        {
            if self.call.has_flag(Flag::KeepsPermit) && self.call.attempts > 0 {
                concurrency.renew_lease(self.call.permit, UNLIMITED, false, self.now);
            } else {
                concurrency.release(self.call.permit);
            }
        }
        let ending = self.call.build_ending(reason, retry_after);
        self.update_counters(|counters| counters.record_ending(&ending));
        Step::End(ending)
    }

    #[inline]
    pub(super) fn get_attempt_timeout(&self) -> u32 {
        self.config.attempt_timeout().max(self.call.client_timeout_ms)
    }

    #[inline]
    pub(super) fn apply_total_timeout(&mut self) {
        let min_total_ms = self.call.client_timeout_ms.saturating_mul(ATTEMPTS_PER_TOTAL);
        self.call.apply_deadline(add_duration(self.now, self.config.total_timeout().max(min_total_ms)));
    }

    /// The time until the deadline.
    #[inline]
    pub(super) fn get_remaining_ms(&self) -> u32 {
        compute_duration(self.now, self.call.deadline)
    }

    #[inline(always)]
    pub(super) fn update_counters(&mut self, update: impl FnOnce(&mut Counters)) {
        if let Some(counters) = self.attachments.counters() {
            update(counters);
        }
    }

    /// A limit without its storage rejects every call, since ignoring the limit would be a silent failure.
    #[inline]
    pub(super) fn check_attachments(&mut self) -> Option<Reason> {
        let (config, attachments) = (self.config, &mut *self.attachments);
        if !is_supported(config, attachments) {
            return Some(Reason::NotAttached);
        }
        (!attachments.endpoints()?.can_serve(self.call.has_flag(Flag::ReadOnly))).then_some(Reason::Misuse)
    }
}

/// Whether `attachments` has the storage for every limit that `config` sets.
#[inline]
pub(super) fn is_supported(config: &Config, attachments: &mut impl Attachments) -> bool {
    (attachments.concurrency().is_some() || !config.concurrency())
        && (attachments.rate().is_some() || !(config.rate() || config.share_hint()))
}
