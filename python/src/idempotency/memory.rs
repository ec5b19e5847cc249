//! The native part of `yanagi.MemoryStore`.
//!
//! Python owns `entries`, a list with the label or the result of each slot. A method updates the list and the
//! LRU under one `StateLock`, and returns what it displaced, so that no finalizer runs under a Rust frame.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use yanagi::idempotency::execution::Operation;
use yanagi::idempotency::{
    self as core, Answer, Claim, Digest, EvictionCause, IdempotencyError, Lru, Retention,
};

use super::input::{extract_long_ms, to_value_error, try_encode_key, try_encode_payload};
use super::records::{Evictions, Records, SlotDetails};
use super::results::copy_plain_result;
use crate::cell::StateLock;
use crate::enums::parse_enum;
use crate::global_state::{Change, Epoch};

type Entries<'py> = Bound<'py, PyList>;
type Entry<'py> = Bound<'py, PyAny>;
/// The key, the payload and the digest of the credentials.
type ClaimRequest<'py> = (Vec<u8>, Option<Bound<'py, PyBytes>>, Option<[u8; 32]>);

#[derive(Clone)]
struct State {
    records: Records,
    epoch: Epoch,
    /// Valid until the epoch changes, since `yanagi.testing` resets everything when it installs a clock.
    uses_system_clock: bool,
}

/// No Python object may be created under the lock: a garbage collection could drop a [`Ticket`], which takes it.
/// A method that also needs a `StateLock` acquires that first.
#[derive(Clone)]
struct SharedState(Arc<Mutex<State>>);

impl SharedState {
    fn new(state: State) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn get_vacant_entry(py: Python<'_>) -> Entry<'_> {
    py.NotImplemented().into_bound(py)
}

fn get_entry<'py>(entries: &Entries<'py>, slot: u32) -> Entry<'py> {
    let entry = ((slot as usize) < entries.len()).then(|| entries.get_item(slot as usize).ok()).flatten();
    entry.unwrap_or_else(|| get_vacant_entry(entries.py()))
}

fn replace_entry<'py>(entries: &Entries<'py>, slot: u32, entry: &Entry<'py>) -> PyResult<Entry<'py>> {
    while entries.len() <= slot as usize {
        entries.append(get_vacant_entry(entries.py()))?;
    }
    let displaced = get_entry(entries, slot);
    entries.set_item(slot as usize, entry).map(|()| displaced)
}

/// Clears the entries of the `slots`, and returns them.
fn take_entries<'py>(entries: &Entries<'py>, slots: Vec<u32>) -> PyResult<Vec<Entry<'py>>> {
    slots.into_iter().map(|slot| replace_entry(entries, slot, &get_vacant_entry(entries.py()))).collect()
}

/// The records of one store.
#[pyclass(frozen, module = "yanagi._core.idempotency")]
pub struct RecordTable {
    state: SharedState,
    retention: Retention,
    has_explicit_ttl: bool,
    has_explicit_keep_at_least: bool,
}

#[pymethods]
impl RecordTable {
    #[new]
    fn new(
        py: Python<'_>,
        capacity: i128,
        ttl: Option<&Bound<'_, PyAny>>,
        lease: Option<&Bound<'_, PyAny>>,
        keep_at_least: Option<&Bound<'_, PyAny>>,
        max_bytes: u64,
    ) -> PyResult<Self> {
        let capacity = u32::try_from(capacity).ok().filter(|capacity| *capacity > 0).ok_or_else(|| {
            to_value_error(format!("capacity must be from 1 to {}, not {capacity}", u32::MAX))
        })?;
        let retention = Retention::new(
            extract_long_ms(ttl, "ttl")?,
            extract_long_ms(lease, "lease")?,
            extract_long_ms(keep_at_least, "keep_at_least")?,
        )
        .map_err(to_value_error)?;
        let records = Records::new(capacity as usize, retention, max_bytes);
        let state = State { records, epoch: Epoch::get_current(py), uses_system_clock: false };
        Ok(Self {
            state: SharedState::new(state),
            retention,
            has_explicit_ttl: ttl.is_some(),
            has_explicit_keep_at_least: keep_at_least.is_some(),
        })
    }

    fn __len__(&self) -> usize {
        self.state.lock().records.lru.len()
    }

    #[getter]
    fn capacity(&self) -> usize {
        self.state.lock().records.lru.capacity()
    }

