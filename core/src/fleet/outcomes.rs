//! Counts of attempts that merge across processes, and the rules that open the shared breaker.

use super::codec::{LONG_AGO, Reader, Writer};
use crate::{Config, UNLIMITED};

/// The minimum number of consecutive failures for the `failing_for` rule.
const MIN_FAILURE_STREAK: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Outcomes {
    pub(super) successes: u32,
    pub(super) failures: u32,
    /// The failures since the last success.
    pub(super) streak: u32,
    counting_since: i64,
    streak_started_at: i64,
    last_success_at: i64,
    last_failure_at: i64,
    /// Since when `failure_ratio` has been reached, or [`LONG_AGO`] if it is not.
    ratio_met_at: i64,
}

impl Outcomes {
    pub(super) const NONE: Self = Self {
        successes: 0,
        failures: 0,
        streak: 0,
        counting_since: LONG_AGO,
        streak_started_at: LONG_AGO,
        last_success_at: LONG_AGO,
        last_failure_at: LONG_AGO,
        ratio_met_at: LONG_AGO,
    };

    pub(super) fn record_success(&mut self, config: &Config, now: i64) {
        self.expire(config, now);
        (self.successes, self.streak, self.last_success_at) = (self.successes.saturating_add(1), 0, now);
    }

    pub(super) fn record_failure(&mut self, config: &Config, now: i64) {
        self.expire(config, now);
        if self.streak == 0 {
            self.streak_started_at = now;
        }
        self.streak = self.streak.saturating_add(1);
        (self.failures, self.last_failure_at) = (self.failures.saturating_add(1), now);
    }

    /// Adds counts that were reported later. A success in either ends the part of a streak that preceded it.
    pub(super) fn merge(mut self, mut later: Self, config: &Config, now: i64) -> Self {
        self.expire(config, now);
        later.expire(config, now);
        self.end_streak_before(later.last_success_at + 1);
        later.end_streak_before(self.last_success_at);
        if later.streak > 0 && (self.streak == 0 || later.streak_started_at < self.streak_started_at) {
            self.streak_started_at = later.streak_started_at;
        }
        self.streak = self.streak.saturating_add(later.streak).min(UNLIMITED - 1);
        self.successes = self.successes.saturating_add(later.successes);
        self.failures = self.failures.saturating_add(later.failures);
        self.last_success_at = self.last_success_at.max(later.last_success_at);
        self.last_failure_at = self.last_failure_at.max(later.last_failure_at);
        if self.count_calls() < config.min_calls().into() || !self.has_ratio(config.failure_ratio()) {
            self.ratio_met_at = LONG_AGO;
        } else if self.ratio_met_at == LONG_AGO {
            self.ratio_met_at = self.last_failure_at;
        }
        self
    }

    /// Whether the result of a [`merge`](Self::merge) opens the breaker.
    pub(super) fn must_open(&self, config: &Config) -> bool {
        let failing_for = i64::from(config.failing_for());
        let ratio_hold_ms = if config.failing_for() == UNLIMITED { 0 } else { failing_for };
        (self.ratio_met_at != LONG_AGO && self.last_failure_at >= self.ratio_met_at + ratio_hold_ms)
            || (self.streak >= MIN_FAILURE_STREAK
                && self.last_failure_at >= self.streak_started_at + failing_for)
            || self.streak >= config.consecutive_failures()
    }

    /// Whether it has a streak of `min_streak`, or half of `failure_ratio`. Outcomes are written only then.
    pub(super) fn is_at_risk(&self, config: &Config, min_streak: u32) -> bool {
        self.streak >= min_streak || self.has_ratio(config.failure_ratio() / 2)
    }

    fn count_calls(&self) -> u64 {
        u64::from(self.successes) + u64::from(self.failures)
    }

    fn has_ratio(&self, millionths: u32) -> bool {
        self.failures > 0
            && u64::from(self.failures) * 1_000_000 >= self.count_calls().saturating_mul(millionths.into())
    }

    fn end_streak_before(&mut self, instant: i64) {
        if instant > self.last_failure_at {
            self.streak = 0;
        } else if instant > self.streak_started_at {
            (self.streak, self.streak_started_at) = (self.streak.min(1), instant);
        }
    }

    /// Restarts the counts after each `breaker.window`.
    pub(super) fn expire(&mut self, config: &Config, now: i64) {
        let window_start = now - i64::from(config.window());
        if self.counting_since <= window_start {
            (self.successes, self.failures, self.counting_since) = (0, 0, now);
        }
        if self.last_failure_at <= window_start {
            self.streak = 0;
        }
    }

    pub(super) fn encode(&self, writer: &mut Writer) {
        for count in [self.successes, self.failures, self.streak] {
            writer.write_integer(count);
        }
        let Self {
            counting_since, streak_started_at, last_success_at, last_failure_at, ratio_met_at, ..
        } = *self;
        for instant in [counting_since, streak_started_at, last_success_at, last_failure_at, ratio_met_at] {
            writer.write_instant(instant);
        }
    }

    pub(super) fn decode(reader: &mut Reader) -> Option<Self> {
        Some(Self {
            successes: reader.read_u32()?,
            failures: reader.read_u32()?,
            streak: reader.read_u32()?,
            counting_since: reader.read_instant()?,
            streak_started_at: reader.read_instant()?,
            last_success_at: reader.read_instant()?,
            last_failure_at: reader.read_instant()?,
            ratio_met_at: reader.read_instant()?,
        })
    }
}
