//! A model of gRPC's client retries (gRFC A6). gRPC has no default policy, so the constants come from that
//! document's examples. Every simulated error is treated as UNAVAILABLE.

use yanagi::Rng;

use super::interface::{AttemptResult, sample_uniform};
use super::peer::{Limits, RetryState, RetryStrategy};

const MAX_ATTEMPTS: u32 = 4;
const INITIAL_BACKOFF_MS: f64 = 100.0;
const MAX_BACKOFF_MS: f64 = 1000.0;
/// Tokens are counted in tenths, because a success adds 0.1 tokens.
const TOKEN: u32 = 10;
const MAX_TOKENS: u32 = 10 * TOKEN;

pub(super) struct GrpcStrategy {
    tokens: u32,
    rng: Rng,
}

impl GrpcStrategy {
    pub fn new(seed: u64) -> Self {
        Self { tokens: MAX_TOKENS, rng: Rng::new(seed) }
    }
}

/// `strategy_state` is the call's last backoff. Server pushback resets it.
impl RetryStrategy for GrpcStrategy {
    fn get_limits(&self) -> Limits {
        Limits::NONE
    }

    fn record_success(&mut self, _call: &RetryState, _now: u64) {
        self.tokens = MAX_TOKENS.min(self.tokens + 1);
    }

    fn record_failure(&mut self, call: &mut RetryState, result: AttemptResult, _now: u64) -> Option<u32> {
        self.tokens = self.tokens.saturating_sub(TOKEN);
        if call.attempts >= MAX_ATTEMPTS || self.tokens <= MAX_TOKENS / 2 {
            return None;
        }
        if let Some(pushback) = result.hint() {
            call.strategy_state = 0.0;
            return Some(pushback);
        }
        call.strategy_state = (2.0 * call.strategy_state).clamp(INITIAL_BACKOFF_MS, MAX_BACKOFF_MS);
        Some((call.strategy_state * (0.8 + 0.4 * sample_uniform(&mut self.rng))).round() as u32)
    }
}
