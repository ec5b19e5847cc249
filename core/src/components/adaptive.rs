use crate::Config;

/// Averages are held in 256ths of a millisecond.
const SCALE: u64 = 256;
/// Latency increases below this are measurement noise.
const NOISE_MS: u64 = 5;

/// Estimates a dependency's concurrency capacity from its throttling and its latency.
#[derive(Clone, Debug)]
pub(super) struct Adaptive {
    limit: u32,
    /// Below this the limit grows with every success; above it, by one for each `limit` successes.
    slow_start_threshold: u32,
    /// Latency samples since the limit last changed.
    sample_count: u32,
    short_term_latency: u64,
    long_term_latency: u64,
}

impl Adaptive {
    pub(super) const NEW: Self = Self {
        limit: u32::MAX,
        slow_start_threshold: 0,
        sample_count: 0,
        short_term_latency: 0,
        long_term_latency: 0,
    };

    pub(super) fn limit(&self, config: &Config) -> u32 {
        if config.adaptive() { self.limit.min(config.concurrency_max()) } else { config.concurrency_max() }
    }

    /// An attempt was throttled while `accepted` others were in progress, so `accepted` becomes the limit.
    pub(super) fn record_throttling(&mut self, config: &Config, accepted: u32) {
        let limit = self.limit(config);
        // With no other attempt in progress, concurrency was not the cause, so raise the limit quickly again.
        self.slow_start_threshold = if accepted == 0 {
            self.slow_start_threshold.max(limit / 2)
        } else {
            self.slow_start_threshold.min(accepted)
        };
        (self.limit, self.sample_count) = (accepted.clamp(1, limit.max(1)), 0);
    }

    /// An attempt succeeded or timed out after `latency_ms`, with `held` permits in use.
    pub(super) fn record_latency(&mut self, config: &Config, latency_ms: u32, held: u32) {
        let (limit, sample) = (self.limit(config), u64::from(latency_ms) * SCALE);
        if self.long_term_latency == 0 {
            (self.short_term_latency, self.long_term_latency) = (sample, sample);
        }
        self.short_term_latency = (self.short_term_latency * 15 + sample) / 16;
        self.long_term_latency = (self.long_term_latency * 511 + sample) / 512;
        self.sample_count = self.sample_count.saturating_add(1);
        let congested = self.short_term_latency > 2 * self.long_term_latency + NOISE_MS * SCALE;
        if congested && self.sample_count >= held {
            self.limit = (limit.min(held) - limit.min(held).div_ceil(10)).max(1);
            (self.slow_start_threshold, self.sample_count) = (0, 0);
        } else if !congested
            && held >= limit
            && (limit < self.slow_start_threshold || self.sample_count >= limit)
        {
            (self.limit, self.sample_count) = (limit.saturating_add(1), 0);
        }
    }
}
