//! A model of .NET's standard resilience handler, which is Polly 8 with fixed settings. It is the reference
//! for the `dotnet-standard` preset.

use std::collections::VecDeque;

use yanagi::{Rng, State};

use super::interface::{AttemptResult, sample_uniform};
use super::peer::{Limits, RetryState, RetryStrategy};

const MAX_ATTEMPTS: u32 = 4;
const BASE_DELAY_MS: f64 = 2000.0;
const SAMPLING_DURATION_MS: u64 = 30_000;
const BUCKET_DURATION_MS: u64 = SAMPLING_DURATION_MS / 10;
const MINIMUM_THROUGHPUT: u32 = 100;
const BREAK_DURATION_MS: u64 = 5000;

struct Bucket {
    start_ms: u64,
    attempts: u32,
    failures: u32,
}

pub(super) struct DotnetStrategy {
    state: State,
    blocked_until: u64,
    buckets: VecDeque<Bucket>,
    rng: Rng,
}

impl DotnetStrategy {
    pub fn new(seed: u64) -> Self {
        Self { state: State::Closed, blocked_until: 0, buckets: VecDeque::new(), rng: Rng::new(seed) }
    }

    fn record_outcome(&mut self, failed: bool, now: u64) {
        self.buckets.retain(|bucket| now - bucket.start_ms < SAMPLING_DURATION_MS);
        match self.buckets.back_mut().filter(|bucket| now - bucket.start_ms < BUCKET_DURATION_MS) {
            Some(bucket) => {
                bucket.attempts += 1;
                bucket.failures += u32::from(failed);
            }
            None => self.buckets.push_back(Bucket { start_ms: now, attempts: 1, failures: failed.into() }),
        }
    }

    fn has_reached_failure_ratio(&self) -> bool {
        let attempts: u32 = self.buckets.iter().map(|bucket| bucket.attempts).sum();
        let failures: u32 = self.buckets.iter().map(|bucket| bucket.failures).sum();
        attempts >= MINIMUM_THROUGHPUT && failures * 10 >= attempts
    }
}

/// Any result closes or reopens a half-open breaker, not only the probe's. `strategy_state` is the call's
/// last point on Polly's jitter curve.
impl RetryStrategy for DotnetStrategy {
    fn get_limits(&self) -> Limits {
        Limits { total: 30_000, attempt: 10_000, concurrency: 1000 }
    }

    fn admit_attempt(&mut self, now: u64) -> bool {
        let starts_probe = self.state == State::Open && now >= self.blocked_until;
        if starts_probe {
            self.state = State::HalfOpen;
        }
        starts_probe || self.state == State::Closed
    }

    fn record_success(&mut self, _call: &RetryState, now: u64) {
        self.record_outcome(false, now);
        if self.state == State::HalfOpen {
            self.state = State::Closed;
            self.buckets.clear();
        }
    }

    fn record_failure(&mut self, call: &mut RetryState, result: AttemptResult, now: u64) -> Option<u32> {
        self.record_outcome(true, now);
        if self.state == State::HalfOpen || (self.state == State::Closed && self.has_reached_failure_ratio())
        {
            (self.state, self.blocked_until) = (State::Open, now + BREAK_DURATION_MS);
        }
        if call.attempts >= MAX_ATTEMPTS {
            return None;
        }
        let position = f64::from(call.attempts - 1) + sample_uniform(&mut self.rng);
        let point = position.exp2() * (4.0 * position).sqrt().tanh();
        let increment = point - std::mem::replace(&mut call.strategy_state, point);
        result.hint().or(Some((increment * BASE_DELAY_MS / 1.4).round() as u32))
    }

    fn get_breaker_state(&self, now: u64) -> State {
        if self.state == State::Open && now >= self.blocked_until { State::HalfOpen } else { self.state }
    }
}
