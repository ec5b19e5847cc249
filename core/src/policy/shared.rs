//! A shared policy's calls to its [`Gate`](crate::components::Gate).

use core::borrow::Borrow;

use super::call::Phase;
use super::engine::Engine;
use super::{Outage, Overlap, Policy};
use crate::components::{
    Attachments, Check, Completion, CompletionKind, FailedRoutes, Verdict, VerdictKind, Waiter,
};
use crate::time::{add_duration, compute_duration};
use crate::{Cause, Config, Outcome, Reason, State, Step, Ticket};

impl<C: Borrow<Config>, A: Attachments> Policy<C, A> {
    /// Makes the policy's breaker follow the shared one. Call it after each exchange with the store and each
    /// command, and then drain the events.
    pub fn apply_shared_state(&mut self, now: u64) {
        self.create_engine(&mut super::Call::new(), now).apply_shared_state();
    }
}

impl<A: Attachments, H: Overlap> Engine<'_, A, H> {
    #[inline]
    pub(super) fn is_shared(&mut self) -> bool {
        self.attachments.gate().is_some()
    }

    /// Admits an attempt through the gate, and then through the policy's own breaker.
    #[cold]
    pub(super) fn admit_shared(&mut self) -> Result<Ticket, Step> {
        let max_wait_ms = self.get_remaining_ms().saturating_sub(1);
        self.apply_shared_state();
        let mut waiter = self.take_waiter();
        let Verdict { kind, ms } = self.check_gate(max_wait_ms, false, &mut waiter);
        match kind {
            VerdictKind::Allow => return self.admit_through_breaker(),
            VerdictKind::Probe => {
                self.health.breaker.open_until(self.now);
                return self.admit_through_breaker();
            }
            VerdictKind::Bypass => return Ok(self.health.breaker.create_ignored_ticket(self.now)),
            _ => {}
        }
        Err(match kind {
            VerdictKind::Store | VerdictKind::Rate => {
                let step =
                    self.start_wait(ms, if kind == VerdictKind::Store { Cause::Store } else { Cause::Rate });
                let Waiter([high, low]) = waiter;
                (self.call.phase, self.call.phase_time) =
                    (Phase::AtGate, u64::from(high) << 32 | u64::from(low));
                step
            }
            VerdictKind::Pause => {
                let wait_ms = self.add_jitter(ms, max_wait_ms);
                self.start_wait(wait_ms, Cause::Rate)
            }
            VerdictKind::Open => self.wait_for_breaker(ms),
            VerdictKind::Limited => self.end_call(Reason::RateLimited, ms),
            _ => self.end_call(Reason::Overloaded, 0),
        })
    }

    pub(super) fn is_hedge_allowed_by_gate(&mut self) -> bool {
        self.check_gate(0, true, &mut Waiter::default()).kind == VerdictKind::Allow
    }

    #[inline]
    pub(super) fn charge_gate(&mut self) {
        if self.is_shared() {
            let cost = self.get_cost();
            if let Some(gate) = self.attachments.gate() {
                gate.record_attempt(cost, self.call.route, self.now);
            }
        }
    }

    /// Passes on an `outcome` as the breaker is about to count it.
    #[inline]
    pub(super) fn report_to_gate(&mut self, started_at: u64, outcome: Outcome, pause_ms: u32) {
        let Some(gate) = self.attachments.gate() else { return };
        let latency_ms = compute_duration(started_at, self.now);
        let kind = match outcome {
            _ if self.health.breaker.is_failure(self.config, outcome, latency_ms, self.now) => {
                CompletionKind::Failure
            }
            Outcome::Success => CompletionKind::Success,
            _ => CompletionKind::Neutral,
        };
        gate.record_outcome(Completion { kind, route: self.call.route, started_at, pause_ms }, self.now);
    }

    #[inline]
    pub(super) fn leave_gate(&mut self) {
        if self.is_shared() && self.call.phase == Phase::AtGate {
            let (waiter, cost) = (self.take_waiter(), self.get_cost());
            if let Some(gate) = self.attachments.gate() {
                gate.leave(waiter, cost);
            }
        }
    }

    fn take_waiter(&mut self) -> Waiter {
        if self.call.phase != Phase::AtGate {
            return Waiter::default();
        }
        self.call.phase = Phase::Waiting;
        Waiter([(self.call.phase_time >> 32) as u32, self.call.phase_time as u32])
    }

    fn get_cost(&mut self) -> u32 {
        self.attachments.cost().map_or(1, |cost| cost.get_cost())
    }

    fn check_gate(&mut self, max_wait_ms: u32, is_hedge: bool, waiter: &mut Waiter) -> Verdict {
        let check = Check { cost: self.get_cost(), route: self.call.route, max_wait_ms, is_hedge };
        match self.attachments.gate() {
            Some(gate) => gate.check(check, waiter, self.now),
            None => Verdict { kind: VerdictKind::Allow, ms: 0 },
        }
    }

    fn apply_shared_state(&mut self) {
        let Some(open_ms) = self.attachments.gate().and_then(|gate| gate.poll_state(self.now)) else {
            return;
        };
        if open_ms == 0 {
            return self.health.breaker.reset();
        }
        if self.health.breaker.get_stored_state() == State::Closed {
            self.update_counters(|counters| counters.breaker_openings += 1);
            self.health.outage = Outage::new(self.now);
            if let Some(routes) = self.attachments.routes() {
                *routes = FailedRoutes::new();
            }
        }
        self.health.breaker.open_until(add_duration(self.now, open_ms));
    }
}
