//! Error codes.

use yanagi::config::DecodeError;
use yanagi::idempotency::{IdempotencyError, Stale};
use yanagi::snapshot::SnapshotError;
pub(crate) use yanagi_status_t::*;

/// A function's status code. Zero is success. Values are never reused across releases.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum yanagi_status_t {
    YANAGI_OK = 0,
    /// No event is pending.
    YANAGI_NO_EVENT = 1,
    /// A required pointer is null.
    YANAGI_ERROR_NULL = 2,
    /// The object has not been initialized.
    YANAGI_ERROR_UNINITIALIZED = 3,
    /// The header, an options struct's `size` or a generated config does not match this library.
    YANAGI_ERROR_MISMATCH = 4,
    /// An integer or enum argument is out of range.
    YANAGI_ERROR_RANGE = 5,
    /// The call was not started on this policy.
    YANAGI_ERROR_NOT_STARTED = 6,
    /// The function or the config requires `yanagi_policy_attach`, with seats for a `concurrency` limit.
    YANAGI_ERROR_NOT_ATTACHED = 7,
    /// The policy document is invalid. The `yanagi_error_t` has the details.
    YANAGI_ERROR_DOCUMENT = 8,
    /// The file could not be read. The `yanagi_error_t` has the details.
    YANAGI_ERROR_FILE = 9,
    /// The capacity of the buffer, or of the LRU being restored, is too small.
    YANAGI_ERROR_TOO_SMALL = 10,
    /// The data is truncated, corrupted or not a snapshot.
    YANAGI_ERROR_SNAPSHOT_DAMAGED = 11,
    /// The snapshot was written by a newer release.
    YANAGI_ERROR_SNAPSHOT_NEWER = 12,
    /// The snapshot belongs to a different object type.
    YANAGI_ERROR_SNAPSHOT_KIND = 13,
    /// The idempotency scope is empty.
    YANAGI_ERROR_EMPTY_SCOPE = 14,
    /// The idempotency key is empty.
    YANAGI_ERROR_EMPTY_KEY = 15,
    /// `ttl_ms` or `lease_ms` is zero.
    YANAGI_ERROR_ZERO_DURATION = 16,
    /// `keep_at_least_ms` is longer than `ttl_ms`.
    YANAGI_ERROR_KEPT_PAST_TTL = 17,
    /// The ticket no longer owns its record. The record is unchanged.
    YANAGI_ERROR_STALE = 18,
    /// The data is truncated, corrupted or not an encoded config.
    YANAGI_ERROR_CONFIG_DAMAGED = 19,
    /// The encoded config has a version, a key or a value that only a newer release supports.
    YANAGI_ERROR_CONFIG_NEWER = 20,
    /// The call is not waiting between attempts, so it cannot be saved.
    YANAGI_ERROR_NOT_WAITING = 21,
    /// The function or the config needs the breaker, which a minimal policy does not have.
    YANAGI_ERROR_NO_BREAKER = 22,
}

/// Indexed by `yanagi_status_t`.
pub(crate) const MESSAGES: &[&str] = &[
    "ok",
    "no event is pending",
    "a required pointer is null",
    "the object has not been initialized",
    "the header, an options struct's size or a generated config does not match this library",
    "an integer or enum argument is out of range",
    "the call was not started on this policy",
    "the policy has no attachments; call yanagi_policy_attach first",
    "the policy document is invalid",
    "the policy file could not be read",
    "the capacity of the buffer or LRU is too small",
    SnapshotError::Damaged.message(),
    SnapshotError::Newer.message(),
    SnapshotError::WrongKind.message(),
    IdempotencyError::EmptyScope.message(),
    IdempotencyError::EmptyKey.message(),
    IdempotencyError::ZeroDuration.message(),
    IdempotencyError::KeepAtLeastExceedsTtl.message(),
    "the ticket no longer owns its record",
    DecodeError::Damaged.message(),
    DecodeError::Newer.message(),
    SnapshotError::NotWaiting.message(),
    "a minimal policy has no breaker; set \"breaker\": false or call yanagi_policy_init",
];

pub(crate) type Result<T = ()> = core::result::Result<T, yanagi_status_t>;

/// Runs `body` and converts its result to a status code, so that `body` can use `?`.
#[inline(always)]
pub(crate) fn to_status(body: impl FnOnce() -> Result) -> yanagi_status_t {
    body().err().unwrap_or(YANAGI_OK)
}

impl From<SnapshotError> for yanagi_status_t {
    fn from(error: SnapshotError) -> Self {
        match error {
            SnapshotError::TooSmall => YANAGI_ERROR_TOO_SMALL,
            SnapshotError::Newer => YANAGI_ERROR_SNAPSHOT_NEWER,
            SnapshotError::WrongKind => YANAGI_ERROR_SNAPSHOT_KIND,
            SnapshotError::NotWaiting => YANAGI_ERROR_NOT_WAITING,
            _ => YANAGI_ERROR_SNAPSHOT_DAMAGED,
        }
    }
}

impl From<DecodeError> for yanagi_status_t {
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::Newer => YANAGI_ERROR_CONFIG_NEWER,
            _ => YANAGI_ERROR_CONFIG_DAMAGED,
        }
    }
}

impl From<IdempotencyError> for yanagi_status_t {
    fn from(error: IdempotencyError) -> Self {
        match error {
            IdempotencyError::EmptyScope => YANAGI_ERROR_EMPTY_SCOPE,
            IdempotencyError::EmptyKey => YANAGI_ERROR_EMPTY_KEY,
            IdempotencyError::ZeroDuration => YANAGI_ERROR_ZERO_DURATION,
            IdempotencyError::KeepAtLeastExceedsTtl => YANAGI_ERROR_KEPT_PAST_TTL,
            _ => YANAGI_ERROR_RANGE,
        }
    }
}

impl From<Stale> for yanagi_status_t {
    fn from(_: Stale) -> Self {
        YANAGI_ERROR_STALE
    }
}
