use crate::Config;
use crate::snapshot::{Reader, Writer};
use crate::time::{UNLIMITED, compute_duration};

/// Tokens are held in millionths, so that a ratio adds up exactly.
const TOKEN: u32 = 1_000_000;
/// Snapshot bytes that version 1 used for a rule on throttled calls. They are written as zeros and ignored.
const RESERVED_LEN: usize = 9;

/// One token bucket for retries and hedges, following the `budget` section of a [`Config`].
///
/// Over any interval, the tokens withdrawn and not refunded number at most `burst + ratio * successes +
/// per_second * seconds`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    level: u64,
    filled_at: u64,
}

impl Budget {
    /// A full budget.
    pub const fn new(config: &Config) -> Self {
        Self { level: compute_capacity(config), filled_at: 0 }
    }

    /// Withdraws a token for a retry, or returns the milliseconds until the refill provides one ([`UNLIMITED`]
    /// if `per_second` is zero).
    pub fn withdraw(&mut self, config: &Config, now: u64) -> Result<(), u32> {
        if !config.budget() {
            return Ok(());
        }
        self.refill(config, now);
        match self.level.checked_sub(TOKEN.into()) {
            Some(rest) => {
                self.level = rest;
                Ok(())
            }
            None => match config.budget_per_second() {
                0 => Err(UNLIMITED),
                per_ms => Err((TOKEN - self.level as u32).div_ceil(per_ms)),
            },
        }
    }

    /// Deposits `ratio` tokens for a successful call.
    #[inline]
    pub fn deposit(&mut self, config: &Config) {
        self.deposit_many(config, 1);
    }

    #[inline]
    pub(crate) fn deposit_many(&mut self, config: &Config, calls: u32) {
        self.add_tokens(config, calls, config.budget_ratio());
    }

    /// Refunds the token of a retry that succeeded or never ran.
    pub fn refund(&mut self, config: &Config) {
        self.refund_many(config, 1);
    }

    pub(crate) fn refund_many(&mut self, config: &Config, tokens: u32) {
        self.add_tokens(config, tokens, TOKEN);
    }

    /// The tokens held, in millionths.
    pub fn compute_millionths(&self, config: &Config, now: u64) -> u64 {
        let mut filled = self.clone();
        filled.refill(config, now);
        filled.level
    }

    pub(crate) fn drain(&mut self, now: u64) {
        (self.level, self.filled_at) = (0, now);
    }

    #[inline]
    pub(crate) fn refill(&mut self, config: &Config, now: u64) {
        let elapsed = compute_duration(self.filled_at, now);
        self.filled_at = self.filled_at.max(now);
        // Thousandths per second equal millionths per millisecond.
        self.add_tokens(config, elapsed, config.budget_per_second());
    }

    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    fn add_tokens(&mut self, config: &Config, count: u32, millionths: u32) {
        // No valid config overflows: the level is below 2^50, and the product below 2^62.
        self.level =
            self.level.wrapping_add(u64::from(count) * u64::from(millionths)).min(compute_capacity(config));
    }

    pub(crate) fn save(&self, config: &Config, writer: &mut Writer) {
        writer.write_u64(self.compute_millionths(config, writer.now()));
        writer.write_bytes(&[0; RESERVED_LEN]);
    }

    pub(crate) fn load(config: &Config, reader: &mut Reader) -> Self {
        let mut budget = Self { level: reader.read_u64().min(compute_capacity(config)), filled_at: 0 };
        reader.read_array::<RESERVED_LEN>();
        budget.refill(config, reader.elapsed());
        budget.filled_at = reader.now();
        budget
    }
}

#[inline]
const fn compute_capacity(config: &Config) -> u64 {
    config.budget_burst() as u64 * TOKEN as u64
}
