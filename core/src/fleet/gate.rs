//! Admits a policy's attempts from the state of its members.

use core::borrow::BorrowMut;

use super::availability::Notice;
use super::codec::{MAX_INTEGER, to_duration, to_instant};
use super::exchange::{MAX_AGE_MS, REFRESH_MS};
use super::health::Admission;
use super::lease::Tokens;
use super::member::Member;
use crate::components::{Check, Completion, Gate, Route, Verdict, VerdictKind, Waiter};

/// While the store is unavailable, probes are left to the policy's own breaker once the record is this old.
const MAX_PROBE_AGE_MS: i64 = 2000;

/// The members that serve a call.
#[derive(Clone, Debug)]
pub struct Members<M> {
    /// The member of the policy, or of the call's origin.
    pub policy: M,
    /// The member of the call's limit key, if it has one. It then has the rate limit and the pause.
    pub key: Option<M>,
}

impl<M: BorrowMut<Member>> Members<M> {
    fn get_limiter(&mut self) -> &mut Member {
        self.key.as_mut().unwrap_or(&mut self.policy).borrow_mut()
    }

    fn decide(&mut self, check: Check, ticket: &mut u32, wait: &StoreWait) -> (VerdictKind, u32) {
        let (now, deadline) = (wait.now, wait.now + i64::from(check.max_wait_ms));
        let admitted = match check_breaker(self.policy.borrow_mut(), check, wait) {
            rejected @ (VerdictKind::Open, _) => return rejected,
            (kind, _) => kind,
        };
        let limiter = self.get_limiter();
        if check.cost > limiter.config.rate_cost_limit() {
            return (VerdictKind::Limited, 0);
        }
        let is_stale =
            limiter.needs_record() && now > limiter.read_at + MAX_AGE_MS && wait.is_allowed(limiter);
        let pause_ms =
            if limiter.config.share_hint() { limiter.health.get_remaining_pause_ms(now) } else { 0 };
        if pause_ms > 0 && !is_stale {
            return (
                if pause_ms > check.max_wait_ms { VerdictKind::Limited } else { VerdictKind::Pause },
                pause_ms,
            );
        }
        // The call asks for tokens even if it must wait for the state, so that one exchange serves both.
        let mut tokens = match limiter.config.rate() {
            true => limiter.lease.check(ticket, check.cost, deadline, now),
            false => Tokens::Available,
        };
        if admitted == VerdictKind::Store
            || is_stale
            || (tokens == Tokens::Unknown && wait.is_allowed(limiter))
        {
            return (VerdictKind::Store, wait.get_remaining_ms());
        }
        if tokens == Tokens::Unknown && !check.is_hedge {
            if limiter.availability.fault.is_none() && wait.is_store_responsive(limiter) {
                return (VerdictKind::Rate, 0);
            }
            tokens = limiter.lease.check_share(*ticket, check.cost, now);
        }
        match tokens {
            Tokens::Available => (admitted, 0),
            Tokens::Later { recheck_ms, min_wait_ms } if min_wait_ms <= check.max_wait_ms => {
                (VerdictKind::Rate, recheck_ms.min(check.max_wait_ms))
            }
            Tokens::Later { min_wait_ms, .. } => (VerdictKind::Limited, min_wait_ms),
            Tokens::Unknown => (VerdictKind::Limited, 0),
        }
    }
}

fn check_breaker(member: &mut Member, check: Check, wait: &StoreWait) -> (VerdictKind, u32) {
    let (config, age_ms) = (&member.config, wait.now - member.read_at);
    let (admission, open_ms) = (member.health.check(config, check.route, wait.now), config.open());
    let needs_store = match admission {
        _ if check.is_hedge => false,
        Admission::ProbeNeeded | Admission::ProbeEnded => true,
        // The breaker may have closed.
        Admission::Open(_) => age_ms >= REFRESH_MS.into() && member.health.command.is_none(),
        _ => age_ms > MAX_AGE_MS,
    };
    let is_waiting = needs_store && wait.is_allowed(member);
    if is_waiting || (needs_store && admission == Admission::ProbeNeeded) {
        member.health.probe_request = Some(check.route);
    }
    match admission {
        _ if is_waiting => (VerdictKind::Store, 0),
        Admission::Closed => (VerdictKind::Allow, 0),
        _ if check.is_hedge => (VerdictKind::Open, 0),
        Admission::Probe => (VerdictKind::Probe, 0),
        Admission::Bypass => (VerdictKind::Bypass, 0),
        Admission::Open(wait_ms) if age_ms <= MAX_PROBE_AGE_MS => (VerdictKind::Open, wait_ms),
        Admission::ProbeNeeded if age_ms <= MAX_PROBE_AGE_MS => (VerdictKind::Open, open_ms),
        // The policy's own breaker has followed the shared one until now.
        _ => (VerdictKind::Allow, 0),
    }
}

