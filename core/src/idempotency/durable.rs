//! The key and record formats of durable stores, with which workers in any language can share one store.

use core::fmt;

use sha2::{Digest, Sha256};

pub use super::Effect;
pub use super::function::MAX_LABEL_LEN;
use super::function::truncate_label;
use super::{IdempotencyError, Record, Status};
use crate::named_enum;

pub(super) type DurableRecord = Record<[u8; 32], [u8; 16]>;

/// The maximum size of a stored result, so that a record fits in DynamoDB's 400 KiB item limit.
pub const MAX_RESULT_LEN: usize = 384 * 1024;
/// The reason that is stored instead of a result over [`MAX_RESULT_LEN`].
pub const RESULT_TOO_LARGE: &str = "the result is larger than 384 KiB";
/// The maximum nesting depth of a payload or a result, in every language.
pub const MAX_JSON_DEPTH: usize = 200;

/// A record's key: SHA-256 over the scope and then the key, each after its length as a big-endian `u64`.
/// In hex it is also the stable key that a handler passes to its own provider.
pub fn compute_record_key(scope: &[u8], key: &[u8]) -> Result<[u8; 32], IdempotencyError> {
    IdempotencyError::validate_key(scope, key)?;
    let mut hasher = Sha256::new();
    for part in [scope, key] {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    Ok(hasher.finalize().into())
}

/// A payload's fingerprint: SHA-256 over its bytes, or over its canonical JSON.
pub fn compute_fingerprint(payload: &[u8]) -> [u8; 32] {
    Sha256::digest(payload).into()
}

named_enum! {
    /// The encoding of a stored record's body.
    Body {
        /// No body: the record is not done, or was resolved with no result.
        Empty = 0 "empty",
        /// The result, as JSON in UTF-8.
        Json = 1 "json",
        /// The result, which was bytes.
        Bytes = 2 "bytes",
        /// The operation finished but its result could not be stored. The body is the reason, in UTF-8.
        Lost = 3 "lost",
    }
}

/// A record as a durable store holds it.
///
/// The bytes are: version, status, body kind, `until` (8 bytes, Unix milliseconds), owner (16), fingerprint (32),
/// `written_at` (8), effect, `has_guard`, then function, scope and key (each after a 2-byte length), then the body.
/// Integers are big-endian. Version 1 omits the fields from `written_at` to function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored<'a> {
    /// The state that [`transition`](super::transition) reads.
    pub record: Record<[u8; 32], [u8; 16]>,
    /// `None` in version 1.
    pub metadata: Option<Metadata>,
    /// The labels or the result.
    pub contents: Contents<'a>,
}

/// The fixed-size fields that version 2 adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// When the record was last written, in Unix milliseconds.
    pub written_at: u64,
    /// What its owner observed, if the record is unknown.
    pub effect: Effect,
    /// Whether a release must also delete the guard of the request's credentials.
    pub has_guard: bool,
}

/// The data that a stored record has in addition to its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contents<'a> {
    /// A prefix of the scope. Dropped once the record is done.
    pub scope: &'a [u8],
    /// A prefix of the key. Dropped once the record is done.
    pub key: &'a [u8],
    /// A prefix of the name of the protected function that wrote the record. It may be empty.
    pub function: &'a [u8],
    /// The encoding of `body`.
    pub kind: Body,
    /// The result.
    pub body: &'a [u8],
}

impl Contents<'_> {
    /// No labels and no result.
    pub const EMPTY: Self = Self { scope: &[], key: &[], function: &[], kind: Body::Empty, body: &[] };
}

impl<'a> Stored<'a> {
    /// Keeps the part of `contents` that `record` needs: the result if it is done, and otherwise the labels.
    pub fn new(
        record: Record<[u8; 32], [u8; 16]>,
        metadata: Option<Metadata>,
        contents: Contents<'a>,
    ) -> Self {
        let contents = match record.status {
            Status::Done if contents.body.len() > MAX_RESULT_LEN => Contents {
                scope: &[],
                key: &[],
                kind: Body::Lost,
                body: RESULT_TOO_LARGE.as_bytes(),
                ..contents
            },
            Status::Done => Contents { scope: &[], key: &[], ..contents },
            _ => Contents { kind: Body::Empty, body: &[], ..contents },
        };
        Self { record, metadata, contents }
    }

    /// Decodes the output of [`encode`](Self::encode), from this release or an earlier one.
    pub fn decode(bytes: &'a [u8]) -> Result<Self, RecordError> {
        match bytes.split_first() {
            Some((&version @ (1 | 2), rest)) => {
                Self::decode_fields(version, rest).ok_or(RecordError::Damaged)
            }
            // Version numbers stay below printable ASCII, which more likely starts another program's value.
            Some((3..32, _)) => Err(RecordError::Newer),
            _ => Err(RecordError::Damaged),
        }
    }

