use core::fmt;
use std::sync::{Arc, Mutex};
use std::vec::Vec;

use super::record::{RecordIdentity, StoredResult};
use crate::adapters::support::lock;
use crate::host;
use crate::idempotency::execution::Operation;
use crate::idempotency::{
    Answer, Claim, DEFAULT_MAX_BYTES, Evictor, KeyDigest, Lru, Retention, Room, Slot, Ticket,
};
use crate::slots::Growing;

const DEFAULT_CAPACITY: usize = 100_000;

/// Idempotency records in this process's memory. Clones share them.
///
/// When it is full, it evicts the least recently used response that is over 5 minutes old, unless the layer sets a
/// `ttl`. If it may evict none, a new key gets 503.
#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<Table>>);

struct Table {
    lru: Lru<Growing<Slot>>,
    evictor: Evictor,
    /// By slot index.
    results: Vec<StoredResult>,
    used_bytes: u64,
}

impl MemoryStore {
    /// A store for `capacity` records, whose responses total at most about `max_bytes`. A request takes two records,
    /// or one if the layer has a `caller`.
    pub fn new(capacity: usize, max_bytes: u64) -> Self {
        let lru = Lru::new(Growing::up_to(capacity), Retention::DEFAULT, host::secret());
        Self(Arc::new(Mutex::new(Table {
            lru,
            evictor: Evictor::new(max_bytes),
            results: Vec::new(),
            used_bytes: 0,
        })))
    }
}

/// A store for 100,000 records and 256 MiB of responses.
impl Default for MemoryStore {
    fn default() -> Self {
        Self::new(DEFAULT_CAPACITY, DEFAULT_MAX_BYTES)
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("record_count", &lock(&self.0).lru.len()).finish_non_exhaustive()
    }
}

impl Table {
    fn set_result(&mut self, slot: u32, result: StoredResult) {
        let index = slot as usize;
        self.results.resize(self.results.len().max(index + 1), StoredResult::default());
        if let Some(stored) = self.results.get_mut(index) {
            self.used_bytes = self.used_bytes + result.bytes.len() as u64 - stored.bytes.len() as u64;
            *stored = result;
        }
    }

    /// Evicts records until `key` can be claimed, and returns whether it can.
    fn make_room(&mut self, key: &KeyDigest, now: u64) -> bool {
        loop {
            match self.evictor.poll_room(&mut self.lru, key, self.used_bytes, now) {
                Room::Evicted { slot, cause, should_log } => {
                    self.set_result(slot, StoredResult::default());
                    if should_log {
                        tracing::warn!(
                            target: "yanagi",
                            cause = cause.name(),
                            "MemoryStore evicted a record before its ttl; raise its capacity or max_bytes"
                        );
                    }
                }
                room => return room == Room::Ready,
            }
        }
    }
}

/// One execution's access to its record in a [`MemoryStore`].
pub(super) struct MemoryRecord {
    store: MemoryStore,
    retention: Retention,
    fingerprint: u64,
    ticket: Option<Ticket>,
    guard_ticket: Option<Ticket>,
}

impl MemoryRecord {
    pub(super) fn new(store: MemoryStore, retention: Retention, payload: &[u8]) -> Self {
        let digest = lock(&store.0).lru.digest();
        Self { store, retention, fingerprint: digest.hash_payload(payload), ticket: None, guard_ticket: None }
    }

    /// `result` is the one to store, and receives the one to replay.
    pub(super) fn perform(
        &mut self,
        operation: Operation,
        identity: &RecordIdentity,
        result: &mut StoredResult,
        now: u64,
    ) -> Answer {
        let store = self.store.clone();
        let table = &mut *lock(&store.0);
        table.lru.set_retention(self.retention);
        if operation.is_claim() {
            return self.claim(table, operation == Operation::TakeOver, identity, result, now);
        }
        let request = operation.to_request(self.fingerprint);
        let Some(ticket) = self.ticket.filter(|ticket| table.lru.update(*ticket, request, now).is_ok())
        else {
            return Answer::Stale;
        };
        match (operation, self.guard_ticket) {
            (Operation::Complete, _) => table.set_result(ticket.slot, result.clone()),
            (Operation::Release, Some(guard_ticket)) => table.lru.release_guard(guard_ticket),
            _ => {}
        }
        Answer::Accepted
    }

    fn claim(
        &mut self,
        table: &mut Table,
        takes_over: bool,
        identity: &RecordIdentity,
        result: &mut StoredResult,
        now: u64,
    ) -> Answer {
        let (digest, scope, key) = (table.lru.digest(), identity.scope.as_bytes(), identity.key.as_bytes());
        let Some(record_key) = digest.hash_key(scope, key).ok().filter(|key| table.make_room(key, now))
        else {
            return Answer::Full;
        };
        let ticket = match table.lru.claim_digested(record_key, self.fingerprint, takes_over, now) {
            Claim::Fresh(ticket) => *self.ticket.insert(ticket),
            Claim::Replay(slot) => {
                *result = table.results.get(slot as usize).cloned().unwrap_or_default();
                return Answer::Replay;
            }
            claim => return claim.answer(),
        };
        table.set_result(ticket.slot, StoredResult::default());
        let Some(credentials) = &identity.credentials else { return Answer::Fresh };
        let guard_key = digest.hash_guard_key(scope, key, self.fingerprint);
        if !table.make_room(&guard_key, now) {
            return Answer::GuardFull;
        }
        match table.lru.claim_guard(guard_key, credentials, now) {
            Ok(ticket) => table.set_result(self.guard_ticket.insert(ticket).slot, StoredResult::default()),
            Err(answer) => return answer,
        }
        Answer::Fresh
    }
}
