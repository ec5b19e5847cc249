//! The eviction policy of an [`Lru`] whose host keeps results on the heap.

use super::{KeyDigest, Lru, Slot, Status};
use crate::named_enum;
use crate::slots::{NONE, Slots};

/// The default limit on the total size of a memory store's results.
pub const DEFAULT_MAX_BYTES: u64 = 256 * 1024 * 1024;
/// The minimum interval between two log messages for one [`EvictionCause`].
const LOG_INTERVAL_MS: u64 = 60_000;
/// The number of slots that one search examines.
const SCAN_LEN: usize = 8;

named_enum! {
    /// Why a record was evicted.
    EvictionCause {
        /// It had expired.
        Expired = 0 "expired",
        /// It was done and had not expired, so a duplicate will run again.
        Early = 1 "early",
        /// It was unknown, and no other record could be evicted.
        Unknown = 2 "unknown",
    }
}

/// The host's next action before a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Room {
    /// Claim the key.
    Ready,
    /// Drop the result of `slot`, and poll again.
    Evicted {
        /// The index of the evicted record.
        slot: u32,
        /// Why it was evicted.
        cause: EvictionCause,
        /// Whether to log the cause and its count.
        should_log: bool,
    },
    /// The key is new, and no record may be evicted.
    Full,
}

#[derive(Clone, Copy, Debug)]
struct Counter {
    count: u64,
    next_log_at: u64,
}

/// Frees expired records, then the least recently used results, and unknown records last. Unlike the LRU's own
/// eviction, it reports each record to the host, and limits the total size of the results.
#[derive(Clone, Debug)]
pub struct Evictor {
    max_bytes: u64,
    /// The last slot that the search for expired records examined.
    cursor: u32,
    early: Counter,
    unknown: Counter,
}

impl Evictor {
    /// New keys are rejected while the results that may not be evicted total `max_bytes` or more.
    pub const fn new(max_bytes: u64) -> Self {
        let counter = Counter { count: 0, next_log_at: 0 };
        Self { max_bytes, cursor: 0, early: counter, unknown: counter }
    }

    /// The limit on the total size of the results.
    pub const fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// The number of done records that were evicted before they expired.
    pub const fn early_count(&self) -> u64 {
        self.early.count
    }

    /// The number of unknown records that were evicted before they expired.
    pub const fn unknown_count(&self) -> u64 {
        self.unknown.count
    }

    /// Evicts at most one record for a claim of `key`. `used_bytes` is the total size of the host's results.
    pub fn poll_room<S: Slots<Slot>>(
        &mut self,
        lru: &mut Lru<S>,
        key: &KeyDigest,
        used_bytes: u64,
        now: u64,
    ) -> Room {
        let now = lru.clock.advance(now);
        let own_slot = lru.table.find_slot(key);
        let expired_slot = match own_slot {
            Some(slot) if is_expired(lru, slot, now) => lru.delete_record(slot),
            _ => self.poll_expired(lru, now),
        };
        if let Some(slot) = expired_slot {
            return Room::Evicted { slot, cause: EvictionCause::Expired, should_log: false };
        }
        let has_slot = lru.free.first != NONE || (lru.table.used as usize) < lru.capacity();
        let has_bytes = used_bytes < self.max_bytes;
        if own_slot.is_some() || (has_slot && has_bytes) {
            return Room::Ready;
        }
        let early_slot = Some(lru.finished.first).filter(|slot| is_evictable(lru, *slot, Status::Done, now));
        let (slot, cause, counter) = match early_slot {
            Some(slot) => (Some(slot), EvictionCause::Early, &mut self.early),
            // An unknown record has no result, so its eviction would free no bytes.
            None => (find_unknown(lru, now).filter(|_| has_bytes), EvictionCause::Unknown, &mut self.unknown),
        };
        let Some(slot) = slot.and_then(|slot| lru.delete_record(slot)) else { return Room::Full };
        let should_log = now >= counter.next_log_at;
        if should_log {
            counter.next_log_at = now.saturating_add(LOG_INTERVAL_MS);
        }
        counter.count = counter.count.saturating_add(1);
        Room::Evicted { slot, cause, should_log }
    }

    /// Deletes one expired record, if it finds any, and returns its slot.
    pub fn poll_expired<S: Slots<Slot>>(&mut self, lru: &mut Lru<S>, now: u64) -> Option<u32> {
        let now = lru.clock.advance(now);
        // Scopes differ in `ttl`, so an expired record may be behind the first of its list.
        let next_slots = core::iter::repeat_with(|| {
            self.cursor = self.cursor.wrapping_add(1).checked_rem(lru.table.used).unwrap_or(0);
            self.cursor
        });
        let mut candidates = lru.get_list_heads().into_iter().chain(next_slots.take(SCAN_LEN));
        let slot = candidates.find(|slot| is_expired(lru, *slot, now))?;
        lru.delete_record(slot)
    }
}

fn is_expired<S: Slots<Slot>>(lru: &Lru<S>, index: u32, now: u64) -> bool {
    lru.table.get(index).and_then(Slot::record).is_some_and(|record| now >= record.expires_at(&lru.retention))
}

fn is_evictable<S: Slots<Slot>>(lru: &Lru<S>, index: u32, status: Status, now: u64) -> bool {
    let slot = lru.table.get(index).filter(|slot| now >= slot.evictable_at);
    slot.and_then(Slot::record).is_some_and(|record| record.compute_status(now) == status)
}

/// A renewal moves a running record to the end of the list, so few of them precede the oldest unknown one.
fn find_unknown<S: Slots<Slot>>(lru: &Lru<S>, now: u64) -> Option<u32> {
    core::iter::successors(Some(lru.pinned.first), |index| Some(lru.table.get(*index)?.links.next))
        .take(SCAN_LEN)
        .find(|index| is_evictable(lru, *index, Status::Unknown, now))
}