/// One call's wait for the store.
struct StoreWait {
    started_at: i64,
    deadline: i64,
    now: i64,
}

impl StoreWait {
    fn get_remaining_ms(&self) -> u32 {
        to_duration(self.deadline - self.now)
    }

    /// Whether the store is replying quickly, so that the call is delayed only by others who take the tokens first.
    fn is_store_responsive(&self, member: &Member) -> bool {
        self.now > self.started_at && (self.now - member.read_at) * 2 <= self.now - self.started_at
    }

    /// Whether the call may wait for `member`. An exchange that outlasts the timeout makes the store unavailable.
    fn is_allowed(&self, member: &mut Member) -> bool {
        let waited_since =
            member.exchange.map_or(self.now, |exchange| exchange.started_at.max(self.started_at));
        // The exchange starts just after the check that needs it.
        let is_overdue = self.now - waited_since >= i64::from(member.store_timeout_ms) * 9 / 10;
        if is_overdue && self.now >= self.deadline && !self.is_store_responsive(member) {
            member.availability.fault.get_or_insert(Notice::Slow);
        }
        member.availability.fault.is_none() && self.now < self.deadline
    }
}

impl<M: BorrowMut<Member>> Gate for Members<M> {
    fn check(&mut self, check: Check, waiter: &mut Waiter, now: u64) -> Verdict {
        // The second word is 0, or 1 and the low 31 bits of the time at which the wait for the store began.
        let (Waiter([mut ticket, wait_word]), now) = (*waiter, to_instant(now));
        let waited_ms =
            if wait_word == 0 { 0 } else { (now as u32).wrapping_sub(wait_word) & (u32::MAX >> 1) };
        let started_at = now - i64::from(waited_ms);
        // The store must leave the attempt at least half of its time.
        let max_ms = if check.is_hedge { 0 } else { check.max_wait_ms.saturating_add(waited_ms) / 2 };
        let deadline = started_at + i64::from(self.policy.borrow().store_timeout_ms.min(max_ms));
        let (kind, ms) = self.decide(check, &mut ticket, &StoreWait { started_at, deadline, now });
        *waiter = match kind {
            VerdictKind::Store => Waiter([ticket, started_at as u32 | 1 << 31]),
            VerdictKind::Rate if !check.is_hedge => Waiter([ticket, 0]),
            _ => {
                self.leave(Waiter([ticket, 0]), check.cost);
                Waiter::default()
            }
        };
        Verdict { kind, ms }
    }

    fn leave(&mut self, Waiter([ticket, _]): Waiter, cost: u32) {
        self.get_limiter().lease.queue.leave(ticket, cost);
    }

    fn record_attempt(&mut self, cost: u32, route: Route, now: u64) {
        let member = self.policy.borrow_mut();
        member.health.record_attempt(&member.config, route);
        let limiter = self.get_limiter();
        if limiter.config.rate() {
            limiter.lease.record_attempt(cost, to_instant(now), limiter.offset);
        }
    }

    fn record_outcome(&mut self, completion: Completion, now: u64) {
        let (member, now) = (self.policy.borrow_mut(), to_instant(now));
        member.health.record_outcome(&member.config, completion, to_instant(completion.started_at), now);
        let limiter = self.get_limiter();
        limiter.lease.has_completed = true;
        if completion.pause_ms > 0 {
            limiter.health.pause(completion.pause_ms, now);
        }
    }

    fn correct_cost(&mut self, delta: i64, charged_at: u64, now: u64) {
        let (limiter, delta) = (self.get_limiter(), delta.clamp(-MAX_INTEGER, MAX_INTEGER));
        limiter.lease.correct_cost(delta, to_instant(charged_at), to_instant(now), limiter.offset);
    }

    fn poll_state(&mut self, now: u64) -> Option<u32> {
        let member = self.policy.borrow_mut();
        member.health.poll_state(&member.config, to_instant(now))
    }
}
