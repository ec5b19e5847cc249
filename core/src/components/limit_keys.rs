//! The concurrency, rate and cost limits of each limit key, in a bounded table.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::{Concurrency, CostLimit, LimitKey, Permit, Rate, Seat};
use crate::Config;
use crate::slots::{Linked, Links, List, NONE, Slots};

/// The limits of one key. Its seats are in the policy's own storage, so a permit is unique among all keys.
#[derive(Clone, Debug)]
pub(crate) struct KeyLimits {
    pub(crate) concurrency: Concurrency<()>,
    pub(crate) rate: Rate,
    pub(crate) cost: CostLimit,
}

impl KeyLimits {
    const fn new() -> Self {
        Self { concurrency: Concurrency::new(()), rate: Rate::new(), cost: CostLimit::new() }
    }
}

#[derive(Clone, Debug)]
struct Entry {
    key: LimitKey,
    next_in_bucket: u32,
    links: Links,
    limits: KeyLimits,
}

impl Linked for Entry {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

/// Up to `max_limit_keys` keys. The least recently used is evicted, but never one with permits, waiters or debt.
#[derive(Clone, Debug)]
pub struct LimitKeys {
    /// Entry 0 has no key. It serves a call whose key does not fit, until that call is rejected.
    entries: Vec<Entry>,
    /// The first entry of each hash chain.
    buckets: Vec<u32>,
    /// An odd multiplier, so that callers cannot choose keys that share a bucket.
    salt: u64,
    by_recency: List,
    /// The entry whose limits are exchanged with the policy's own.
    pub(crate) selected: Option<u32>,
    /// The permits granted to queued calls, which have yet to be returned as events.
    pub(crate) woken_permits: VecDeque<Permit>,
    /// The calls that hold a permit, and that wait for one, in all entries.
    pub(crate) held_count: u32,
    pub(crate) queued_count: u32,
}

impl LimitKeys {
    pub(crate) const fn new() -> Self {
        Self {
            entries: Vec::new(),
            buckets: Vec::new(),
            salt: 1,
            by_recency: List::EMPTY,
            selected: None,
            woken_permits: VecDeque::new(),
            held_count: 0,
            queued_count: 0,
        }
    }

    /// How many keys it holds.
    pub fn key_count(&self) -> u32 {
        self.entries.len().saturating_sub(1) as u32
    }

    /// Whether the current call's key did not fit in the table.
    pub(crate) fn is_overflowing(&self) -> bool {
        self.selected == Some(0)
    }

    /// Returns the index of the entry of `key`, which it adds if necessary, or 0 if no key can be evicted.
    pub(crate) fn find_or_add<S: Slots<Seat>>(
        &mut self,
        key: LimitKey,
        config: &Config,
        seats: &mut Concurrency<S>,
        entropy: u64,
        now: u64,
    ) -> u32 {
        if self.entries.is_empty() {
            self.salt = entropy.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1;
            self.push_entry();
        }
        if let Some(index) = self.find(key) {
            self.mark_used(index);
            return index;
        }
        let index = match self.key_count() < config.max_limit_keys() {
            true => self.push_entry(),
            false => self.evict_entry(config, seats, now),
        };
        if let Some(entry) = self.entries.get_mut(index as usize) {
            (entry.key, entry.limits) = (key, KeyLimits::new());
        }
        if index != 0 {
            self.insert_in_bucket(index);
        }
        index
    }

    fn find(&mut self, key: LimitKey) -> Option<u32> {
        let mut index = *self.get_bucket(key)?;
        loop {
            let entry = self.entries.get(index as usize)?;
            if entry.key == key {
                return Some(index);
            }
            index = entry.next_in_bucket;
        }
    }

    /// Exchanges the concurrency limit of entry `index` with `concurrency`, and returns the entry's limits.
    pub(crate) fn swap_concurrency<S>(
        &mut self,
        index: u32,
        concurrency: &mut Concurrency<S>,
    ) -> Option<&mut KeyLimits> {
        let limits = &mut self.entries.get_mut(index as usize)?.limits;
        self.held_count += concurrency.in_progress();
        self.queued_count += concurrency.queued();
        concurrency.swap_limit(&mut limits.concurrency);
        self.held_count = self.held_count.saturating_sub(concurrency.in_progress());
        self.queued_count = self.queued_count.saturating_sub(concurrency.queued());
        Some(limits)
    }

