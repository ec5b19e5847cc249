//! Completes an attempt: records its outcome, and decides whether to retry.

use super::Overlap;
use super::call::{ActiveAttempt, Flag};
use super::engine::Engine;
use crate::components::Attachments;
use crate::time::{UNLIMITED, add_duration, compute_duration};
use crate::{Cause, MAX_DURATION, Outcome, Reason, Report, State, Step};

/// A retry that a throttling server delayed by at least this long is not charged to the budget.
const MIN_FREE_RETRY_HINT_MS: u32 = 1000;

impl<A: Attachments, H: Overlap> Engine<'_, A, H> {
    #[inline]
    pub(super) fn complete_attempt(&mut self, attempt: ActiveAttempt, report: Report) -> Step {
        self.record_outcome(attempt, &report);
        if report.outcome != Outcome::Success {
            return self.handle_failure(attempt, report);
        }
        self.health.budget.deposit(self.config);
        // A hedge is refunded only if it won, or hedging every call would be free.
        let token_count = u32::from(self.call.retry_token_count) + u32::from(attempt.is_hedge);
        if token_count > 0 {
            self.health.budget.refund_many(self.config, token_count);
        }
        self.record_latency();
        self.end_call(Reason::Success, 0)
    }

    /// Records an attempt's outcome in the breaker, the attachments and the call's flags.
    #[inline]
    pub(super) fn record_outcome(&mut self, attempt: ActiveAttempt, report: &Report) {
        let (config, now) = (self.config, self.now);
        let mut outcome = report.outcome;
        if outcome != Outcome::Success {
            let may_have_taken_effect = matches!(outcome, Outcome::Ambiguous | Outcome::Cancelled)
                && !self.call.has_flag(Flag::Idempotent);
            self.call.set_flag(
                Flag::Unknown,
                self.call.has_flag(Flag::Unknown) || report.unknown || may_have_taken_effect,
            );
            self.call.set_flag(Flag::Spent, self.call.has_flag(Flag::Spent) || report.spent);
            self.call.set_flag(Flag::TimedOut, report.timed_out);
            if outcome.is_failure()
                && self.call.has_flag(Flag::DeadlineInherited)
                && self.is_deadline_reached(attempt, report)
            {
                outcome = Outcome::Cancelled;
            }
            if report.client_side {
                outcome = Outcome::Permanent;
            }
        }
        let (latency_ms, breaker) =
            (compute_duration(attempt.ticket.admitted, now), &mut self.health.breaker);
        if let Some(endpoints) = self.attachments.endpoints() {
            let failed = match outcome {
                Outcome::Success => Some(false),
                other => breaker.is_failure(config, other, latency_ms, now).then_some(true),
            };
            endpoints.record_attempt_end(config, attempt.endpoint, failed, now);
        }
        if let Some(concurrency) =
            self.attachments.concurrency().filter(|_| config.adaptive() && !report.client_side)
        {
            concurrency.record_outcome(config, report, latency_ms);
        }
        // A bare 429 counts only if opening delays calls, since a rejection would be worse than the 429.
        if outcome == Outcome::Throttled && report.hint_ms == 0 && config.breaker_delays_calls() {
            outcome = Outcome::Transient;
        }
        // With endpoints, a hint ejects one of them instead.
        let is_pausing = report.outcome == Outcome::Throttled
            && config.share_hint()
            && self.attachments.endpoints().is_none();
        self.report_to_gate(attempt.ticket.admitted, outcome, if is_pausing { report.hint_ms } else { 0 });
        if !A::HAS_BREAKER {
            return;
        }
        let breaker = &mut self.health.breaker;
        let previous_state = breaker.get_stored_state();
        breaker.record(config, attempt.ticket, outcome, &mut self.health.rng, now);
        if outcome != Outcome::Success || !self.is_breaker_closed() {
            self.record_breaker_change(previous_state, outcome, latency_ms);
        }
    }

    #[cold]
    fn record_breaker_change(&mut self, previous_state: State, outcome: Outcome, latency_ms: u32) {
        let has_opened =
            previous_state != State::Open && self.health.breaker.get_stored_state() == State::Open;
        if has_opened {
            self.handle_opening(previous_state);
        }
        if let Some(routes) = self.attachments.routes()
            && (has_opened || self.health.breaker.is_failure(self.config, outcome, latency_ms, self.now))
        {
            routes.insert(self.call.route);
        }
    }

    /// A host's timer may fire slightly before `now` reaches the deadline, so `timed_out` is trusted.
    fn is_deadline_reached(&self, attempt: ActiveAttempt, report: &Report) -> bool {
        let attempt_ends = add_duration(attempt.ticket.admitted, self.get_attempt_timeout());
        self.now >= self.call.deadline || (report.timed_out && attempt_ends >= self.call.deadline)
    }

    #[cold]
    fn handle_failure(&mut self, attempt: ActiveAttempt, report: Report) -> Step {
        let config = self.config;
        let hint = self.apply_hint(attempt, &report);
        let reason = match report.outcome {
            Outcome::Permanent => Reason::Permanent,
            Outcome::Cancelled => Reason::Cancelled,
            _ if self.call.has_active_attempts() => return self.await_attempts(),
            _ if self.call.has_flag(Flag::Unknown) && !self.call.has_flag(Flag::Idempotent) => {
                Reason::OutcomeUnknown
            }
            _ if self.call.has_flag(Flag::Spent) && !config.nested() => Reason::Spent,
            _ if self.is_deadline_reached(attempt, &report) => Reason::Deadline,
            _ if report.last => Reason::Attempts,
            _ if config.max_attempts() != UNLIMITED
                && self.call.count_sequential_attempts() >= config.max_attempts() =>
            {
                Reason::Attempts
            }
            outcome => {
                return self.schedule_retry(
                    compute_duration(attempt.ticket.admitted, self.now),
                    outcome == Outcome::Throttled,
                    hint,
                );
            }
        };
        self.end_call(reason, hint)
    }

    fn schedule_retry(&mut self, latency_ms: u32, throttled: bool, hint: u32) -> Step {
        let (config, now) = (self.config, self.now);
        let delay = config.backoff().delay(
            self.call.count_sequential_attempts(),
            self.call.previous_delay,
            &mut self.health.rng,
        );
        // A retry needs at least half the last attempt's latency to have a chance of finishing.
        let max_wait_ms = self
            .get_remaining_ms()
            .checked_sub((latency_ms / 2).max(1))
            .map(|max_wait_ms| max_wait_ms.min(MAX_DURATION));
        let Some(max_wait_ms) =
            max_wait_ms.filter(|max_wait_ms| delay.min(MAX_DURATION).max(hint) <= *max_wait_ms)
        else {
            return self.end_call(Reason::Deadline, hint);
        };
        self.call.previous_delay = delay;
        let wait = delay.min(max_wait_ms).max(self.add_jitter(hint, max_wait_ms));

        // A retry that waits for the breaker needs no token: the limit on waiters bounds it.
        let mut waits_for_breaker = false;
        if !self.is_breaker_closed() {
            let open_for = self.health.breaker.get_remaining_open_ms(config, now);
            waits_for_breaker = self.try_wait_for_breaker(open_for.unwrap_or(0));
            if let Some(open_for) = open_for.filter(|_| !waits_for_breaker) {
                return self.end_call(Reason::CircuitOpen, open_for.max(hint));
            }
        }
        let is_free_retry = waits_for_breaker || (throttled && hint >= MIN_FREE_RETRY_HINT_MS);
        let token = if is_free_retry { Ok(()) } else { self.health.budget.withdraw(config, now) };
        self.call.set_flag(Flag::TokenAcquired, !is_free_retry && token.is_ok());
        match token {
            Ok(()) => self.start_wait(wait, Cause::Backoff),
            Err(refill) => {
                self.wait_for_token(refill, wait, if refill == UNLIMITED { hint } else { refill.max(hint) })
            }
        }
    }

    /// Applies a failed attempt's hint to its endpoint or to every call. Returns this call's minimum delay.
    fn apply_hint(&mut self, attempt: ActiveAttempt, report: &Report) -> u32 {
        let (config, now, mut hint) = (self.config, self.now, report.hint_ms.min(UNLIMITED - 1));
        // A spent failure's hint is from a nested call, not from the endpoint.
        if let Some(endpoints) = self.attachments.endpoints().filter(|_| hint > 0 && !report.spent)
            && endpoints.try_fail_over(
                config,
                attempt.endpoint,
                self.call.has_flag(Flag::ReadOnly),
                hint,
                now,
            )
        {
            hint = 0;
        }
        if let Some(rate) =
            self.attachments.rate().filter(|_| report.outcome == Outcome::Throttled && config.share_hint())
        {
            rate.pause(hint, now);
        }
        self.merge_hint(hint)
    }
}
