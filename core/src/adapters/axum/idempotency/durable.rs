use std::sync::{Arc, Mutex};
use std::vec::Vec;

use bytes::Bytes;

use super::record::{RecordIdentity, StoredResult, encode_hex};
use super::store::{DynStore, Swap, Swapped};
use crate::adapters::support::{BoxError, lock};
use crate::host;
use crate::idempotency::durable::{Contents, Stored, compute_fingerprint};
use crate::idempotency::execution::Operation;
use crate::idempotency::owner::{Owner, Progress, Reply};
use crate::idempotency::{Answer, Effect, Retention};

/// One execution's access to its record in a [`Store`](super::Store).
pub(super) struct DurableRecord {
    store: Arc<dyn DynStore>,
    owner: Mutex<Owner>,
}

impl DurableRecord {
    pub(super) fn new(
        store: Arc<dyn DynStore>,
        retention: Retention,
        payload: &[u8],
        identity: &RecordIdentity,
    ) -> Self {
        let owner = Owner::new(host::secret(), compute_fingerprint(payload), retention);
        Self { store, owner: Mutex::new(owner.with_credentials(identity.credentials)) }
    }

    /// Sends the compare-and-swaps for `operation`. Returns its answer and, for a replay, the stored result.
    pub(super) async fn perform(
        &self,
        operation: Operation,
        identity: &RecordIdentity,
        effect: Effect,
        result: StoredResult,
    ) -> Result<(Answer, Option<StoredResult>), BoxError> {
        let (scope, key) = (identity.scope.as_bytes(), identity.key.as_bytes());
        let contents = Contents { scope, key, function: &[], kind: result.kind, body: &result.bytes };
        let mut now = self.store.read_time_boxed().await?;
        lock(&self.owner).set_effect(effect);
        let mut progress = lock(&self.owner).start_operation(operation, contents, now);
        let mut swapped;
        loop {
            let (expected, new, pending) = match progress {
                Progress::Swap { expected, new, pending } => (expected, new, pending),
                Progress::Answer(answer, stored) => {
                    let replay =
                        stored.filter(|_| answer == Answer::Replay).map(|Stored { contents, .. }| {
                            StoredResult { kind: contents.kind, bytes: Bytes::copy_from_slice(contents.body) }
                        });
                    return Ok((answer, replay));
                }
            };
            let guard_key = pending.guard_key().map(|key| encode_hex(&key));
            let (expires_at, expected, value) =
                (new.and_then(|new| new.expires_at()), expected.map(encode_record), new.map(encode_record));
            let key = guard_key.as_ref().unwrap_or(&identity.stable_key);
            swapped = self
                .store
                .swap_boxed(Swap { key, expected: expected.as_deref(), value: value.as_deref(), expires_at })
                .await?;
            let reply = match &swapped {
                Swapped::Applied => Reply::Swapped,
                Swapped::Conflict(actual) => {
                    now = self.store.read_time_boxed().await?;
                    Reply::Conflict(actual.as_deref())
                }
            };
            progress = lock(&self.owner).handle_reply(pending, reply, contents, now)?;
        }
    }
}

fn encode_record(stored: Stored) -> Vec<u8> {
    let mut bytes = Vec::new();
    stored.encode(|chunk| bytes.extend_from_slice(chunk));
    bytes
}
