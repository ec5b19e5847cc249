//! The core's LRU and evictor, the leases of the handlers that are running in this process, and each slot's details.

use std::collections::HashMap;
use std::sync::Arc;

use yanagi::idempotency::{
    Answer, Claim, EvictionCause, Evictor, KeyDigest, Lru, Request, Retention, Room, Slot, Ticket,
};
use yanagi::slots::Growing;

/// What a record has besides its slot in the LRU and its Python entry.
#[derive(Clone, Default)]
pub struct SlotDetails {
    pub result_size: u64,
    pub function: Option<Arc<str>>,
    pub guard: Option<Ticket>,
}

/// The slots whose Python entries must be dropped, and the evictions to log.
#[derive(Default)]
pub struct Evictions {
    pub slots: Vec<u32>,
    pub causes_to_log: Vec<EvictionCause>,
}

#[derive(Clone)]
pub struct Records {
    pub lru: Lru<Growing<Slot>>,
    pub evictor: Evictor,
    /// The fence of each slot whose handler is running in this process.
    pub running: HashMap<u32, u32>,
    details: Vec<SlotDetails>,
    used_bytes: u64,
    last_access_ms: u64,
    next_renewal_ms: u64,
}

impl Records {
    pub fn new(capacity: usize, retention: Retention, max_bytes: u64) -> Self {
        Self {
            lru: Lru::new(Growing::up_to(capacity), retention, yanagi::host::secret()),
            evictor: Evictor::new(max_bytes),
            running: HashMap::new(),
            details: Vec::new(),
            used_bytes: 0,
            last_access_ms: 0,
            next_renewal_ms: 0,
        }
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes
    }

    pub fn get_function(&self, slot: u32) -> Option<&Arc<str>> {
        self.details.get(slot as usize)?.function.as_ref()
    }

    /// Returns the previous details of `slot`.
    pub fn replace_details(&mut self, slot: u32, details: SlotDetails) -> SlotDetails {
        self.details.resize(self.details.len().max(slot as usize + 1), SlotDetails::default());
        self.used_bytes += details.result_size;
        let previous = std::mem::replace(&mut self.details[slot as usize], details);
        self.used_bytes -= previous.result_size;
        previous
    }

    pub fn take_details(&mut self, slot: u32) -> SlotDetails {
        self.replace_details(slot, SlotDetails::default())
    }

    pub fn clear_details(&mut self) {
        (self.details, self.used_bytes) = (Vec::new(), 0);
    }

    pub fn claim_key(
        &mut self,
        (key, fingerprint): (KeyDigest, u64),
        take_over: bool,
        function: Option<Arc<str>>,
        evictions: &mut Evictions,
        now: u64,
    ) -> Claim {
        if !self.make_room(&key, evictions, now) {
            return Claim::Full;
        }
        let has_record = self.lru.get_fingerprint(&key).is_some();
        let claim = self.lru.claim_digested(key, fingerprint, take_over, now);
        if let Claim::Fresh(Ticket { slot, .. }) = claim {
            let earlier = Some(self.take_details(slot)).filter(|_| has_record).unwrap_or_default();
            self.replace_details(slot, SlotDetails { function: function.or(earlier.function), ..earlier });
        }
        claim
    }

    /// Claims the guard of the record in `slot`. The error is the answer to report for that record's claim.
    pub fn claim_guard(
        &mut self,
        slot: u32,
        (key, credentials): (KeyDigest, &[u8; 32]),
        evictions: &mut Evictions,
        now: u64,
    ) -> Result<(), Answer> {
        if !self.make_room(&key, evictions, now) {
            return Err(Answer::GuardFull);
        }
        let guard = self.lru.claim_guard(key, credentials, now)?;
        self.evict_slot(guard.slot, evictions);
        self.details[slot as usize].guard = Some(guard);
        Ok(())
    }

    /// Returns the answer to a claim of an existing record without acquiring it, or `None` if it has expired.
    pub fn probe_key(
        &mut self,
        (key, fingerprint): (KeyDigest, u64),
        retention: Retention,
        now: u64,
    ) -> Option<Claim> {
        self.renew_leases(now, retention);
        let claim = self.lru.claim_digested(key, fingerprint, false, now);
        let Claim::Fresh(ticket) = claim else { return Some(claim) };
        // The next claim reuses the slot, and drops its entry.
        self.take_details(ticket.slot);
        self.update_record(ticket, Request::Release, retention, now);
        None
    }

    pub fn update_record(
        &mut self,
        ticket: Ticket,
        request: Request<u64>,
        retention: Retention,
        now: u64,
    ) -> bool {
        self.renew_leases(now, retention);
        let accepted = self.lru.update(ticket, request, now).is_ok();
        if accepted && request != Request::Renew {
            self.running.remove(&ticket.slot);
        }
        let is_released = accepted && request == Request::Release;
        if let Some(guard) = is_released.then(|| self.take_details(ticket.slot).guard).flatten() {
            self.lru.release_guard(guard);
        }
        accepted
    }

    pub fn remove_expired(&mut self, evictions: &mut Evictions, now: u64) {
        while let Some(slot) = self.evictor.poll_expired(&mut self.lru, now) {
            self.evict_slot(slot, evictions);
        }
    }

    /// Handlers in this process need no renewal timer: each access first renews their leases as of the
    /// previous access, for long enough to cover the interval.
    pub fn renew_leases(&mut self, now: u64, retention: Retention) {
        if now >= self.next_renewal_ms {
            let last_access = self.last_access_ms;
            let lease = now.saturating_sub(last_access) + Retention::DEFAULT.lease();
            self.lru.set_retention(Retention::new(Some(1), Some(lease), None).unwrap_or_default());
            self.running
                .retain(|&slot, &mut fence| self.lru.renew(Ticket { slot, fence }, last_access).is_ok());
            self.next_renewal_ms = now + Retention::DEFAULT.renew_interval();
        }
        self.last_access_ms = self.last_access_ms.max(now);
        self.lru.set_retention(retention);
    }

    /// Returns whether `key` may be claimed.
    fn make_room(&mut self, key: &KeyDigest, evictions: &mut Evictions, now: u64) -> bool {
        loop {
            match self.evictor.poll_room(&mut self.lru, key, self.used_bytes, now) {
                Room::Evicted { slot, cause, should_log } => {
                    self.evict_slot(slot, evictions);
                    evictions.causes_to_log.extend(should_log.then_some(cause));
                }
                room => return room == Room::Ready,
            }
        }
    }

    fn evict_slot(&mut self, slot: u32, evictions: &mut Evictions) {
        self.take_details(slot);
        evictions.slots.push(slot);
    }
}
