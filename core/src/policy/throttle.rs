//! A call's passage through the cost limit, the rate limit and the shared pause.

use super::Overlap;
use super::call::Flag;
use super::engine::Engine;
use crate::components::{Attachments, CostAdmission, Position};
use crate::{Cause, Reason, Step};

impl<A: Attachments, H: Overlap> Engine<'_, A, H> {
    /// The step to take instead of an attempt, or `None` if the rate limit allows one now.
    #[inline]
    pub(super) fn check_rate_limit(&mut self) -> Option<Step> {
        let (config, now, max_wait_ms) = (self.config, self.now, self.get_remaining_ms().saturating_sub(1));
        if !(config.rate() || config.share_hint()) {
            return None;
        }
        let position = self.leave_rate_queue();
        let pause_ms = self.attachments.rate()?.get_remaining_pause_ms(now);
        // Cost comes first: a call keeps its place in that queue while it waits in the next one.
        if let Some(cost) = self.attachments.cost().filter(|_| pause_ms == 0) {
            match cost.admit(config, max_wait_ms, now) {
                CostAdmission::Granted => {}
                CostAdmission::Wait(wait_ms) => return Some(self.start_wait(wait_ms, Cause::Rate)),
                CostAdmission::Rejected(wait_ms) => return Some(self.end_call(Reason::RateLimited, wait_ms)),
            }
        }
        let rate = self.attachments.rate()?;
        let wait_ms = if pause_ms > 0 { pause_ms } else { rate.compute_wait(config, position, now) };
        if wait_ms == 0 {
            return None;
        }
        if wait_ms > max_wait_ms {
            return Some(self.end_call(Reason::RateLimited, wait_ms));
        }
        if pause_ms > 0 {
            let wait_ms = self.add_jitter(pause_ms, max_wait_ms);
            return Some(self.start_wait(wait_ms, Cause::Rate));
        }
        let is_overdue = position != Position::New;
        rate.add_waiter(is_overdue, wait_ms, now);
        self.call.set_flag(if is_overdue { Flag::RateOverdue } else { Flag::RateScheduled }, true);
        Some(self.start_wait(wait_ms, Cause::Rate))
    }

    /// Whether the limits allow a hedge now. A hedge never waits, and never overtakes a call that does.
    pub(super) fn has_rate_capacity(&mut self) -> bool {
        if self.is_shared() {
            return self.is_hedge_allowed_by_gate();
        }
        let (config, now) = (self.config, self.now);
        self.attachments.cost().is_none_or(|cost| cost.has_capacity(config, now))
            && self.attachments.rate().is_none_or(|rate| {
                rate.get_remaining_pause_ms(now) == 0 && rate.compute_wait(config, Position::New, now) == 0
            })
    }

    /// Counts an attempt that is starting.
    #[inline]
    pub(super) fn charge_attempt(&mut self) {
        self.charge_gate();
        if let Some(rate) = self.attachments.rate() {
            rate.record_attempt(self.config, self.now);
        }
        if let Some(cost) = self.attachments.cost() {
            cost.record_attempt(self.config, self.now);
        }
    }

    /// Whether the call's limit key is new, and no other could be evicted for it.
    #[inline]
    pub(super) fn is_limit_key_rejected(&mut self) -> bool {
        #[cfg(feature = "alloc")]
        if let Some((keys, _)) = self.attachments.limit_keys() {
            return keys.is_overflowing();
        }
        false
    }

    /// Removes the call from the rate limit's queue, and returns where it was.
    #[inline]
    pub(super) fn leave_rate_queue(&mut self) -> Position {
        let Some(rate) = self.attachments.rate() else { return Position::New };
        let is_overdue = self.call.take_flag(Flag::RateOverdue);
        if !(is_overdue || self.call.take_flag(Flag::RateScheduled)) {
            return Position::New;
        }
        rate.remove_waiter(is_overdue);
        if is_overdue { Position::Overdue } else { Position::Scheduled }
    }
}
