//! What has been charged to a quota, in a sliding window and a token bucket.

use super::codec::{LONG_AGO, Reader, Writer};
use super::quota::{Amount, Quota, scale};

/// A bucket's level is counted in these parts of a token.
const TOKEN: i64 = 1 << 20;

/// Amounts by the end of their slot, earliest first. When it is full, the two closest slots merge into the later.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Slots<const N: usize>(heapless::Vec<(i64, Amount), N>);

impl<const N: usize> Slots<N> {
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (i64, Amount)> {
        self.0.iter().copied()
    }

    pub(super) fn add(&mut self, ends_at: i64, amount: Amount) {
        if let Some(slot) = self.0.iter_mut().rev().find(|slot| slot.0 == ends_at) {
            slot.1 = slot.1 + amount;
        } else if amount != Amount::ZERO {
            if self.0.is_full() {
                self.merge_closest();
            }
            let index = self.0.partition_point(|slot| slot.0 < ends_at);
            let _ = self.0.insert(index, (ends_at, amount));
        }
    }

    /// The total of the slots that end after `instant`.
    pub(super) fn sum_after(&self, instant: i64) -> Amount {
        self.iter().filter(|slot| slot.0 > instant).fold(Amount::ZERO, |sum, slot| sum + slot.1)
    }

    /// Removes refunds, and the slots that are empty or end by `instant`.
    pub(super) fn prune(&mut self, instant: i64) {
        self.0.retain_mut(|(ends_at, amount)| {
            *amount = amount.max(Amount::ZERO);
            *ends_at > instant && *amount != Amount::ZERO
        });
    }

    fn merge_closest(&mut self) {
        let gaps = self.iter().zip(self.iter().skip(1)).map(|(earlier, later)| later.0 - earlier.0);
        if let Some((index, _)) = gaps.enumerate().min_by_key(|(_, gap)| *gap) {
            let (_, amount) = self.0.remove(index);
            if let Some(later) = self.0.get_mut(index) {
                later.1 = later.1 + amount.max(Amount::ZERO);
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Meter<const N: usize> {
    pub(super) slots: Slots<N>,
    /// The bucket's capacity minus its level at `refilled_at`. Reservations take it above the capacity.
    deficit: i64,
    refilled_at: i64,
}

impl<const N: usize> Meter<N> {
    pub(super) fn new() -> Self {
        Self { slots: Slots::default(), deficit: 0, refilled_at: LONG_AGO }
    }

    pub(super) fn advance(&mut self, quota: Quota, now: i64) {
        self.slots.prune(now - i64::from(quota.per));
        if quota.is_bucket() {
            (self.deficit, self.refilled_at) = (self.compute_deficit(quota, now), now.max(self.refilled_at));
        }
    }

    /// Adds a charge or a refund to the slot that `ends_at`. Call [`advance`](Self::advance) first.
    pub(super) fn charge(&mut self, quota: Quota, ends_at: i64, amount: Amount) {
        self.slots.add(ends_at, amount);
        if quota.is_bucket() {
            self.deficit = self.deficit.saturating_add(scale(amount.count, TOKEN, 1));
        }
    }

    /// What is used, of [`Quota::get_capacity`], at `instant`. Charges to later slots count too.
    pub(super) fn compute_used(&self, quota: Quota, instant: i64) -> Amount {
        let used =
            self.slots.sum_after(instant - i64::from(quota.per)).min(quota.get_capacity().scale(1 << 20, 1));
        if !quota.is_bucket() {
            return used;
        }
        Amount { count: (self.compute_deficit(quota, instant) + TOKEN - 1) / TOKEN, ..used }
    }

    /// The earliest instant from `now` at which `amount` fits.
    pub(super) fn compute_start(&self, quota: Quota, amount: Amount, now: i64) -> i64 {
        let (per, capacity) = (i64::from(quota.per), quota.get_capacity());
        let mut room = capacity - amount.min(capacity);
        let mut start = now;
        if quota.is_bucket() {
            let excess = self.compute_deficit(quota, now) - room.count * TOKEN;
            if excess > 0 {
                start += scale(excess, per, i64::from(quota.limit) * TOKEN) + 1;
            }
            room.count = i64::MAX;
        }
        if capacity.cost == 0 {
            room.cost = i64::MAX;
        }
        let last_to_expire = self.slots.iter().rev().find(|(_, amount)| {
            room = room - *amount;
            !room.covers(Amount::ZERO)
        });
        last_to_expire.map_or(start, |(ends_at, _)| start.max(ends_at + per))
    }

    fn compute_deficit(&self, quota: Quota, instant: i64) -> i64 {
        let elapsed_ms = (instant - self.refilled_at).max(0);
        (self.deficit - scale(elapsed_ms, i64::from(quota.limit) * TOKEN, quota.per.into())).max(0)
    }

    pub(super) fn encode(&self, writer: &mut Writer) {
        writer.write_integer(self.deficit);
        writer.write_instant(self.refilled_at);
        writer.write_integer(self.slots.0.len() as i64);
        for (ends_at, amount) in self.slots.iter() {
            writer.write_instant(ends_at);
            writer.write_integer(amount.count.min(u32::MAX.into()));
            writer.write_integer(amount.cost.min(1 << 40));
        }
    }

    pub(super) fn decode(reader: &mut Reader) -> Option<Self> {
        let (deficit, refilled_at) = (reader.read_integer()?, reader.read_instant()?);
        let mut slots = Slots::default();
        for _ in 0..reader.read_u32()? {
            let ends_at = reader.read_instant()?;
            slots.add(ends_at, Amount { count: reader.read_integer()?, cost: reader.read_integer()? });
        }
        Some(Self { slots, deficit, refilled_at })
    }
}
