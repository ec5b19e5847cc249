//! The admission checks before an attempt, in order: deadline, concurrency, budget, rate, breaker.

use super::Overlap;
use super::call::{Flag, Phase};
use super::engine::Engine;
use crate::components::{Admission, Attachments, Permit};
use crate::{Attempt, Cause, Reason, Step, Ticket, UNLIMITED};

/// Other calls' successes also add tokens, so a call that waits for one polls at least this often.
const BUDGET_POLL_MS: u32 = 1000;

impl<A: Attachments, H: Overlap> Engine<'_, A, H> {
    #[inline]
    pub(super) fn admit_call(&mut self) -> Step {
        if let Some(step) = self.acquire_permit() {
            return step;
        }
        if !self.config.queue_in_total() {
            self.apply_total_timeout();
        }
        self.admit_attempt()
    }

    #[inline]
    pub(super) fn admit_attempt(&mut self) -> Step {
        if self.now >= self.call.deadline {
            return self.end_call(Reason::Deadline, 0);
        }
        if self.is_limit_key_rejected() {
            return self.end_call(Reason::Overloaded, 0);
        }
        if self.call.has_flag(Flag::TokenPending)
            && let Err(refill_ms) = self.acquire_deferred_token()
        {
            return self.wait_for_token(refill_ms, self.call.previous_delay, refill_ms);
        }
        let admission = if self.is_shared() {
            self.admit_shared()
        } else if let Some(step) = self.check_rate_limit() {
            return step;
        } else {
            self.admit_through_breaker()
        };
        let ticket = match admission {
            Ok(ticket) => ticket,
            Err(step) => return step,
        };
        self.release_waiter_slot();
        if self.call.attempts > 0 {
            let has_token = self.call.take_flag(Flag::TokenAcquired);
            self.call.retry_token_count = self.call.retry_token_count.saturating_add(has_token.into());
            self.update_counters(|counters| counters.retries += 1);
        }
        self.start_attempt(ticket)
    }

    #[inline(always)]
    pub(super) fn admit_through_breaker(&mut self) -> Result<Ticket, Step> {
        if !A::HAS_BREAKER {
            return Ok(Ticket { generation: 0, admitted: self.now });
        }
        let admission = self.health.breaker.admit(self.config, self.now);
        admission.or_else(|retry_after| self.handle_open_breaker(retry_after))
    }

    #[inline]
    pub(super) fn start_attempt(&mut self, ticket: Ticket) -> Step {
        let timeout_ms = self.get_attempt_timeout().min(self.get_remaining_ms());
        self.charge_attempt();
        let call = &mut *self.call;
        (call.phase, call.phase_time, call.generation) = (Phase::Attempting, self.now, ticket.generation);
        call.attempts = call.attempts.saturating_add(1);
        let endpoint = self.attachments.endpoints().map(|endpoints| {
            let (read_only, rng) = (call.has_flag(Flag::ReadOnly), &mut self.health.rng);
            call.endpoint = endpoints.select_endpoint(
                self.config,
                read_only,
                call.used_endpoints,
                call.endpoint,
                rng,
                self.now,
            );
            call.used_endpoints |= 1 << call.endpoint;
            endpoints.record_attempt_start(call.endpoint, timeout_ms, self.now);
            call.endpoint
        });
        if call.permit != Permit::NONE
            && let Some(concurrency) = self.attachments.concurrency()
        {
            concurrency.renew_lease(call.permit, timeout_ms, true, self.now);
        }
        self.update_counters(|counters| counters.attempts += 1);
        let hedge_after_ms = self.schedule_hedge(timeout_ms);
        Step::Attempt(Attempt { number: self.call.attempts, timeout_ms, endpoint, hedge_after_ms })
    }

    #[inline]
    fn acquire_permit(&mut self) -> Option<Step> {
        let remaining_ms = self.get_remaining_ms();
        let needs_permit =
            self.config.concurrency() && remaining_ms > 0 && !self.call.has_flag(Flag::Reentrant);
        let concurrency = self.attachments.concurrency().filter(|_| needs_permit)?;
        let guarded = self.call.has_flag(Flag::Guarded);
        match concurrency.admit(self.config, &mut self.call.permit, guarded, self.now) {
            Admission::Granted => None,
            Admission::Queued(recheck) => Some(self.start_wait(recheck.min(remaining_ms), Cause::Queue)),
            Admission::Rejected => Some(self.end_call(Reason::Overloaded, 0)),
        }
    }

    /// Retries the withdrawal for a call with unlimited attempts that has waited for the budget.
    #[cold]
    fn acquire_deferred_token(&mut self) -> Result<(), u32> {
        // As in `schedule_retry`, an open breaker bounds the retry instead.
        if self.is_breaker_closed() {
            self.health.budget.withdraw(self.config, self.now)?;
            self.call.set_flag(Flag::TokenAcquired, true);
        }
        self.call.set_flag(Flag::TokenPending, false);
        Ok(())
    }

    /// Waits for a token that is due in `refill_ms` if the call may, and otherwise ends it with `retry_after_ms`.
    #[cold]
    pub(super) fn wait_for_token(&mut self, refill_ms: u32, min_wait_ms: u32, retry_after_ms: u32) -> Step {
        let wait_ms = refill_ms.min(BUDGET_POLL_MS).max(min_wait_ms);
        if self.config.max_attempts() != UNLIMITED || wait_ms >= self.get_remaining_ms() {
            return self.end_call(Reason::Budget, retry_after_ms);
        }
        self.call.set_flag(Flag::TokenPending, true);
        self.start_wait(wait_ms, Cause::Budget)
    }

    /// A wait from `min_wait_ms` to a quarter more, so that callers with the same hint do not retry together.
    pub(super) fn add_jitter(&mut self, min_wait_ms: u32, max_wait_ms: u32) -> u32 {
        self.add_jitter_up_to(min_wait_ms, min_wait_ms / 4, max_wait_ms)
    }

    pub(super) fn add_jitter_up_to(&mut self, min_wait_ms: u32, max_jitter_ms: u32, max_wait_ms: u32) -> u32 {
        let max_jitter_ms =
            if self.config.backoff().jitter == crate::Jitter::None { 0 } else { max_jitter_ms };
        self.health.rng.draw_between(min_wait_ms, min_wait_ms.saturating_add(max_jitter_ms).min(max_wait_ms))
    }
}
