//! Guard records, which detect one request that is sent with different credentials.
//!
//! A request's record key includes its credentials, so a retry with a refreshed token would find no record. The
//! owner of a new record therefore also claims a guard, whose key is the `Idempotency-Key` and the payload. A guard
//! is written as done, so it needs no lease or final write. It is deleted if its record is released.

use sha2::{Digest as _, Sha256};

use super::durable::{self, Contents, DurableRecord};
use super::function::truncate_label;
use super::{Answer, Claim, Digest, KeyDigest, Lru, Record, Retention, Slot, Status, Ticket};
use crate::slots::Slots;

/// A record's `ttl` starts when its handler ends, so a guard lasts this much longer.
const HANDLER_MARGIN_MS: u64 = 5 * 60 * 1000;
/// No record key starts with this length, so guards and records have disjoint hash inputs.
const KEY_PREFIX: [u8; 8] = [0xff; 8];

fn compute_expiry(retention: &Retention, now: u64) -> u64 {
    now.saturating_add(retention.ttl).saturating_add(HANDLER_MARGIN_MS)
}

/// Removes the caller's digest from the middleware's `record_key`.
fn strip_caller(record_key: &[u8]) -> &[u8] {
    record_key.splitn(2, |byte| *byte == b'\n').last().unwrap_or(record_key)
}

/// The guard of one record in a durable store. It depends only on the record's stored labels and fingerprint,
/// so that an operator's release can find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DurableGuard {
    pub(super) key: [u8; 32],
    /// The first half of a guard's fingerprint identifies its record, and the second half the credentials.
    record_digest: [u8; 32],
}

impl DurableGuard {
    pub(super) fn new(contents: &Contents, payload_fingerprint: &[u8; 32]) -> Self {
        let (scope, record_key) = (truncate_label(contents.scope), truncate_label(contents.key));
        let mut hasher = Sha256::new_with_prefix(KEY_PREFIX);
        hasher.update(payload_fingerprint);
        hasher.update(durable::compute_fingerprint(scope));
        hasher.update(strip_caller(record_key));
        Self { key: hasher.finalize().into(), record_digest: durable::compute_fingerprint(record_key) }
    }

    pub(super) fn create_record(
        &self,
        credentials: &[u8; 32],
        owner: [u8; 16],
        retention: &Retention,
        now: u64,
    ) -> DurableRecord {
        let mut fingerprint = *credentials;
        fingerprint.iter_mut().zip(self.record_digest).take(16).for_each(|(byte, other)| *byte = other);
        Record { status: Status::Done, fingerprint, owner, until: compute_expiry(retention, now) }
    }

    /// Whether `guard` was written for this record, and not for one with another caller's key.
    pub(super) fn matches_record(&self, guard: &DurableRecord) -> bool {
        guard.fingerprint.first_chunk::<16>() == self.record_digest.first_chunk()
    }
}

impl Digest {
    /// The key of the guard for the middleware's `record_key`, whose payload has this `fingerprint`.
    pub fn hash_guard_key(&self, scope: &[u8], record_key: &[u8], fingerprint: u64) -> KeyDigest {
        let scope_digest = self.hash_payload(scope).to_le_bytes();
        KeyDigest(self.hash_parts(&[
            &KEY_PREFIX,
            &fingerprint.to_le_bytes(),
            &scope_digest,
            strip_caller(record_key),
        ]))
    }
}

impl<S: Slots<Slot>> Lru<S> {
    /// Claims the guard at `key`, after its record. The error is the answer to report for the record's claim.
    pub fn claim_guard(
        &mut self,
        key: KeyDigest,
        credentials: &[u8; 32],
        now: u64,
    ) -> Result<Ticket, Answer> {
        let (fingerprint, now) = (self.digest.hash_payload(credentials), self.clock.advance(now));
        let slot = match self.claim_digested(key, fingerprint, false, now) {
            Claim::Fresh(Ticket { slot, .. }) | Claim::Replay(slot) => slot,
            Claim::Full => return Err(Answer::GuardFull),
            _ => return Err(Answer::CallerMismatch),
        };
        self.last_fence = self.last_fence.wrapping_add(1);
        let (owner, until) = (self.last_fence, compute_expiry(&self.retention, now));
        let evictable_at = self.retention.compute_evictable_at(true, now);
        self.write_slot(slot, Some(Record { status: Status::Done, fingerprint, owner, until }), evictable_at);
        Ok(Ticket { slot, fence: owner })
    }

    /// Deletes the guard of a record that was released, unless it was evicted or claimed again.
    pub fn release_guard(&mut self, ticket: Ticket) {
        let guard = self.table.get(ticket.slot).and_then(Slot::record);
        if guard.is_some_and(|guard| guard.owner == ticket.fence) {
            self.delete_record(ticket.slot);
        }
    }
}
