//! A model of the AWS SDKs' standard retry mode, with the constants of botocore 1.45. The command's tests
//! compare it with botocore.

use yanagi::Rng;

use super::interface::{AttemptResult, sample_uniform};
use super::peer::{Limits, RetryState, RetryStrategy};

const MAX_ATTEMPTS: u32 = 3;
const MAX_QUOTA: f64 = 500.0;
const READ_TIMEOUT_MS: u32 = 60_000;
/// The maximum time that a server's retry hint can add to a delay.
const MAX_HINT_EXTENSION_MS: u32 = 5000;

pub(super) struct AwsStrategy {
    quota: f64,
    rng: Rng,
}

impl AwsStrategy {
    pub fn new(seed: u64) -> Self {
        Self { quota: MAX_QUOTA, rng: Rng::new(seed) }
    }
}

/// `strategy_state` is the quota cost of the call's last retry.
impl RetryStrategy for AwsStrategy {
    fn get_limits(&self) -> Limits {
        Limits { attempt: READ_TIMEOUT_MS, ..Limits::NONE }
    }

    fn record_success(&mut self, call: &RetryState, _now: u64) {
        self.quota = MAX_QUOTA.min(self.quota + call.strategy_state.max(1.0));
    }

    fn record_failure(&mut self, call: &mut RetryState, result: AttemptResult, _now: u64) -> Option<u32> {
        let throttled = matches!(result, AttemptResult::Error { status: 429, .. });
        let (cost, base) = if throttled { (5.0, 1000) } else { (14.0, 50) };
        if call.attempts >= MAX_ATTEMPTS || cost > self.quota {
            return None;
        }
        self.quota -= cost;
        call.strategy_state = cost;
        let delay = (sample_uniform(&mut self.rng) * f64::from(base << (call.attempts - 1))).round() as u32;
        Some(result.hint().map_or(delay, |hint| hint.clamp(delay, delay + MAX_HINT_EXTENSION_MS)))
    }
}