    /// Whether forgetting entry `index` could exceed one of its limits.
    pub(crate) fn is_entry_active<S: Slots<Seat>>(
        &mut self,
        index: u32,
        config: &Config,
        seats: &mut Concurrency<S>,
        now: u64,
    ) -> bool {
        self.swap_concurrency(index, seats);
        let has_seats = seats.has_unexpired_seats(now);
        let limits = self.swap_concurrency(index, seats);
        has_seats
            || limits.is_some_and(|limits| {
                limits.rate.is_active(config, now) || limits.cost.is_active(config, now)
            })
    }

    /// Whether forgetting every key could exceed a limit.
    pub(crate) fn is_active<S: Slots<Seat>>(
        &mut self,
        config: &Config,
        seats: &mut Concurrency<S>,
        now: u64,
    ) -> bool {
        (1..=self.key_count()).any(|index| self.is_entry_active(index, config, seats, now))
    }

    /// Applies a new config to every key. A higher `concurrency.max` wakes queued calls.
    pub(crate) fn reconfigure<S: Slots<Seat>>(
        &mut self,
        old: &Config,
        new: &Config,
        seats: &mut Concurrency<S>,
        now: u64,
    ) {
        for index in 1..=self.key_count() {
            self.swap_concurrency(index, seats);
            self.grant_permits(new, seats, now);
            if let Some(limits) = self.swap_concurrency(index, seats) {
                limits.rate.reconfigure(old, new, now);
            }
        }
    }

    pub(crate) fn grant_permits<S: Slots<Seat>>(
        &mut self,
        config: &Config,
        limit: &mut Concurrency<S>,
        now: u64,
    ) {
        while let Some(permit) = limit.grant_next_permit(config, now) {
            self.woken_permits.push_back(permit);
        }
    }

    /// Forgets the calls of every key, as a forked process must. Rates and costs are kept.
    pub fn clear_permits(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.limits.concurrency = Concurrency::new(()));
        self.woken_permits.clear();
        (self.held_count, self.queued_count) = (0, 0);
    }

    /// Adds an entry that is in no bucket, and returns its index.
    fn push_entry(&mut self) -> u32 {
        let index = self.entries.len() as u32;
        if self.entries.len() >= self.buckets.len() {
            self.buckets = alloc::vec![NONE; (self.buckets.len() * 2).max(8)];
            (1..index).for_each(|index| self.insert_in_bucket(index));
        }
        let limits = KeyLimits::new();
        self.entries.push(Entry { key: LimitKey(0), next_in_bucket: NONE, links: Links::ZERO, limits });
        if index != 0 {
            self.by_recency.push(&mut self.entries, index);
        }
        index
    }

    /// Removes an inactive entry from its bucket and returns its index, or returns 0.
    fn evict_entry<S: Slots<Seat>>(&mut self, config: &Config, seats: &mut Concurrency<S>, now: u64) -> u32 {
        for _ in 0..LimitKey::MAX_SKIPPED.min(self.key_count() as usize) {
            let index = self.by_recency.first;
            self.mark_used(index);
            if !self.is_entry_active(index, config, seats, now) {
                self.remove_from_bucket(index);
                return index;
            }
        }
        0
    }

    fn mark_used(&mut self, index: u32) {
        self.by_recency.remove(&mut self.entries, index);
        self.by_recency.push(&mut self.entries, index);
    }

    fn get_bucket(&mut self, key: LimitKey) -> Option<&mut u32> {
        let index = ((key.0.wrapping_mul(self.salt) >> 32) * self.buckets.len() as u64) >> 32;
        self.buckets.get_mut(index as usize)
    }

    fn insert_in_bucket(&mut self, index: u32) {
        let key = self.entries.get(index as usize).map(|entry| entry.key);
        let next = key.and_then(|key| self.get_bucket(key)).map(|first| core::mem::replace(first, index));
        if let (Some(entry), Some(next)) = (self.entries.get_mut(index as usize), next) {
            entry.next_in_bucket = next;
        }
    }

    fn remove_from_bucket(&mut self, index: u32) -> Option<()> {
        let &Entry { key, next_in_bucket, .. } = self.entries.get(index as usize)?;
        let mut link = self.get_bucket(key)?;
        while *link != index {
            let next = *link as usize;
            link = &mut self.entries.get_mut(next)?.next_in_bucket;
        }
        *link = next_in_bucket;
        Some(())
    }
}