    /// Empties the table and returns the discarded entries if `yanagi.testing` has reset it since the last call.
    fn sync_epoch<'py>(
        &self,
        entries: &Entries<'py>,
        uses_system_clock: bool,
    ) -> PyResult<Option<Entries<'py>>> {
        let _lock = StateLock::acquire(entries.py());
        let mut state = self.state.lock();
        state.uses_system_clock = uses_system_clock;
        if state.epoch.poll_change(entries.py()) != Some(Change::Reset) {
            return Ok(None);
        }
        let max_bytes = state.records.evictor.max_bytes();
        state.records = Records::new(state.records.lru.capacity(), self.retention, max_bytes);
        drop(state);
        let discarded = entries.get_slice(0, usize::MAX);
        entries.del_slice(0, usize::MAX).map(|()| Some(discarded))
    }

    /// Returns the total size of the results, and the numbers of done and of unknown records evicted before expiry.
    fn get_stats(&self) -> (u64, u64, u64) {
        let records = &self.state.lock().records;
        (records.used_bytes(), records.evictor.early_count(), records.evictor.unknown_count())
    }

    /// Deletes expired records, and returns their entries.
    fn remove_expired<'py>(&self, entries: &Entries<'py>, now: u64) -> PyResult<Vec<Entry<'py>>> {
        let _lock = StateLock::acquire(entries.py());
        let (mut state, mut evictions) = (self.state.lock(), Evictions::default());
        state.records.renew_leases(now, self.retention);
        state.records.remove_expired(&mut evictions, now);
        drop(state);
        take_entries(entries, evictions.slots)
    }

    fn get_function(&self, slot: u32) -> Option<String> {
        self.state.lock().records.get_function(slot).map(|name| name.to_string())
    }

    fn estimate_needed_capacity(&self, now: u64) -> u64 {
        self.state.lock().records.lru.needed_capacity(now)
    }

    /// With `auto_renew`, a lease lasts for as long as its ticket is alive.
    fn create_scope(
        &self,
        name: String,
        ttl: Option<&Bound<'_, PyAny>>,
        auto_renew: bool,
    ) -> PyResult<MemoryScope> {
        if name.is_empty() {
            return Err(to_value_error(IdempotencyError::EmptyScope));
        }
        let base = self.retention;
        let is_ttl_guaranteed = (self.has_explicit_ttl || ttl.is_some()) && !self.has_explicit_keep_at_least;
        let ttl = extract_long_ms(ttl, "ttl")?.unwrap_or(base.ttl());
        let lease = (!auto_renew).then_some(base.lease());
        let retention =
            Retention::new(Some(ttl), lease, Some(base.keep_at_least().min(ttl))).map_err(to_value_error)?;
        let retention = if is_ttl_guaranteed { retention.with_guaranteed_ttl() } else { retention };
        Ok(MemoryScope { state: self.state.clone(), name, function: None, retention, auto_renew })
    }

    /// Returns consistent copies of the table and of `entries`.
    fn copy_with_entries<'py>(&self, entries: &Entries<'py>, now: u64) -> (Self, Entries<'py>) {
        let _lock = StateLock::acquire(entries.py());
        let entries = entries.get_slice(0, usize::MAX);
        let mut state = self.state.lock();
        state.records.renew_leases(now, self.retention);
        (Self { state: SharedState::new(state.clone()), ..*self }, entries)
    }

    fn encode_snapshot(&self, encoded_entries: &[u8], now: u64) -> PyResult<Vec<u8>> {
        let lru = &self.state.lock().records.lru;
        let mut snapshot = vec![0; Lru::<()>::snapshot_len(lru.len()) + encoded_entries.len()];
        let length = lru.snapshot(encoded_entries, now, &mut snapshot).map_err(to_value_error)?;
        snapshot.truncate(length);
        Ok(snapshot)
    }

    /// Validates `snapshot` without changing the table, and returns its encoded entries.
    fn read_snapshot<'a>(
        &self,
        snapshot: &'a [u8],
        elapsed: Option<&Bound<'_, PyAny>>,
        now: u64,
    ) -> PyResult<&'a [u8]> {
        let elapsed = extract_long_ms(elapsed, "elapsed")?.unwrap_or(0);
        Records::new(self.capacity(), self.retention, 0)
            .lru
            .restore(snapshot, elapsed, now)
            .map_err(to_value_error)
    }

    /// Replaces every record and entry, and returns the discarded entries. `details` has each slot's result size
    /// and function.
    fn restore_snapshot<'py>(
        &self,
        entries: &Entries<'py>,
        snapshot: &[u8],
        restored_entries: &Entries<'py>,
        details: Vec<(u64, Option<String>)>,
        elapsed: Option<&Bound<'py, PyAny>>,
        now: u64,
    ) -> PyResult<Entries<'py>> {
        let elapsed = extract_long_ms(elapsed, "elapsed")?.unwrap_or(0);
        let _lock = StateLock::acquire(entries.py());
        let discarded = entries.get_slice(0, usize::MAX);
        let mut state = self.state.lock();
        state.records.lru.restore(snapshot, elapsed, now).map_err(to_value_error)?;
        state.records.running.clear();
        state.records.clear_details();
        for (slot, (result_size, function)) in (0..).zip(details) {
            let details = SlotDetails { result_size, function: function.map(Arc::from), guard: None };
            state.records.replace_details(slot, details);
        }
        drop(state);
        entries.set_slice(0, usize::MAX, restored_entries).map(|()| discarded)
    }
}

