//! Carries the calls of a [`Gate`] from the policy's module to the fleet's, as numbers that JavaScript forwards.

use yanagi::components::{Check, Completion, CompletionKind, Gate, Route, Verdict, VerdictKind, Waiter};

pub const CHECK: u32 = 0;
const LEAVE: u32 = 1;
const RECORD_ATTEMPT: u32 = 2;
const RECORD_OUTCOME: u32 = 3;
const CORRECT_COST: u32 = 4;
const POLL_STATE: u32 = 5;
/// Its arguments are the two halves of the digest. JavaScript handles it, since it holds the members.
pub const SELECT_KEY: u32 = 6;

pub type Arguments = [u32; 6];
/// All zeros lets an attempt start, and changes no state.
pub type Reply = [u32; 4];

const fn split_words(number: u64) -> [u32; 2] {
    [(number >> 32) as u32, number as u32]
}

pub const fn join_words(high: u32, low: u32) -> u64 {
    (high as u64) << 32 | low as u64
}

/// Sends a method's number, its arguments and the time to the other module.
pub trait Transport {
    fn send(&mut self, method: u32, arguments: Arguments, now: u64) -> Reply;
}

/// The gate in the policy's module.
pub struct GateProxy<T>(pub T);

impl<T: Transport> Gate for GateProxy<T> {
    fn check(&mut self, check: Check, waiter: &mut Waiter, now: u64) -> Verdict {
        let (Check { cost, route, max_wait_ms, is_hedge }, Waiter([first, second])) = (check, *waiter);
        let arguments = [cost, route.0.into(), max_wait_ms, is_hedge.into(), first, second];
        let [kind, ms, first, second] = self.0.send(CHECK, arguments, now);
        *waiter = Waiter([first, second]);
        Verdict { kind: VerdictKind::from_number(kind).unwrap_or(VerdictKind::Allow), ms }
    }

    fn leave(&mut self, Waiter([first, second]): Waiter, cost: u32) {
        self.0.send(LEAVE, [cost, 0, 0, 0, first, second], 0);
    }

    fn record_attempt(&mut self, cost: u32, route: Route, now: u64) {
        self.0.send(RECORD_ATTEMPT, [cost, route.0.into(), 0, 0, 0, 0], now);
    }

    fn record_outcome(&mut self, Completion { kind, route, started_at, pause_ms }: Completion, now: u64) {
        let [high, low] = split_words(started_at);
        self.0.send(RECORD_OUTCOME, [kind as u32, route.0.into(), pause_ms, 0, high, low], now);
    }

    fn correct_cost(&mut self, delta: i64, charged_at: u64, now: u64) {
        let ([delta_high, delta_low], [high, low]) = (split_words(delta as u64), split_words(charged_at));
        self.0.send(CORRECT_COST, [0, 0, delta_high, delta_low, high, low], now);
    }

    fn select_key(&mut self, key: u64, now: u64) {
        let [high, low] = split_words(key);
        self.0.send(SELECT_KEY, [high, low, 0, 0, 0, 0], now);
    }

    fn poll_state(&mut self, now: u64) -> Option<u32> {
        let [has_changed, open_ms, ..] = self.0.send(POLL_STATE, [0; 6], now);
        (has_changed != 0).then_some(open_ms)
    }
}

/// Runs, in the fleet's module, what a [`GateProxy`] sent.
pub fn dispatch_method(gate: &mut impl Gate, method: u32, arguments: Arguments, now: u64) -> Reply {
    let [first, route, third, fourth, high, low] = arguments;
    let (route, mut waiter, time) = (Route(route as u16), Waiter([high, low]), join_words(high, low));
    match method {
        CHECK => {
            let check = Check { cost: first, route, max_wait_ms: third, is_hedge: fourth != 0 };
            let Verdict { kind, ms } = gate.check(check, &mut waiter, now);
            return [kind as u32, ms, waiter.0[0], waiter.0[1]];
        }
        LEAVE => gate.leave(waiter, first),
        RECORD_ATTEMPT => gate.record_attempt(first, route, now),
        RECORD_OUTCOME => {
            let kind = CompletionKind::from_number(first).unwrap_or(CompletionKind::Neutral);
            gate.record_outcome(Completion { kind, route, started_at: time, pause_ms: third }, now);
        }
        CORRECT_COST => gate.correct_cost(join_words(third, fourth) as i64, time, now),
        POLL_STATE => return gate.poll_state(now).map_or([0; 4], |open_ms| [1, open_ms, 0, 0]),
        _ => {}
    }
    [0; 4]
}
