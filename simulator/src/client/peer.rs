//! The retry loop shared by the models of other libraries.

use yanagi::{Ending, Reason, State, UNLIMITED};

use super::interface::{AttemptResult, Client, ClientStep};

/// Another library's retry decisions for one client. Times are milliseconds.
pub trait RetryStrategy {
    fn get_limits(&self) -> Limits;

    fn record_success(&mut self, call: &RetryState, now: u64);

    /// Returns the delay before the retry, or `None` to end the call.
    fn record_failure(&mut self, call: &mut RetryState, result: AttemptResult, now: u64) -> Option<u32>;

    /// Returns whether the circuit breaker admits an attempt.
    fn admit_attempt(&mut self, _now: u64) -> bool {
        true
    }

    fn get_breaker_state(&self, _now: u64) -> State {
        State::Closed
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub total: u32,
    pub attempt: u32,
    pub concurrency: u32,
}

impl Limits {
    pub const NONE: Self = Self { total: UNLIMITED, attempt: UNLIMITED, concurrency: UNLIMITED };
}

/// The state of one call.
#[derive(Clone, Copy, Debug, Default)]
pub struct RetryState {
    pub attempts: u32,
    /// Strategy-defined state, preserved between retries. It is initially zero.
    pub strategy_state: f64,
    deadline: Option<u64>,
}

impl RetryState {
    fn get_remaining_ms(&self, now: u64) -> u32 {
        self.deadline.map_or(UNLIMITED, |deadline| deadline.saturating_sub(now) as u32)
    }
}

pub(crate) struct PeerClient {
    strategy: Box<dyn RetryStrategy>,
    limits: Limits,
    in_progress: u32,
}

impl PeerClient {
    pub fn new(strategy: Box<dyn RetryStrategy>) -> Self {
        Self { limits: strategy.get_limits(), strategy, in_progress: 0 }
    }

    fn end_call(&mut self, call: &RetryState, reason: Reason) -> ClientStep {
        self.in_progress -= 1;
        ClientStep::End(Ending::new(reason, call.attempts))
    }
}

impl Client for PeerClient {
    type Call = RetryState;

    fn start_call(&mut self, call: &mut RetryState, deadline: u32, now: u64) -> ClientStep {
        self.in_progress += 1;
        if self.in_progress > self.limits.concurrency {
            return self.end_call(call, Reason::Overloaded);
        }
        let total = deadline.min(self.limits.total);
        call.deadline = (total != UNLIMITED).then(|| now + u64::from(total));
        self.resume_call(call, now)
    }

    fn report_attempt(
        &mut self,
        call: &mut RetryState,
        _attempt: u32,
        result: AttemptResult,
        now: u64,
    ) -> ClientStep {
        if result == AttemptResult::Success {
            self.strategy.record_success(call, now);
            return self.end_call(call, Reason::Success);
        }
        if call.get_remaining_ms(now) == 0 {
            return self.end_call(call, Reason::Deadline);
        }
        match self.strategy.record_failure(call, result, now) {
            Some(delay) => ClientStep::Wait { ms: delay.min(call.get_remaining_ms(now)), queued: None },
            None => self.end_call(call, Reason::Attempts),
        }
    }

    fn resume_call(&mut self, call: &mut RetryState, now: u64) -> ClientStep {
        if call.get_remaining_ms(now) == 0 {
            return self.end_call(call, Reason::Deadline);
        }
        if !self.strategy.admit_attempt(now) {
            return self.end_call(call, Reason::CircuitOpen);
        }
        call.attempts += 1;
        let timeout = self.limits.attempt.min(call.get_remaining_ms(now));
        ClientStep::Attempt { number: call.attempts, timeout, hedge_after: None }
    }

    fn get_breaker_state(&self, now: u64) -> State {
        self.strategy.get_breaker_state(now)
    }
}
