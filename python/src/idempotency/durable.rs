//! Records in a durable store. The core chooses each compare-and-swap, and Python sends it.

use pyo3::prelude::*;
use yanagi::idempotency::durable::{self, Body, Contents, Stored};
use yanagi::idempotency::execution::{DEFAULT_STORE_TIMEOUT_MS, Operation};
use yanagi::idempotency::owner::{self, PendingSwap, Reply};
use yanagi::idempotency::{Effect, IdempotencyError, Retention, batch};

use super::input::{extract_long_ms, to_value_error};
use crate::cell::GilCell;
use crate::enums::parse_enum;

/// The name and the durations of one scope.
#[pyclass(frozen, module = "yanagi._core.idempotency")]
pub struct DurableScope {
    name: String,
    pub(super) retention: Retention,
    #[pyo3(get)]
    pub(super) store_timeout_ms: u64,
}

#[pymethods]
impl DurableScope {
    #[new]
    fn new(
        name: String,
        ttl: Option<&Bound<'_, PyAny>>,
        lease: Option<&Bound<'_, PyAny>>,
        store_timeout: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        if name.is_empty() {
            return Err(to_value_error(IdempotencyError::EmptyScope));
        }
        let retention = Retention::new(extract_long_ms(ttl, "ttl")?, extract_long_ms(lease, "lease")?, None)
            .map_err(to_value_error)?;
        let store_timeout_ms = match store_timeout {
            Some(timeout) => crate::duration::extract_ms(timeout, "store_timeout")?.into(),
            None => DEFAULT_STORE_TIMEOUT_MS,
        };
        if store_timeout_ms == 0 {
            return Err(to_value_error("store_timeout must be at least 1 ms, got 0 ms"));
        }
        Ok(Self { name, retention, store_timeout_ms })
    }

    /// Returns a copy whose records outlive a queue's messages.
    fn with_queue_retention(&self) -> Self {
        Self { name: self.name.clone(), retention: batch::extend_retention(self.retention), ..*self }
    }

    fn create_owner(
        &self,
        key: Vec<u8>,
        payload: &[u8],
        token: [u8; 16],
        function: String,
        credentials: Option<[u8; 32]>,
        legacy_payload: Option<&[u8]>,
    ) -> Owner {
        let mut owner = owner::Owner::new(token, durable::compute_fingerprint(payload), self.retention)
            .with_credentials(credentials);
        if let Some(payload) = legacy_payload {
            owner = owner.with_legacy_fingerprint(durable::compute_fingerprint(payload));
        }
        let state = OwnerState { owner, kind: Body::Empty, body: Vec::new() };
        Owner { scope: self.name.clone(), key, function, state: GilCell::new(state) }
    }

    /// Returns the key and the effect in `value`, if that is an unknown record of this scope.
    fn decode_unknown_record<'a>(
        &self,
        value: &'a [u8],
        now: u64,
    ) -> PyResult<Option<(&'a [u8], &'static str)>> {
        let stored = durable::decode_unknown(value, self.name.as_bytes(), now).map_err(to_value_error)?;
        Ok(stored.map(|stored| (stored.contents.key, stored.effect().name())))
    }
}

/// A compare-and-swap to send.
#[pyclass(frozen, module = "yanagi._core.idempotency")]
pub struct Swap {
    #[pyo3(get)]
    expected: Option<Vec<u8>>,
    #[pyo3(get)]
    new: Option<Vec<u8>>,
    #[pyo3(get)]
    expires: Option<u64>,
    /// The store key, if it is not the record's own.
    #[pyo3(get)]
    guard_key: Option<[u8; 32]>,
    pending: PendingSwap,
}

/// The answer to an operation, and the body and expiry of the record that it read or wrote.
#[pyclass(frozen, get_all, module = "yanagi._core.idempotency")]
pub struct Answer {
    name: &'static str,
    kind: &'static str,
    body: Vec<u8>,
    /// The name of the function that wrote the record.
    function: Vec<u8>,
    /// `None` unless the record is done.
    expires: Option<u64>,
}

#[derive(IntoPyObject)]
#[expect(clippy::large_enum_variant, reason = "it is converted to a Python object at once")]
enum Progress {
    Swap(Swap),
    Answer(Answer),
}

impl From<owner::Progress<'_>> for Progress {
    fn from(progress: owner::Progress<'_>) -> Self {
        match progress {
            owner::Progress::Swap { expected, new, pending } => Self::Swap(Swap {
                expected: expected.map(encode_record),
                new: new.map(encode_record),
                expires: new.and_then(|stored| stored.expires_at()),
                guard_key: pending.guard_key(),
                pending,
            }),
            owner::Progress::Answer(answer, stored) => Self::Answer(Answer {
                name: answer.name(),
                kind: stored.map_or(Body::Empty, |stored| stored.contents.kind).name(),
                body: stored.map_or_else(Vec::new, |stored| stored.contents.body.to_vec()),
                function: stored.map_or_else(Vec::new, |stored| stored.contents.function.to_vec()),
                expires: stored.and_then(|stored| stored.expires_at()),
            }),
        }
    }
}

fn encode_record(stored: Stored<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    stored.encode(|chunk| bytes.extend_from_slice(chunk));
    bytes
}

struct OwnerState {
    owner: owner::Owner,
    kind: Body,
    body: Vec<u8>,
}

/// One execution's access to its record. `now` is Unix milliseconds.
#[pyclass(frozen, module = "yanagi._core.idempotency")]
pub struct Owner {
    scope: String,
    key: Vec<u8>,
    function: String,
    state: GilCell<OwnerState>,
}

impl Owner {
    fn create_contents<'a>(&'a self, kind: Body, body: &'a [u8]) -> Contents<'a> {
        Contents {
            scope: self.scope.as_bytes(),
            key: &self.key,
            function: self.function.as_bytes(),
            kind,
            body,
        }
    }
}

#[pymethods]
impl Owner {
    /// Sets the result that `"complete"` writes. Returns the reason if it exceeds the size limit.
    fn set_result(&self, py: Python<'_>, kind: &str, body: &[u8]) -> PyResult<Option<&'static str>> {
        let kind = parse_enum!(Body, "kind", kind)?;
        let mut state = self.state.borrow(py);
        (state.kind, state.body) = (kind, body.to_vec());
        Ok((body.len() > durable::MAX_RESULT_LEN).then_some(durable::RESULT_TOO_LARGE))
    }

    fn start_operation(&self, py: Python<'_>, operation: &str, effect: &str, now: u64) -> PyResult<Progress> {
        let operation = parse_enum!(Operation, "operation", operation)?;
        let OwnerState { owner, kind, body } = &mut *self.state.borrow(py);
        let contents = self.create_contents(*kind, body);
        owner.set_effect(parse_enum!(Effect, "effect", effect)?);
        Ok(owner.start_operation(operation, contents, now).into())
    }

    /// `found` is the value that the store returned for `swap`.
    fn handle_reply(
        &self,
        py: Python<'_>,
        swap: &Swap,
        found: Option<&[u8]>,
        now: u64,
    ) -> PyResult<Progress> {
        let reply = if found == swap.expected.as_deref() { Reply::Swapped } else { Reply::Conflict(found) };
        let OwnerState { owner, kind, body } = &mut *self.state.borrow(py);
        let contents = self.create_contents(*kind, body);
        owner.handle_reply(swap.pending, reply, contents, now).map(Progress::from).map_err(to_value_error)
    }
}