/// The records of one scope in a [`RecordTable`].
#[pyclass(frozen, module = "yanagi._core.idempotency")]
pub struct MemoryScope {
    state: SharedState,
    #[pyo3(get)]
    name: String,
    function: Option<Arc<str>>,
    retention: Retention,
    auto_renew: bool,
}

impl MemoryScope {
    fn find_finished_entry<'py>(
        &self,
        entries: &Entries<'py>,
        key: &Bound<'_, PyAny>,
        payload: &Bound<'_, PyAny>,
        now: Option<u64>,
    ) -> Option<Entry<'py>> {
        let (epoch, key) = (Epoch::get_current(key.py()), try_encode_key(key)?);
        let (digest, key, fingerprint) = {
            let state = self.state.lock();
            if state.epoch != epoch || !(state.uses_system_clock || now.is_some()) {
                return None;
            }
            let digest = state.records.lru.digest();
            let key = digest.hash_key(self.name.as_bytes(), &key).ok()?;
            (digest, key, state.records.lru.get_fingerprint(&key)?)
        };
        if digest.hash_payload(&try_encode_payload(payload)?) != fingerprint {
            return None;
        }
        let now = now.unwrap_or_else(yanagi::host::coarse_now_ms);
        let _lock = StateLock::acquire(entries.py());
        let records = &mut self.state.lock().records;
        let Claim::Replay(slot) = records.probe_key((key, fingerprint), self.retention, now)? else {
            return None;
        };
        // Only an execution can tell another function from a former name.
        let functions = self.function.as_ref().zip(records.get_function(slot));
        functions.is_none_or(|(own, stored)| own == stored).then(|| get_entry(entries, slot))
    }
}

#[pymethods]
impl MemoryScope {
    /// Returns a copy for the calls of one protected function.
    fn with_function(&self, function: &str) -> Self {
        Self { state: self.state.clone(), name: self.name.clone(), function: Some(function.into()), ..*self }
    }

