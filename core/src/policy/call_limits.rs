//! A call's cost and limit key. They are kept beside its [`Call`], so that firmware pays nothing for them.

use core::borrow::Borrow;

use super::{Call, Policy};
use crate::components::{CallCost, Charge, Gate, HeapAttachments, LimitKey, Permit};
use crate::{Config, Step, UNLIMITED};

/// The cost and limit key of one call, and its place in the cost limit's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallLimits {
    key: Option<LimitKey>,
    cost: CallCost,
}

impl CallLimits {
    /// A call that costs 1 and has no key.
    pub const DEFAULT: Self = Self { key: None, cost: CallCost::DEFAULT };

    /// Each attempt is charged `cost`. With a `key`, that key's limits apply instead of the policy's own.
    pub const fn new(cost: u32, key: Option<LimitKey>) -> Self {
        let mut limits = Self { key, ..Self::DEFAULT };
        limits.cost.cost = cost;
        limits
    }

    /// The limit key.
    pub const fn key(&self) -> Option<LimitKey> {
        self.key
    }

    /// The estimate that each attempt is charged.
    pub const fn cost(&self) -> u32 {
        self.cost.cost
    }

    /// Whether the cost can ever be admitted. If not, a host raises an error instead of starting the call.
    pub const fn can_fit(&self, config: &Config) -> bool {
        self.cost.cost <= config.rate_cost_limit()
    }
}

impl<C: Borrow<Config>, G: Gate> Policy<C, HeapAttachments<G>> {
    /// The gate, if the policy is shared.
    pub const fn get_gate(&mut self) -> Option<&mut G> {
        self.attachments.extension.gate.as_mut()
    }

    /// Runs `input`, which is one of `start`, `report`, `resume` and `cancel`, under the call's `limits`.
    /// Every input of a call must pass through here with the same `limits`.
    #[inline(always)]
    pub fn advance_call<H>(
        &mut self,
        call: &mut Call<H>,
        limits: &mut CallLimits,
        now: u64,
        input: impl FnOnce(&mut Self, &mut Call<H>) -> Step,
    ) -> Step {
        let is_limited = limits.key.is_some() || self.config().rate_cost_limit() != UNLIMITED;
        if is_limited {
            self.begin_input(limits, call.is_running() && call.permit() != Permit::NONE, now);
        }
        let step = input(self, call);
        if is_limited {
            self.end_input(limits, &step);
        }
        step
    }

    /// Runs `action` with the concurrency, rate and cost limits of `key` in place of the policy's own.
    pub fn with_limit_key<R>(
        &mut self,
        key: Option<LimitKey>,
        now: u64,
        action: impl FnOnce(&mut Self) -> R,
    ) -> R {
        self.select_key(key, now);
        let result = action(self);
        self.deselect_key();
        result
    }

    /// Replaces what an attempt was charged with `actual_cost`. It may be called after the call has ended.
    pub fn correct_cost(&mut self, key: Option<LimitKey>, charge: Charge, actual_cost: u32, now: u64) {
        let now = self.health.clock.advance(now);
        if self.config().rate_cost_limit() != UNLIMITED {
            self.with_limit_key(key, now, |policy| {
                if let Some(gate) = policy.get_gate() {
                    gate.correct_cost(
                        i64::from(actual_cost) - i64::from(charge.cost),
                        charge.charged_at,
                        now,
                    );
                }
                policy.attachments.extension.cost.correct_charge(
                    policy.config.borrow(),
                    charge,
                    actual_cost,
                    now,
                )
            });
        }
    }

    #[inline(never)]
    fn begin_input(&mut self, limits: &CallLimits, has_permit: bool, now: u64) {
        // A policy with no limits tracks no keys.
        self.select_key(limits.key.filter(|_| has_permit || self.config().needs_attachments()), now);
        self.attachments.extension.cost.begin_input(limits.cost);
    }

    #[inline(never)]
    fn end_input(&mut self, limits: &mut CallLimits, step: &Step) {
        limits.cost = self.attachments.extension.cost.end_input(step, self.health.clock.0);
        self.deselect_key();
    }

    fn select_key(&mut self, key: Option<LimitKey>, now: u64) {
        let Some(key) = key else { return };
        let (config, now) = (self.config.borrow(), self.health.clock.advance(now));
        let (keys, seats) = (&mut self.attachments.extension.keys, &mut self.attachments.concurrency);
        let index = keys.find_or_add(key, config, seats, self.health.rng.0, now);
        keys.selected = Some(index);
        // Index 0 serves a call that is about to be rejected.
        if let Some(gate) = self.get_gate().filter(|_| index != 0) {
            gate.select_key(key.0, now);
        }
        self.swap_limits(index);
    }

    fn deselect_key(&mut self) {
        let (keys, limit) = (&mut self.attachments.extension.keys, &mut self.attachments.concurrency);
        if let Some(index) = keys.selected.take() {
            keys.grant_permits(self.config.borrow(), limit, self.health.clock.0);
            self.swap_limits(index);
            if let Some(gate) = &mut self.attachments.extension.gate {
                gate.select_key(0, self.health.clock.0);
            }
        }
    }

    fn swap_limits(&mut self, index: u32) {
        let attachments = &mut self.attachments;
        if let Some(limits) = attachments.extension.keys.swap_concurrency(index, &mut attachments.concurrency)
        {
            core::mem::swap(&mut limits.rate, &mut attachments.rate);
            core::mem::swap(&mut limits.cost, &mut attachments.extension.cost);
        }
    }
}