    /// Passes the encoded record to `put`, in chunks. A decoded record keeps its version, so that a
    /// compare-and-swap can expect it.
    pub fn encode(&self, mut put: impl FnMut(&[u8])) {
        let Self { record, metadata, contents } = self;
        put(&[if metadata.is_some() { 2 } else { 1 }, record.status as u8, contents.kind as u8]);
        put(&record.until.to_be_bytes());
        put(&record.owner);
        put(&record.fingerprint);
        if let Some(Metadata { written_at, effect, has_guard }) = *metadata {
            put(&written_at.to_be_bytes());
            put(&[effect as u8, has_guard.into()]);
        }
        let function = metadata.map(|_| contents.function);
        for label in function.into_iter().chain([contents.scope, contents.key]).map(truncate_label) {
            put(&(label.len() as u16).to_be_bytes());
            put(label);
        }
        put(contents.body);
    }

    /// When a store may delete it. A record that is not done stays until it is resolved.
    pub const fn expires_at(&self) -> Option<u64> {
        if let Status::Done = self.record.status { Some(self.record.until) } else { None }
    }

    /// How long after it is written a store may delete it, for a store that has its own clock.
    pub fn lifetime_ms(&self) -> Option<u64> {
        Some(self.expires_at()?.saturating_sub(self.written_at()?))
    }

    /// When it was last written, in Unix milliseconds. `None` in version 1.
    pub fn written_at(&self) -> Option<u64> {
        self.metadata.map(|metadata| metadata.written_at)
    }

    /// What its owner observed before its handler failed.
    pub fn effect(&self) -> Effect {
        self.metadata.map_or(Effect::Unrecorded, |metadata| metadata.effect)
    }

    pub(super) fn has_guard(&self) -> bool {
        self.metadata.is_some_and(|metadata| metadata.has_guard)
    }

    fn decode_fields(version: u8, bytes: &'a [u8]) -> Option<Self> {
        let (&[status, kind], rest) = bytes.split_first_chunk()?;
        let (until, rest) = rest.split_first_chunk()?;
        let (&owner, rest) = rest.split_first_chunk()?;
        let (&fingerprint, rest) = rest.split_first_chunk()?;
        let (metadata, (function, rest)) = if version == 1 {
            (None, (&[][..], rest))
        } else {
            let (metadata, rest) = split_metadata(rest)?;
            (Some(metadata), split_label(rest)?)
        };
        let (scope, rest) = split_label(rest)?;
        let (key, body) = split_label(rest)?;
        let (status, kind) = (Status::from_number(status.into())?, Body::from_number(kind.into())?);
        let record = Record { status, fingerprint, owner, until: u64::from_be_bytes(*until) };
        Some(Self { record, metadata, contents: Contents { scope, key, function, kind, body } })
    }
}

fn split_metadata(bytes: &[u8]) -> Option<(Metadata, &[u8])> {
    let (written_at, rest) = bytes.split_first_chunk()?;
    let (&[effect, has_guard @ (0 | 1)], rest) = rest.split_first_chunk()? else { return None };
    let (written_at, effect) = (u64::from_be_bytes(*written_at), Effect::from_number(effect.into())?);
    Some((Metadata { written_at, effect, has_guard: has_guard == 1 }, rest))
}

fn split_label(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(*len).into())
}

/// Decodes `value` if it is a record that is unknown at `now`. A value that is not a record is not an error,
/// because other data may share the store.
pub fn decode_any_unknown(value: &[u8], now: u64) -> Result<Option<Stored<'_>>, RecordError> {
    match Stored::decode(value) {
        Err(RecordError::Damaged) => Ok(None),
        decoded => Ok(Some(decoded?).filter(|stored| stored.record.compute_status(now) == Status::Unknown)),
    }
}

/// Like [`decode_any_unknown`], for the records of one `scope`.
pub fn decode_unknown<'a>(
    value: &'a [u8],
    scope: &[u8],
    now: u64,
) -> Result<Option<Stored<'a>>, RecordError> {
    Ok(decode_any_unknown(value, now)?.filter(|stored| stored.contents.scope == truncate_label(scope)))
}

/// Why a stored record could not be read or written. Its operation must not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum RecordError {
    /// The bytes are not a record.
    Damaged,
    /// The record has a newer format version.
    Newer,
    /// Every compare-and-swap conflicted, up to [`MAX_CONFLICTS`](super::owner::MAX_CONFLICTS).
    TooManyConflicts,
}

impl RecordError {
    /// The error message, which is the same in every language.
    pub const fn message(self) -> &'static str {
        match self {
            Self::Damaged => "the stored value is not an idempotency record",
            Self::Newer => "the idempotency record was written by a newer version of yanagi",
            Self::TooManyConflicts => "compare-and-swap failed 100 consecutive times",
        }
    }
}

impl fmt::Display for RecordError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl core::error::Error for RecordError {}
