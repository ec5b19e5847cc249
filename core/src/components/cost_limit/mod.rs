//! The cost limit. Each attempt is charged its call's estimate when it starts, and may correct it afterwards.

mod window;

use crate::time::add_duration;
use crate::{Cause, Config, Step, UNLIMITED, Wait};
use window::CostWindow;

/// How long after its waiters were due the queue is reset, since any waiter still counted was killed or stalled.
const QUEUE_GRACE_MS: u32 = 1000;
/// The longest that a call near the head of the queue takes to notice a refund.
const MAX_POLL_MS: u32 = 250;

/// What an attempt was charged, and when it started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    /// The call's estimate, or the latest correction.
    pub cost: u32,
    /// The time of the attempt's step.
    pub charged_at: u64,
}

/// One call's state in a [`CostLimit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CallCost {
    pub(crate) cost: u32,
    /// The cost that had been enqueued before it, if it is in the queue.
    ticket: Option<u64>,
    has_attempted: bool,
}

impl CallCost {
    pub(crate) const DEFAULT: Self = Self { cost: 1, ticket: None, has_attempted: false };
}

pub(crate) enum CostAdmission {
    Granted,
    Wait(u32),
    /// With the delay after which a new call may fit, or zero if it never can.
    Rejected(u32),
}

/// The state of `rate.cost_limit`: a sliding window, and a queue in order of arrival.
///
/// A refund wakes no call, so waiters poll while one is possible.
#[derive(Clone, Debug, Default)]
pub struct CostLimit {
    window: CostWindow,
    /// The call whose input is being handled. Without one, the cost is 1 and the call is behind every waiter.
    call: Option<CallCost>,
    /// Running totals. Their difference is the cost of the calls in the queue.
    enqueued_cost: u64,
    dequeued_cost: u64,
    /// When the last waiter is overdue.
    queue_expires_at: u64,
    /// When the first waiter is overdue, because the window is empty.
    queue_stalls_at: u64,
    /// Decaying sums over corrections, whose ratio predicts what the waiters will really use.
    estimated_cost: u64,
    actual_cost: u64,
    /// The calls that have started an attempt and not ended.
    running_call_count: u32,
    has_call_ended: bool,
}

impl CostLimit {
    /// Nothing has been charged.
    pub const fn new() -> Self {
        Self {
            window: CostWindow::new(),
            call: None,
            enqueued_cost: 0,
            dequeued_cost: 0,
            queue_expires_at: 0,
            queue_stalls_at: 0,
            estimated_cost: 0,
            actual_cost: 0,
            running_call_count: 0,
            has_call_ended: false,
        }
    }

    pub(crate) fn begin_input(&mut self, call: CallCost) {
        self.call = Some(call);
    }

    /// Returns the call's state after `step`. It keeps its place in the queue only while it waits for a rate.
    pub(crate) fn end_input(&mut self, step: &Step, now: u64) -> CallCost {
        if let Step::Wait(Wait { ms, cause: Cause::Rate }) = *step {
            self.queue_expires_at =
                self.queue_expires_at.max(add_duration(add_duration(now, ms), QUEUE_GRACE_MS));
        } else {
            self.leave_queue();
        }
        let mut call = self.call.take().unwrap_or(CallCost::DEFAULT);
        if matches!(step, Step::End(_)) && core::mem::take(&mut call.has_attempted) {
            self.running_call_count = self.running_call_count.saturating_sub(1);
            self.has_call_ended = true;
        }
        call
    }

