use super::table::{Slot, Table};
use super::{
    Answer, Change, Claim, Digest, IdempotencyError, KeyDigest, Record, Request, Retention, Stale, Status,
    Ticket, transition,
};
use crate::slots::{List, Slots};
use crate::time::{MonotonicTime, NEVER};

/// An in-memory store of idempotency records, in the caller's slots. Each operation takes constant time.
///
/// It evicts the least recently used finished record, but never one that is running or
/// unknown, nor one used within `keep_at_least`. If no record may be evicted, it returns
/// [`Claim::Full`].
///
/// ```
/// use yanagi::idempotency::{Claim, Lru, Retention, Slot};
///
/// let mut store = Lru::new([Slot::EMPTY; 8], Retention::DEFAULT, *b"a random secret!");
/// let Claim::Fresh(ticket) = store.claim(b"unlock", b"cmd-17", b"door 2", 0)? else { panic!() };
/// store.complete(ticket, 5).unwrap();
/// assert_eq!(store.claim(b"unlock", b"cmd-17", b"door 2", 9)?, Claim::Replay(ticket.slot));
/// # Ok::<(), yanagi::idempotency::IdempotencyError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Lru<S> {
    pub(super) table: Table<S>,
    pub(super) retention: Retention,
    pub(super) digest: Digest,
    pub(super) clock: MonotonicTime,
    /// Finished records, least recently used first.
    pub(super) finished: List,
    /// Finished records that are never evicted, least recently written first.
    #[cfg(feature = "durable")]
    pub(super) guaranteed: List,
    /// Running and unknown records, least recently written first.
    pub(super) pinned: List,
    pub(super) free: List,
    pub(super) len: u32,
    pub(super) last_fence: u32,
}

impl<S> Lru<S> {
    /// An empty store. `secret` prevents clients from choosing keys that collide, so it should be
    /// random, and not the seed of any jitter.
    pub const fn new(slots: S, retention: Retention, secret: [u8; 16]) -> Self {
        Self {
            table: Table { slots, used: 0 },
            retention,
            digest: Digest(secret),
            clock: MonotonicTime(0),
            finished: List::EMPTY,
            #[cfg(feature = "durable")]
            guaranteed: List::EMPTY,
            pinned: List::EMPTY,
            free: List::EMPTY,
            len: 0,
            last_fence: 0,
        }
    }

    /// The store's keyed hash function. [`restore`](Self::restore) replaces it.
    pub const fn digest(&self) -> Digest {
        self.digest
    }

    /// The lifetimes of new records.
    pub const fn retention(&self) -> &Retention {
        &self.retention
    }

    /// Applies `retention` to the records written from now on, so that each scope can have its own.
    /// An unknown record is retained for the longest `ttl` that has been set.
    pub fn set_retention(&mut self, retention: Retention) {
        let unknown_ttl = retention.unknown_ttl.max(self.retention.unknown_ttl);
        self.retention = Retention { unknown_ttl, ..retention };
    }

    /// The number of records, including expired ones.
    pub const fn len(&self) -> usize {
        self.len as usize
    }

    /// The first slot of each list of records.
    #[inline]
    pub(super) const fn get_list_heads(&self) -> [u32; 2 + cfg!(feature = "durable") as usize] {
        [
            self.finished.first,
            #[cfg(feature = "durable")]
            self.guaranteed.first,
            self.pinned.first,
        ]
    }