    /// The fast path of a replay: returns a copy of the stored result, or `NotImplemented` if there is none or
    /// if the key, the payload, the result or the clock needs Python code.
    #[pyo3(signature = (entries, key, payload, now = None, /))]
    fn find_result<'py>(
        &self,
        entries: &Entries<'py>,
        key: &Bound<'py, PyAny>,
        payload: &Bound<'py, PyAny>,
        now: Option<u64>,
    ) -> PyResult<Entry<'py>> {
        match self.find_finished_entry(entries, key, payload, now) {
            Some(entry) => copy_plain_result(&entry),
            None => Ok(get_vacant_entry(entries.py())),
        }
    }

    fn is_unknown(&self, key: &[u8], now: u64) -> PyResult<bool> {
        let records = &mut self.state.lock().records;
        let key = records.lru.digest().hash_key(self.name.as_bytes(), key).map_err(to_value_error)?;
        let fingerprint = records.lru.get_fingerprint(&key);
        let claim =
            fingerprint.and_then(|fingerprint| records.probe_key((key, fingerprint), self.retention, now));
        Ok(matches!(claim, Some(Claim::Unknown(_))))
    }

    /// Claims the key; with no payload, whatever its record's payload is. A fresh claim stores `label` as its
    /// entry. Returns the ticket, the slot's previous entry, and the entries that were evicted.
    fn claim_key<'py>(
        &self,
        entries: &Entries<'py>,
        request: ClaimRequest<'py>,
        take_over: bool,
        label: &Entry<'py>,
        now: u64,
    ) -> PyResult<(Ticket, Entry<'py>, Vec<Entry<'py>>)> {
        let (key, payload, credentials) = request;
        let _lock = StateLock::acquire(entries.py());
        let (mut state, mut evictions) = (self.state.lock(), Evictions::default());
        let (records, scope) = (&mut state.records, self.name.as_bytes());
        let digest = records.lru.digest();
        let key_digest = digest.hash_key(scope, &key).map_err(to_value_error)?;
        let fingerprint = payload.as_ref().map(|payload| digest.hash_payload(payload.as_bytes()));
        let fingerprint =
            fingerprint.or_else(|| records.lru.get_fingerprint(&key_digest)).unwrap_or_default();
        records.renew_leases(now, self.retention);
        let claim = records.claim_key(
            (key_digest, fingerprint),
            take_over,
            self.function.clone(),
            &mut evictions,
            now,
        );
        let mut answer = claim.answer();
        if let (Claim::Fresh(ticket), true) = (claim, self.auto_renew) {
            records.running.insert(ticket.slot, ticket.fence);
        }
        if let (Claim::Fresh(ticket), Some(credentials)) = (claim, &credentials) {
            let guard = (digest.hash_guard_key(scope, &key, fingerprint), credentials);
            answer = records.claim_guard(ticket.slot, guard, &mut evictions, now).err().unwrap_or(answer);
        }
        let function = match claim {
            Claim::InFlight(slot) | Claim::Replay(slot) | Claim::Unknown(slot) => {
                records.get_function(slot).cloned()
            }
            _ => None,
        };
        drop(state);
        let Evictions { slots, causes_to_log } = evictions;
        let evicted = take_entries(entries, slots)?;
        let entry = match claim {
            Claim::Fresh(ticket) => replace_entry(entries, ticket.slot, label)?,
            Claim::Replay(slot) => get_entry(entries, slot),
            _ => get_vacant_entry(entries.py()),
        };
        let (state, retention) = (self.state.clone(), self.retention);
        Ok((Ticket { state, retention, digest, claim, answer, function, causes_to_log }, entry, evicted))
    }
}

/// The answer to a claim. If that is `"fresh"`, it is also the owner's fencing token.
#[pyclass(frozen, module = "yanagi._core.idempotency")]
pub struct Ticket {
    state: SharedState,
    retention: Retention,
    /// Differs from the table's digest once the table has been reset.
    digest: Digest,
    claim: Claim,
    /// Differs from that of `claim` if the guard was not acquired.
    answer: Answer,
    function: Option<Arc<str>>,
    causes_to_log: Vec<EvictionCause>,
}

#[pymethods]
impl Ticket {
    #[getter]
    fn answer(&self) -> &'static str {
        self.answer.name()
    }

    /// The name of the function that wrote the record.
    #[getter]
    fn function(&self) -> &[u8] {
        self.function.as_deref().unwrap_or_default().as_bytes()
    }

    /// The causes of the claim's evictions that must be logged.
    #[getter]
    fn causes_to_log(&self) -> Vec<&'static str> {
        self.causes_to_log.iter().map(|cause| cause.name()).collect()
    }

    /// Applies `operation` and replaces `label` with `entry`. Returns whether this ticket still owns the record.
    fn update_record<'py>(
        &self,
        entries: &Entries<'py>,
        operation: &str,
        label: &Entry<'py>,
        entry: &Entry<'py>,
        result_size: u64,
        now: u64,
    ) -> PyResult<bool> {
        let request = parse_enum!(Operation, "operation", operation)?.to_request(0);
        let Claim::Fresh(ticket) = self.claim else { return Ok(false) };
        let _lock = StateLock::acquire(entries.py());
        let mut state = self.state.lock();
        let accepted = state.records.lru.digest() == self.digest
            && state.records.update_record(ticket, request, self.retention, now);
        drop(state);
        // A second completion is accepted, and keeps the first result.
        if accepted && get_entry(entries, ticket.slot).is(label) {
            replace_entry(entries, ticket.slot, entry)?;
            let records = &mut self.state.lock().records;
            let details = records.take_details(ticket.slot);
            records.replace_details(ticket.slot, SlotDetails { result_size, ..details });
        }
        Ok(accepted)
    }
}

impl Drop for Ticket {
    /// Stops renewing the lease of an unfinished record.
    fn drop(&mut self) {
        if let Claim::Fresh(core::Ticket { slot, fence }) = self.claim {
            let records = &mut self.state.lock().records;
            if records.running.get(&slot) == Some(&fence) && records.lru.digest() == self.digest {
                records.running.remove(&slot);
            }
        }
    }
}