    /// Decides whether the call's attempt fits now. The call joins the queue, since the rate limit may still delay it.
    pub(crate) fn admit(&mut self, config: &Config, max_wait_ms: u32, now: u64) -> CostAdmission {
        let cost = u64::from(self.get_cost());
        if config.rate_cost_limit() == UNLIMITED {
            return CostAdmission::Granted;
        }
        if cost > config.rate_cost_limit().into() {
            return CostAdmission::Rejected(0);
        }
        let ahead_cost = self.join_queue(config, now);
        let wait_ms = self.window.compute_wait(config, ahead_cost + cost, now);
        if wait_ms == 0 {
            return CostAdmission::Granted;
        }
        let is_overestimated = self.actual_cost < self.estimated_cost;
        let expected_ahead_cost = match is_overestimated {
            true => ahead_cost.saturating_mul(self.actual_cost * 256 / self.estimated_cost.max(1)) / 256,
            false => ahead_cost,
        };
        let expected_ms = self.window.compute_wait(config, expected_ahead_cost + cost, now);
        let may_refund = is_overestimated || !self.has_call_ended;
        if max_wait_ms == 0 || (expected_ms > max_wait_ms && !(may_refund && self.running_call_count > 0)) {
            return CostAdmission::Rejected(expected_ms.max(1));
        }
        // A call polls less often the further back it is, so that a long queue is cheap.
        let period_ms = config.rate_per();
        let poll_ms = match may_refund {
            true => {
                let divisor = if is_overestimated { 4 } else { 32 };
                (period_ms / 32).clamp(1, MAX_POLL_MS) + expected_ms.saturating_sub(period_ms) / divisor
            }
            false => period_ms.max(wait_ms / 4),
        };
        CostAdmission::Wait(wait_ms.min(poll_ms).min(max_wait_ms))
    }

    /// Whether an attempt of the call fits now, behind every waiter.
    pub(crate) fn has_capacity(&mut self, config: &Config, now: u64) -> bool {
        let cost = self.enqueued_cost - self.dequeued_cost + u64::from(self.get_cost());
        config.rate_cost_limit() == UNLIMITED || self.window.compute_wait(config, cost, now) == 0
    }

    pub(crate) fn record_attempt(&mut self, config: &Config, now: u64) {
        if config.rate_cost_limit() == UNLIMITED {
            return;
        }
        self.window.charge(config, self.get_cost(), now);
        self.queue_stalls_at = compute_stall_time(config, now);
        if let Some(call) = self.call.as_mut().filter(|call| !call.has_attempted) {
            call.has_attempted = true;
            self.running_call_count = self.running_call_count.saturating_add(1);
        }
    }

    /// Refunds an overestimate if its charge has not expired. An underestimate is charged now, even above the limit.
    pub(crate) fn correct_charge(&mut self, config: &Config, charge: Charge, actual_cost: u32, now: u64) {
        if config.rate_cost_limit() == UNLIMITED {
            return;
        }
        if actual_cost > charge.cost {
            self.window.charge(config, actual_cost - charge.cost, now);
        } else {
            self.window.refund(config, charge.cost - actual_cost, charge.charged_at, now);
        }
        self.estimated_cost = self.estimated_cost - self.estimated_cost / 8 + u64::from(charge.cost);
        self.actual_cost = self.actual_cost - self.actual_cost / 8 + u64::from(actual_cost);
    }

    /// Whether a new `CostLimit` would allow an attempt sooner than this one.
    pub(crate) fn is_active(&mut self, config: &Config, now: u64) -> bool {
        config.rate_cost_limit() != UNLIMITED && !self.window.is_empty(config, now)
    }

    pub(crate) fn get_cost(&self) -> u32 {
        self.call.unwrap_or(CallCost::DEFAULT).cost
    }

    /// Returns the cost of the calls ahead. A call that leaves early moves every waiter forward, which is
    /// unfair at worst: the window alone enforces the limit.
    fn join_queue(&mut self, config: &Config, now: u64) -> u64 {
        if self.dequeued_cost == self.enqueued_cost || now >= self.queue_expires_at.min(self.queue_stalls_at)
        {
            self.dequeued_cost = self.enqueued_cost;
            self.queue_stalls_at = compute_stall_time(config, now);
        }
        let mut ticket = self.enqueued_cost;
        if let Some(call) = &mut self.call {
            if call.ticket.is_none() {
                self.enqueued_cost = ticket.saturating_add(call.cost.into());
            }
            ticket = *call.ticket.get_or_insert(ticket);
        }
        ticket.min(self.enqueued_cost).saturating_sub(self.dequeued_cost)
    }

    fn leave_queue(&mut self) {
        if let Some(call) = &mut self.call
            && call.ticket.take().is_some()
        {
            self.dequeued_cost = self.dequeued_cost.saturating_add(call.cost.into()).min(self.enqueued_cost);
        }
    }
}

fn compute_stall_time(config: &Config, now: u64) -> u64 {
    add_duration(add_duration(now, config.rate_per()), QUEUE_GRACE_MS)
}