    /// Whether no slot holds a record.
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<S: Slots<Slot>> Lru<S> {
    /// The maximum number of records.
    pub fn capacity(&self) -> usize {
        self.table.slots.capacity()
    }

    /// Claims `key` in order to run the operation `scope` with this `payload`.
    #[inline]
    pub fn claim(
        &mut self,
        scope: &[u8],
        key: &[u8],
        payload: &[u8],
        now: u64,
    ) -> Result<Claim, IdempotencyError> {
        let (key, fingerprint) = (self.digest.hash_key(scope, key)?, self.digest.hash_payload(payload));
        Ok(self.claim_digested(key, fingerprint, false, now))
    }

    /// Like [`claim`](Self::claim), but also acquires an unknown record, in order to rerun or resolve it.
    pub fn take_over(
        &mut self,
        scope: &[u8],
        key: &[u8],
        payload: &[u8],
        now: u64,
    ) -> Result<Claim, IdempotencyError> {
        let (key, fingerprint) = (self.digest.hash_key(scope, key)?, self.digest.hash_payload(payload));
        Ok(self.claim_digested(key, fingerprint, true, now))
    }

    /// A claim or a take-over, for a key and a payload that are already hashed with [`digest`](Self::digest).
    pub fn claim_digested(&mut self, key: KeyDigest, fingerprint: u64, take_over: bool, now: u64) -> Claim {
        let now = self.clock.advance(now);
        let request = if take_over { Request::TakeOver(fingerprint) } else { Request::Claim(fingerprint) };
        self.table.prefetch_evictions(self.finished.first);
        let Some(slot) = self.table.find_slot(&key).or_else(|| self.allocate_slot(key, now)) else {
            return Claim::Full;
        };
        let ticket = Ticket { slot, fence: self.last_fence.wrapping_add(1) };
        match self.apply_request(ticket, request, now) {
            Answer::Fresh => {
                self.last_fence = ticket.fence;
                Claim::Fresh(ticket)
            }
            Answer::InFlight => Claim::InFlight(slot),
            Answer::Replay => Claim::Replay(slot),
            Answer::Unknown => Claim::Unknown(slot),
            _ => Claim::Mismatch,
        }
    }

    /// The fingerprint of the record for `key`, so that it can be taken over without its payload.
    pub fn get_fingerprint(&self, key: &KeyDigest) -> Option<u64> {
        Some(self.table.get(self.table.find_slot(key)?)?.record()?.fingerprint)
    }

    /// Extends the owner's lease.
    pub fn renew(&mut self, ticket: Ticket, now: u64) -> Result<(), Stale> {
        self.update(ticket, Request::Renew, now)
    }

    /// Records that the operation finished. Store its result only if this succeeds.
    pub fn complete(&mut self, ticket: Ticket, now: u64) -> Result<(), Stale> {
        self.update(ticket, Request::Complete, now)
    }

    /// Deletes the record, because the operation provably had no effect.
    pub fn release(&mut self, ticket: Ticket, now: u64) -> Result<(), Stale> {
        self.update(ticket, Request::Release, now)
    }

    /// Records that the operation stopped and may have taken effect.
    pub fn abandon(&mut self, ticket: Ticket, now: u64) -> Result<(), Stale> {
        self.update(ticket, Request::Abandon, now)
    }

    /// Applies a `Renew`, `Complete`, `Release` or `Abandon` request.
    pub fn update(&mut self, ticket: Ticket, request: Request<u64>, now: u64) -> Result<(), Stale> {
        let now = self.clock.advance(now);
        let is_claim = matches!(request, Request::Claim(_) | Request::TakeOver(_));
        if !is_claim && self.apply_request(ticket, request, now) == Answer::Accepted {
            Ok(())
        } else {
            Err(Stale)
        }
    }

    /// After [`Claim::Full`], the capacity that would hold `keep_at_least` of traffic at the current rate.
    pub fn needed_capacity(&self, now: u64) -> u64 {
        let (record_count, keep_ms) = (u64::from(self.len), self.retention.keep_at_least());
        let evictable_at = self.table.get(self.finished.first).map(|oldest| oldest.evictable_at);
        #[cfg(feature = "durable")]
        let evictable_at =
            evictable_at.or_else(|| Some(self.table.get(self.guaranteed.first)?.record()?.until));
        match evictable_at.map(|evictable_at| evictable_at.saturating_sub(now.max(self.clock.0))) {
            // A store that fills in under a second saw a burst, so the rate is measured over at least one second.
            Some(remaining_ms) => {
                record_count.saturating_mul(keep_ms).div_ceil(keep_ms.saturating_sub(remaining_ms).max(1000))
            }
            None => record_count.saturating_mul(2),
        }
        .max(record_count + 1)
    }

    fn apply_request(&mut self, ticket: Ticket, request: Request<u64>, now: u64) -> Answer {
        let Some(slot) = self.table.get(ticket.slot) else { return Answer::Stale };
        let current = slot.record();
        let (answer, change) = transition(current.as_ref(), request, ticket.fence, &self.retention, now);
        let next = match change {
            Change::Keep if answer == Answer::Replay && !is_guaranteed(slot.evictable_at) => current,
            Change::Keep => return answer,
            Change::Put(record) => Some(record),
            Change::Delete => {
                self.table.remove(ticket.slot);
                None
            }
        };
        let is_done = next.is_some_and(|record| record.status == Status::Done);
        self.write_slot(ticket.slot, next, self.retention.compute_evictable_at(is_done, now));
        answer
    }

    /// Writes a slot, and moves it to the end of the list for its new status.
    pub(super) fn write_slot(&mut self, index: u32, record: Option<Record<u64, u32>>, evictable_at: u64) {
        let Some(slot) = self.table.get_mut(index) else { return };
        let old = slot.replace_record(record);
        let old_evictable_at = core::mem::replace(&mut slot.evictable_at, evictable_at);
        self.len = (self.len + u32::from(record.is_some())).saturating_sub(old.is_some().into());
        let (list, slots) = self.select_list(old, old_evictable_at);
        list.remove(slots, index);
        let (list, slots) = self.select_list(record.map(|record| record.status), evictable_at);
        list.push(slots, index);
    }

    /// Frees a slot that holds a record, and returns its index.
    #[inline]
    pub(super) fn delete_record(&mut self, index: u32) -> Option<u32> {
        self.table.get(index)?.record()?;
        self.table.remove(index);
        self.write_slot(index, None, 0);
        Some(index)
    }

    pub(super) fn add_free_slot(&mut self) -> Option<u32> {
        self.table.add_slot().inspect(|index| self.free.push(self.table.slots.as_mut(), *index))
    }

    #[inline]
    #[cfg_attr(not(feature = "durable"), expect(unused_variables))]
    fn select_list(&mut self, status: Option<Status>, evictable_at: u64) -> (&mut List, &mut [Slot]) {
        let list = match status {
            None => &mut self.free,
            #[cfg(feature = "durable")]
            Some(Status::Done) if is_guaranteed(evictable_at) => &mut self.guaranteed,
            Some(Status::Done) => &mut self.finished,
            Some(Status::Running | Status::Unknown) => &mut self.pinned,
        };
        (list, self.table.slots.as_mut())
    }

    /// Finds a slot for a new key: a free or expired one, else an unused one, else by eviction.
    fn allocate_slot(&mut self, key: KeyDigest, now: u64) -> Option<u32> {
        let is_reusable = |index: &u32| {
            let slot = self.table.get(*index);
            slot.is_some_and(|slot| {
                slot.record().is_none_or(|record| now >= record.expires_at(&self.retention))
            })
        };
        let heads = [
            self.free.first,
            self.finished.first,
            #[cfg(feature = "durable")]
            self.guaranteed.first,
            self.pinned.first,
        ];
        let reusable = heads.into_iter().find(is_reusable);
        let index = reusable.or_else(|| self.add_free_slot()).or_else(|| {
            self.table
                .get(self.finished.first)
                .filter(|oldest| now >= oldest.evictable_at)
                .map(|_| self.finished.first)
        })?;
        self.delete_record(index);
        self.table.insert(index, key).map(|()| index)
    }
}

/// Only hosts with a heap guarantee a `ttl`, so firmware does not pay for it.
#[inline]
const fn is_guaranteed(evictable_at: u64) -> bool {
    cfg!(feature = "durable") && evictable_at == NEVER
}
