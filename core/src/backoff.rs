//! How long to wait before a retry.

use crate::{Rng, named_enum};

named_enum! {
    /// How the ceiling of a delay grows from one retry to the next.
    Growth {
        /// Always `base`.
        Constant = 0 "constant",
        /// `base`, twice `base`, three times `base`, and so on.
        Linear = 1 "linear",
        /// `base`, then `factor` times the last.
        Exponential = 2 "exponential",
    }
}

named_enum! {
    /// How a delay is drawn under its ceiling. All bounds are inclusive.
    Jitter {
        /// The ceiling itself.
        None = 0 "none",
        /// From zero to the ceiling.
        Full = 1 "full",
        /// From half the ceiling to the ceiling.
        Equal = 2 "equal",
        /// From `base` to three times the last delay, whatever the growth.
        Decorrelated = 3 "decorrelated",
    }
}

/// Factors are held in units of 2^-24, so that growth needs no division.
pub(crate) const FACTOR_ONE: u32 = 1 << 24;

/// A factor given in millionths, in the form that [`Backoff`] holds.
pub(crate) const fn convert_millionths_to_factor(millionths: u32) -> u32 {
    ((millionths as u64 * FACTOR_ONE as u64 + 500_000) / 1_000_000) as u32
}

/// A schedule of delays. It holds no state: see [`Delays`] for one that counts retries itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Backoff {
    pub(crate) base: u32,
    pub(crate) cap: u32,
    pub(crate) factor: u32,
    pub(crate) growth: Growth,
    pub(crate) jitter: Jitter,
}

impl Backoff {
    /// A schedule from `base_ms` up to `cap_ms`, which doubles if it is exponential.
    /// For another factor, write a policy document and take [`Config::backoff`](crate::Config::backoff).
    pub const fn new(growth: Growth, jitter: Jitter, base_ms: u32, cap_ms: u32) -> Self {
        Self { base: base_ms, cap: cap_ms, factor: 2 * FACTOR_ONE, growth, jitter }
    }

    /// The delay before retry number `retry`, counted from 1, with no jitter.
    pub fn compute_ceiling(&self, retry: u32) -> u32 {
        let uncapped = match self.growth {
            Growth::Constant => self.base,
            Growth::Linear => self.base.saturating_mul(retry.max(1)),
            Growth::Exponential => self.compute_exponential_ceiling(retry),
        };
        uncapped.min(self.cap)
    }

    /// The shortest and longest delay before retry `retry`. `previous_ms` is the last delay,
    /// or zero before the first; only decorrelated jitter reads it.
    pub fn compute_bounds(&self, retry: u32, previous_ms: u32) -> (u32, u32) {
        let ceiling = self.compute_ceiling(retry);
        match self.jitter {
            Jitter::None => (ceiling, ceiling),
            Jitter::Full => (0, ceiling),
            Jitter::Equal => (ceiling - ceiling / 2, ceiling),
            Jitter::Decorrelated => {
                let upper_bound = previous_ms.max(self.base).saturating_mul(3);
                (self.base.min(self.cap), upper_bound.min(self.cap))
            }
        }
    }

    /// Draws the delay before retry `retry`, within [`compute_bounds`](Self::compute_bounds).
    pub fn delay(&self, retry: u32, previous_ms: u32, rng: &mut Rng) -> u32 {
        let (low, high) = self.compute_bounds(retry, previous_ms);
        rng.draw_between(low, high)
    }

    /// The sum of the first `retry_count` ceilings, saturating. It stops at the final ceiling, so the work is bounded.
    pub(crate) fn sum_ceilings(&self, retry_count: u32) -> u32 {
        let (final_ceiling, mut sum) = (self.compute_ceiling(retry_count), 0u32);
        for retry in 1..=retry_count {
            let ceiling = self.compute_ceiling(retry);
            if ceiling == final_ceiling || sum == u32::MAX {
                return sum.saturating_add(ceiling.saturating_mul(retry_count - retry + 1));
            }
            sum = sum.saturating_add(ceiling);
        }
        sum
    }

    /// Stops at the cap, so the work is bounded by the factor and not by `retry`.
    fn compute_exponential_ceiling(&self, retry: u32) -> u32 {
        let (mut whole, mut fraction) = (self.base, 0u32);
        let factor = u64::from(self.factor);
        let mut left = retry;
        while left > 1 && whole != 0 && self.factor > FACTOR_ONE {
            let product = u64::from(whole) * factor + ((u64::from(fraction) * factor) >> 32);
            if product >> 24 >= u64::from(self.cap) {
                return self.cap;
            }
            (whole, fraction) = ((product >> 24) as u32, (product as u32) << 8);
            left -= 1;
        }
        whole.saturating_add(fraction >> 31)
    }
}

/// A [`Backoff`] with its own generator and retry count: an infinite iterator of delays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delays {
    pub(crate) backoff: Backoff,
    pub(crate) rng: Rng,
    pub(crate) retries: u32,
    pub(crate) previous: u32,
}

impl Delays {
    /// Starts before the first retry.
    pub const fn new(backoff: Backoff, seed: u64) -> Self {
        Self { backoff, rng: Rng::new(seed), retries: 0, previous: 0 }
    }

    /// The next delay, in milliseconds.
    pub fn next_ms(&mut self) -> u32 {
        self.delay(self.retries.saturating_add(1))
    }

    /// Moves to retry number `retry`, counted from 1, and draws its delay.
    pub fn delay(&mut self, retry: u32) -> u32 {
        self.retries = retry;
        self.previous = self.backoff.delay(retry, self.previous, &mut self.rng);
        self.previous
    }

    /// The number of the last retry drawn.
    pub const fn retries(&self) -> u32 {
        self.retries
    }

    /// Resets the retry count to zero. The generator is not reseeded.
    pub fn reset(&mut self) {
        (self.retries, self.previous) = (0, 0);
    }

    /// Replaces the generator, as a forked process must.
    pub fn reseed(&mut self, seed: u64) {
        self.rng = Rng::new(seed);
    }
}

impl Iterator for Delays {
    type Item = u32;

    fn next(&mut self) -> Option<u32> {
        Some(self.next_ms())
    }
}
