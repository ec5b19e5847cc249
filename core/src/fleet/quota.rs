//! A rate limit's settings, and amounts of what it limits.

use core::ops::{Add, Sub};

use super::codec::{MAX_INTEGER, Reader, Writer};
use crate::{Config, UNLIMITED};

/// Attempts are counted in this many slots for each period, and expire with their slot.
const SLOTS_PER_PERIOD: u32 = 32;

/// A number of attempts and their cost. A negative one is a refund.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Amount {
    pub(super) count: i64,
    pub(super) cost: i64,
}

impl Amount {
    pub(super) const ZERO: Self = Self { count: 0, cost: 0 };

    pub(super) fn combine(self, other: Self, operation: impl Fn(i64, i64) -> i64) -> Self {
        Self { count: operation(self.count, other.count), cost: operation(self.cost, other.cost) }
    }

    pub(super) fn min(self, other: Self) -> Self {
        self.combine(other, i64::min)
    }

    pub(super) fn max(self, other: Self) -> Self {
        self.combine(other, i64::max)
    }

    pub(super) fn scale(self, numerator: i64, denominator: i64) -> Self {
        self.combine(self, |value, _| scale(value, numerator, denominator))
    }

    pub(super) const fn covers(self, other: Self) -> bool {
        self.count >= other.count && self.cost >= other.cost
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, i64::saturating_add)
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, i64::saturating_sub)
    }
}

/// `value * numerator / denominator`, rounded towards zero, with no overflow.
pub(super) fn scale(value: i64, numerator: i64, denominator: i64) -> i64 {
    let scaled = i128::from(value) * i128::from(numerator) / i128::from(denominator.max(1));
    scaled.clamp((-MAX_INTEGER).into(), MAX_INTEGER.into()) as i64
}

/// The `rate` section. `burst` and `cost_limit` are [`UNLIMITED`] if they are off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Quota {
    pub(super) limit: u32,
    pub(super) per: u32,
    pub(super) burst: u32,
    pub(super) cost_limit: u32,
}

impl Quota {
    pub(super) fn from_config(config: &Config) -> Self {
        Self {
            limit: config.rate_limit().max(1),
            per: config.rate_per().max(1),
            burst: config.rate_burst().max(1),
            cost_limit: config.rate_cost_limit().max(1),
        }
    }

    /// With equal periods, the lower of each limit. Otherwise the one that allows fewer attempts a second.
    pub(super) fn select_stricter(self, other: Self) -> Self {
        if self.per == other.per {
            return Self {
                limit: self.limit.min(other.limit),
                per: self.per,
                burst: self.burst.min(other.burst),
                cost_limit: self.cost_limit.min(other.cost_limit),
            };
        }
        let rank = |quota: Self, other: Self| (u64::from(quota.limit) * u64::from(other.per), quota.per);
        if rank(self, other) < rank(other, self) { self } else { other }
    }

    pub(super) const fn is_bucket(self) -> bool {
        self.burst != UNLIMITED
    }

    /// What each period allows.
    pub(super) fn get_limits(self) -> Amount {
        let cost = if self.cost_limit == UNLIMITED { 0 } else { self.cost_limit };
        Amount { count: self.limit.into(), cost: cost.into() }
    }

    /// What may start at one instant. A bucket holds at least a millisecond's refill.
    pub(super) fn get_capacity(self) -> Amount {
        let count = if self.is_bucket() { self.burst.max(self.limit.div_ceil(self.per)) } else { self.limit };
        Amount { count: count.into(), ..self.get_limits() }
    }

    /// What an attempt of this `cost` is charged. Another process's lower `cost_limit` must not block it forever.
    pub(super) fn compute_charge(self, cost: i64) -> Amount {
        Amount { count: 1, cost: cost.min(self.get_limits().cost) }
    }

    /// The end of the slot that contains `instant`. Slots are aligned on the store's clock, `offset` ahead.
    pub(super) fn compute_slot_end(self, instant: i64, offset: i64) -> i64 {
        instant + (-instant - offset).rem_euclid(self.per.div_ceil(SLOTS_PER_PERIOD).max(1).into())
    }

    pub(super) fn encode(self, writer: &mut Writer) {
        // Adding one makes `UNLIMITED` a single zero byte.
        for value in [self.limit, self.per, self.burst, self.cost_limit] {
            writer.write_integer(value.wrapping_add(1));
        }
    }

    pub(super) fn decode(reader: &mut Reader) -> Option<Self> {
        let mut read = || Some(reader.read_u32()?.wrapping_sub(1)).filter(|value| *value > 0);
        Some(Self { limit: read()?, per: read()?, burst: read()?, cost_limit: read()? })
    }
}
