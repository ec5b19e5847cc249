//! A hash table over slots that never move.
//!
//! Slot `n` also holds the head of bucket `n`, and each slot that comes into use splits one bucket
//! (linear hashing). So any count of slots works, the table is never rehashed as a whole, and memory is
//! touched only as the table fills.
//!
//! In a large table, each link of a bucket's chain is a cache miss. A Bloom filter next to each head therefore
//! rejects most absent keys, and the buckets of the next records to be evicted are prefetched.

use super::{KeyDigest, Record, Status};
use crate::slots::{Linked, Links, NONE, Slots};

/// Microcontrollers have no data cache, so the filter and the prefetch would only increase code size.
const HAS_DATA_CACHE: bool = cfg!(not(target_os = "none"));
/// A table with fewer slots fits in the CPU cache.
const MIN_SLOTS_TO_PREFETCH: u32 = 1 << 14;

/// Storage for one record of an [`Lru`](super::Lru).
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Slot {
    // The fields that a lookup reads come first, so that they share one cache line.
    pub(super) key: KeyDigest,
    next_in_bucket: u32,
    bucket_head: u32,
    /// The union of the filter bits of every key inserted into the bucket since it was last empty.
    bucket_filter: u16,
    // The record's fields are flattened, so that the filter occupies what would be the struct's padding.
    status: Option<Status>,
    owner: u32,
    fingerprint: u64,
    until: u64,
    /// The record is not evicted before this time.
    pub(super) evictable_at: u64,
    pub(super) links: Links,
}

impl Slot {
    /// The initial value for storage.
    pub const EMPTY: Self = Self {
        key: KeyDigest([0; 2]),
        next_in_bucket: 0,
        bucket_head: 0,
        bucket_filter: 0,
        status: None,
        owner: 0,
        fingerprint: 0,
        until: 0,
        evictable_at: 0,
        links: Links::ZERO,
    };

    #[inline]
    pub(super) fn record(&self) -> Option<Record<u64, u32>> {
        let &Self { status, fingerprint, owner, until, .. } = self;
        Some(Record { status: status?, fingerprint, owner, until })
    }

    /// Returns the previous status.
    #[inline]
    pub(super) fn replace_record(&mut self, record: Option<Record<u64, u32>>) -> Option<Status> {
        if let Some(Record { status: _, fingerprint, owner, until }) = record {
            (self.fingerprint, self.owner, self.until) = (fingerprint, owner, until);
        }
        core::mem::replace(&mut self.status, record.map(|record| record.status))
    }
}

impl Default for Slot {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl Linked for Slot {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

#[derive(Clone, Debug)]
pub(super) struct Table<S> {
    pub(super) slots: S,
    pub(super) used: u32,
}

impl<S: Slots<Slot>> Table<S> {
    #[inline]
    pub(super) fn get(&self, index: u32) -> Option<&Slot> {
        self.slots.as_ref().get(index as usize).filter(|_| index < self.used)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: u32) -> Option<&mut Slot> {
        self.slots.as_mut().get_mut(index as usize).filter(|_| index < self.used)
    }

    #[inline]
    pub(super) fn find_slot(&self, key: &KeyDigest) -> Option<u32> {
        let bucket = self.get(self.get_bucket_index(key))?;
        if HAS_DATA_CACHE && bucket.bucket_filter & compute_filter_bit(key) == 0 {
            return None;
        }
        let mut index = bucket.bucket_head;
        loop {
            let slot = self.get(index)?;
            if slot.key == *key {
                return Some(index);
            }
            index = slot.next_in_bucket;
        }
    }

    /// Prefetches the bucket chains of `first` and the next two slots in its list. Each call goes one link
    /// further along each chain than the previous call, so the cache misses overlap.
    #[inline]
    pub(super) fn prefetch_evictions(&self, first: u32) -> Option<()> {
        let first = self.get(first).filter(|_| HAS_DATA_CACHE && self.used >= MIN_SLOTS_TO_PREFETCH)?;
        let second = self.get(first.links.next)?;
        let third = self.get(second.links.next)?;
        let get_head = |slot: &Slot| {
            self.get(self.get_bucket_index(&slot.key)).map_or(NONE, |bucket| bucket.bucket_head)
        };
        let get_next = |index| self.get(index).map_or(NONE, |slot| slot.next_in_bucket);
        core::hint::black_box(
            get_head(third) ^ get_next(get_head(second)) ^ get_next(get_next(get_head(first))),
        );
        Some(())
    }

    #[inline]
    pub(super) fn insert(&mut self, index: u32, key: KeyDigest) -> Option<()> {
        let bucket = self.get_mut(self.get_bucket_index(&key))?;
        let next = core::mem::replace(&mut bucket.bucket_head, index);
        if HAS_DATA_CACHE {
            bucket.bucket_filter =
                compute_filter_bit(&key) | if next == NONE { 0 } else { bucket.bucket_filter };
        }
        let slot = self.get_mut(index)?;
        (slot.key, slot.next_in_bucket) = (key, next);
        Some(())
    }

    #[inline]
    pub(super) fn remove(&mut self, index: u32) -> Option<()> {
        let &Slot { key, next_in_bucket, .. } = self.get(index)?;
        let mut link = &mut self.get_mut(self.get_bucket_index(&key))?.bucket_head;
        while *link != index {
            let next_index = *link;
            link = &mut self.get_mut(next_index)?.next_in_bucket;
        }
        *link = next_in_bucket;
        Some(())
    }

    /// Adds one slot and splits one bucket, unless the storage is at capacity.
    pub(super) fn add_slot(&mut self) -> Option<u32> {
        let new = self.used;
        if new == NONE || !self.slots.ensure_len(new as usize + 1) {
            return None;
        }
        self.used += 1;
        let slot = self.get_mut(new)?;
        (slot.status, slot.bucket_head) = (None, NONE);
        let split = new & (compute_covering_mask(new) >> 1);
        let mut index = core::mem::replace(&mut self.get_mut(split)?.bucket_head, NONE);
        while let Some(&Slot { key, next_in_bucket, .. }) = self.get(index) {
            self.insert(index, key);
            index = next_in_bucket;
        }
        Some(new)
    }

    #[inline]
    fn get_bucket_index(&self, key: &KeyDigest) -> u32 {
        let [low, _] = key.0;
        let mask = compute_covering_mask(self.used.saturating_sub(1));
        let bucket = low as u32 & mask;
        if bucket < self.used { bucket } else { bucket & (mask >> 1) }
    }
}

#[inline]
fn compute_filter_bit(key: &KeyDigest) -> u16 {
    let [_, high] = key.0;
    1 << (high % 16)
}

/// A mask of every bit up to the highest set bit of `value`.
#[inline]
fn compute_covering_mask(value: u32) -> u32 {
    u32::MAX.checked_shr(value.leading_zeros()).unwrap_or(0)
}
