use super::window::Window;
use crate::Config;
use crate::snapshot::{Reader, Writer};
use crate::time::{NEVER, UNLIMITED, add_duration};

/// The minimum number of consecutive failures for the `failing_for` rule.
const MIN_FAILURE_STREAK: u32 = 5;

/// The outcomes that a closed breaker has recorded, and the rules that open it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct FailureStatistics {
    window: Window,
    /// When the current failure streak will have lasted `failing_for`.
    streak_opens_at: u64,
    /// When the failure ratio will have held for `failing_for`; never, while it is not met.
    ratio_opens_at: u64,
    streak: u32,
}

impl FailureStatistics {
    #[inline(always)]
    pub(super) const fn new() -> Self {
        Self { window: Window::EMPTY, streak_opens_at: NEVER, ratio_opens_at: NEVER, streak: 0 }
    }

    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub(super) fn record_success(&mut self, config: &Config, latency_ms: u32, now: u64) {
        let bucket = self.window.get_bucket(config.window(), now);
        bucket.max_latency_ms = bucket.max_latency_ms.max(latency_ms);
        self.count_successes(1);
        if self.ratio_opens_at != NEVER {
            self.recheck_ratio(config, now);
        }
    }

    #[inline]
    pub(super) fn count_successes(&mut self, calls: u32) {
        self.window.newest.successes = self.window.newest.successes.saturating_add(calls);
        self.streak = 0;
    }

    /// The expiry time and maximum latency within which [`record_success`](Self::record_success) only
    /// increments a counter.
    pub(super) fn get_fast_path_limits(&self) -> (u64, u32) {
        (
            if self.ratio_opens_at == NEVER { self.window.newest_ends } else { 0 },
            self.window.newest.max_latency_ms,
        )
    }

    /// Records a failure, and returns whether the breaker must open.
    pub(super) fn record_failure(&mut self, config: &Config, now: u64) -> bool {
        // Failures that have left the window do not count towards the streak's duration.
        if self.streak == 0 || self.window.sum_buckets(config.window(), now).failures == 0 {
            self.streak_opens_at = add_duration(now, config.failing_for());
        }
        self.recheck_ratio(config, now);
        let bucket = self.window.get_bucket(config.window(), now);
        bucket.failures = bucket.failures.saturating_add(1);
        self.streak = self.streak.saturating_add(1).min(UNLIMITED - 1);
        if self.recheck_ratio(config, now) && self.ratio_opens_at == NEVER {
            let hold = if config.failing_for() == UNLIMITED { 0 } else { config.failing_for() };
            self.ratio_opens_at = add_duration(now, hold);
        }
        now >= self.ratio_opens_at
            || (self.streak >= MIN_FAILURE_STREAK && now >= self.streak_opens_at)
            || self.streak >= config.consecutive_failures()
    }

    pub(super) fn get_max_latency(&mut self, config: &Config, now: u64) -> u32 {
        self.window.sum_buckets(config.window(), now).max_latency_ms
    }

    /// Returns whether `failure_ratio` is reached, and resets `ratio_opens_at` if it is not.
    #[cold]
    fn recheck_ratio(&mut self, config: &Config, now: u64) -> bool {
        let total = self.window.sum_buckets(config.window(), now);
        let calls = total.failures.saturating_add(total.successes);
        let met = calls >= config.min_calls()
            && u64::from(total.failures) * 1_000_000 >= u64::from(calls) * u64::from(config.failure_ratio());
        if !met {
            self.ratio_opens_at = NEVER;
        }
        met
    }

    pub(super) fn save(&self, config: &Config, writer: &mut Writer) {
        self.window.save(config.window(), writer);
        writer.write_instant(self.streak_opens_at);
        writer.write_instant(self.ratio_opens_at);
        writer.write_u32(self.streak);
    }

    pub(super) fn load(config: &Config, reader: &mut Reader) -> Self {
        Self {
            window: Window::load(config.window(), reader),
            streak_opens_at: reader.read_instant(),
            ratio_opens_at: reader.read_instant(),
            streak: reader.read_u32(),
        }
    }
}
