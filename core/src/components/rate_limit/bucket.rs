use crate::time::compute_duration;
use crate::{Config, UNLIMITED};

/// A bucket of `rate.burst` tokens that refills at `rate.limit` per `rate.per`.
#[derive(Clone, Debug, Default)]
pub(super) struct TokenBucket {
    /// The capacity minus the level. An attempt adds `per`, and each millisecond subtracts `limit`.
    deficit: u64,
    refilled_at: u64,
}

impl TokenBucket {
    pub(super) const fn new() -> Self {
        Self { deficit: 0, refilled_at: 0 }
    }

    /// The milliseconds until there is a token for a call with `ahead_count` calls before it.
    pub(super) fn compute_wait(&mut self, config: &Config, ahead_count: u32, now: u64) -> u32 {
        self.refill(config, now);
        let cost = (u64::from(ahead_count) + 1).saturating_mul(config.rate_per().into());
        let excess = self.deficit.saturating_add(cost).saturating_sub(compute_capacity(config));
        compute_duration(0, excess.div_ceil(config.rate_limit().max(1).into()))
    }

    pub(super) fn record_attempt(&mut self, config: &Config, now: u64) {
        self.refill(config, now);
        self.deficit = self.deficit.saturating_add(config.rate_per().into());
    }

    pub(super) fn is_full(&mut self, config: &Config, now: u64) -> bool {
        self.refill(config, now);
        self.deficit == 0
    }

    /// Preserves the number of available tokens, so that a larger bucket does not allow a new burst.
    pub(super) fn reconfigure(&mut self, old: &Config, new: &Config, now: u64) {
        self.refill(old, now);
        let available = i128::from(compute_capacity(old)) - i128::from(self.deficit);
        let rescaled = (available * i128::from(new.rate_per())).div_euclid(old.rate_per().max(1).into());
        self.deficit = (i128::from(compute_capacity(new)) - rescaled).clamp(0, u64::MAX.into()) as u64;
    }

    fn refill(&mut self, config: &Config, now: u64) {
        let elapsed = now.saturating_sub(self.refilled_at);
        self.deficit = self.deficit.saturating_sub(elapsed.saturating_mul(config.rate_limit().into()));
        self.refilled_at = now;
    }
}

/// At least one millisecond's refill, or the clock's resolution would lower a limit above 1,000 a second.
fn compute_capacity(config: &Config) -> u64 {
    let burst = if config.rate_burst() == UNLIMITED { config.rate_limit() } else { config.rate_burst() };
    (u64::from(burst) * u64::from(config.rate_per())).max(config.rate_limit().into())
}
