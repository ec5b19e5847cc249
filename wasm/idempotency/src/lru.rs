//! The in-memory store.

use wasm_bindgen::prelude::*;
use yanagi::idempotency::{self, Answer, Claim, EvictionCause, Evictor, KeyDigest, Room, Slot, Ticket};
use yanagi::slots::Growing;

use crate::execution::to_operation;
use crate::scope::ScopeConfig;

yanagi_wasm_support::export_constants! {
    const DEFAULT_MAX_BYTES: u64 = idempotency::DEFAULT_MAX_BYTES;
    const EVICTION_CAUSES: &[&str] = EvictionCause::NAMES;
}

type Records = idempotency::Lru<Growing<Slot>>;

/// See [`idempotency::Lru`] and [`Evictor`]. To avoid allocating an object, a claim returns the number of its
/// answer, and `getSlot` and `getFence` return its ticket. The caller ensures that keys are not empty.
#[wasm_bindgen]
pub struct Lru {
    records: Records,
    evictor: Evictor,
    last_ticket: Ticket,
    /// The size of each slot's result, and their total.
    result_sizes: Vec<u32>,
    used_bytes: u64,
    evicted_slots: Vec<u32>,
    warnings: Vec<EvictionCause>,
}

impl Lru {
    fn record_eviction(&mut self, slot: u32) {
        self.set_result_size(slot, 0);
        self.evicted_slots.push(slot);
    }

    /// Returns whether `key` may be claimed.
    fn make_room(&mut self, key: &KeyDigest, now: u64) -> bool {
        loop {
            match self.evictor.poll_room(&mut self.records, key, self.used_bytes, now) {
                Room::Evicted { slot, cause, should_log } => {
                    self.record_eviction(slot);
                    if should_log {
                        self.warnings.push(cause);
                    }
                }
                room => return room == Room::Ready,
            }
        }
    }
}

#[wasm_bindgen]
impl Lru {
    #[wasm_bindgen(constructor)]
    pub fn new(capacity: u32, max_bytes: f64, defaults: &ScopeConfig, secret: &[u8]) -> Self {
        let slots = Growing::up_to(capacity as usize);
        Self {
            records: Records::new(slots, defaults.retention, secret.try_into().unwrap_throw()),
            evictor: Evictor::new(max_bytes as u64),
            last_ticket: Ticket { slot: 0, fence: 0 },
            result_sizes: Vec::new(),
            used_bytes: 0,
            evicted_slots: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// `getSlot` then returns the slot of the key's record, unless the answer is `Full` or `Mismatch`.
    #[wasm_bindgen(js_name = claimKey)]
    pub fn claim_key(
        &mut self,
        scope: &ScopeConfig,
        key: &str,
        payload: &[u8],
        take_over: bool,
        now: f64,
    ) -> u8 {
        let digest = self.records.digest();
        let key = digest.hash_key(&scope.name, key.as_bytes()).ok().unwrap_throw();
        self.records.set_retention(scope.retention);
        if !self.make_room(&key, now as u64) {
            return Answer::Full as u8;
        }
        let claim = self.records.claim_digested(key, digest.hash_payload(payload), take_over, now as u64);
        match claim {
            Claim::Fresh(ticket) => {
                self.last_ticket = ticket;
                self.set_result_size(ticket.slot, 0);
            }
            Claim::Replay(slot) | Claim::InFlight(slot) | Claim::Unknown(slot) => {
                self.last_ticket.slot = slot
            }
            _ => self.last_ticket.slot = u32::MAX,
        }
        claim.answer() as u8
    }

    /// Claims the guard of the record that was just claimed. If the answer is `Fresh`, the ticket is the guard's.
    #[wasm_bindgen(js_name = claimGuard)]
    pub fn claim_guard(
        &mut self,
        scope: &ScopeConfig,
        key: &str,
        payload: &[u8],
        credentials: &[u8],
        now: f64,
    ) -> u8 {
        let digest = self.records.digest();
        let key = digest.hash_guard_key(&scope.name, key.as_bytes(), digest.hash_payload(payload));
        if !self.make_room(&key, now as u64) {
            return Answer::GuardFull as u8;
        }
        match self.records.claim_guard(key, credentials.try_into().unwrap_throw(), now as u64) {
            Ok(ticket) => {
                self.last_ticket = ticket;
                self.set_result_size(ticket.slot, 0);
                Answer::Fresh as u8
            }
            Err(answer) => answer as u8,
        }
    }

    #[wasm_bindgen(js_name = releaseGuard)]
    pub fn release_guard(&mut self, slot: u32, fence: u32) {
        self.records.release_guard(Ticket { slot, fence });
    }

    #[wasm_bindgen(js_name = deleteExpired)]
    pub fn delete_expired(&mut self, now: f64) {
        while let Some(slot) = self.evictor.poll_expired(&mut self.records, now as u64) {
            self.record_eviction(slot);
        }
    }

    /// Returns a slot whose result the host must drop.
    #[wasm_bindgen(js_name = pollEvictedSlot)]
    pub fn poll_evicted_slot(&mut self) -> Option<u32> {
        self.evicted_slots.pop()
    }

    /// Returns an [`EvictionCause`] to log.
    #[wasm_bindgen(js_name = pollWarning)]
    pub fn poll_warning(&mut self) -> Option<u8> {
        self.warnings.pop().map(|cause| cause as u8)
    }

    #[wasm_bindgen(js_name = setResultSize)]
    pub fn set_result_size(&mut self, slot: u32, size: u32) {
        let index = slot as usize;
        if index >= self.result_sizes.len() {
            self.result_sizes.resize(index + 1, 0);
        }
        self.used_bytes -= u64::from(std::mem::replace(&mut self.result_sizes[index], size));
        self.used_bytes += u64::from(size);
    }

    #[wasm_bindgen(js_name = getUsedBytes)]
    pub fn get_used_bytes(&self) -> f64 {
        self.used_bytes as f64
    }

    #[wasm_bindgen(js_name = getEarlyEvictionCount)]
    pub fn get_early_eviction_count(&self) -> f64 {
        self.evictor.early_count() as f64
    }

    #[wasm_bindgen(js_name = getUnknownEvictionCount)]
    pub fn get_unknown_eviction_count(&self) -> f64 {
        self.evictor.unknown_count() as f64
    }

    /// Returns the slot of the record for `key` if it is unknown, regardless of its fingerprint.
    /// With `take_over`, the caller becomes its owner.
    #[wasm_bindgen(js_name = findUnknown)]
    pub fn find_unknown(&mut self, scope: &ScopeConfig, key: &str, take_over: bool, now: f64) -> Option<u32> {
        let (key, now) = (self.records.digest().hash_key(&scope.name, key.as_bytes()).ok()?, now as u64);
        let fingerprint = self.records.get_fingerprint(&key)?;
        self.records.set_retention(scope.retention);
        match self.records.claim_digested(key, fingerprint, false, now) {
            Claim::Unknown(slot) => {
                if take_over
                    && let Claim::Fresh(ticket) = self.records.claim_digested(key, fingerprint, true, now)
                {
                    self.last_ticket = ticket;
                }
                Some(slot)
            }
            // The record had expired, and the lookup must not create a new one.
            Claim::Fresh(ticket) => {
                self.record_eviction(ticket.slot);
                self.records.release(ticket, now).ok().and(None)
            }
            _ => None,
        }
    }

    #[wasm_bindgen(js_name = getSlot)]
    pub fn get_slot(&self) -> u32 {
        self.last_ticket.slot
    }

    #[wasm_bindgen(js_name = getFence)]
    pub fn get_fence(&self) -> u32 {
        self.last_ticket.fence
    }

    /// Applies an owner's `operation`. Returns false if the ticket is stale.
    #[wasm_bindgen(js_name = updateRecord)]
    pub fn update_record(
        &mut self,
        scope: &ScopeConfig,
        slot: u32,
        fence: u32,
        operation: u32,
        now: f64,
    ) -> bool {
        self.records.set_retention(scope.retention);
        self.records.update(Ticket { slot, fence }, to_operation(operation).to_request(0), now as u64).is_ok()
    }

    #[wasm_bindgen(js_name = getRecordCount)]
    pub fn get_record_count(&self) -> usize {
        self.records.len()
    }

    #[wasm_bindgen(js_name = getNeededCapacity)]
    pub fn get_needed_capacity(&self, now: f64) -> f64 {
        self.records.needed_capacity(now as u64) as f64
    }

    #[wasm_bindgen(js_name = createSnapshot)]
    pub fn create_snapshot(&self, results: &[u8], now: f64) -> Result<Vec<u8>, JsError> {
        let mut out = vec![0; Records::snapshot_len(self.records.len()).saturating_add(results.len())];
        let len = self
            .records
            .snapshot(results, now as u64, &mut out)
            .map_err(|error| JsError::new(error.message()))?;
        out.truncate(len);
        Ok(out)
    }

    /// Returns the JavaScript section of the snapshot.
    #[wasm_bindgen(js_name = restoreSnapshot)]
    pub fn restore_snapshot(&mut self, bytes: &[u8], elapsed_ms: f64, now: f64) -> Result<Vec<u8>, JsError> {
        let results = self.records.restore(bytes, elapsed_ms as u64, now as u64);
        let results = results.map_err(|error| JsError::new(error.message()))?;
        self.result_sizes.clear();
        self.evicted_slots.clear();
        self.used_bytes = 0;
        Ok(results.into())
    }
}
