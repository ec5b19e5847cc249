use core::fmt;

use crate::time::NEVER;

/// The lifetimes of records, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Retention {
    pub(super) ttl: u64,
    pub(super) lease: u64,
    pub(super) keep_at_least: u64,
    pub(super) unknown_ttl: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Retention {
    /// A `ttl` of 24 hours, a `lease` of 60 seconds and a `keep_at_least` of 5 minutes.
    pub const DEFAULT: Self =
        Self { ttl: 86_400_000, lease: 60_000, keep_at_least: 300_000, unknown_ttl: 86_400_000 };

    /// `ttl` is how long a result is replayed, `lease` the maximum time between an owner's renewals,
    /// and `keep_at_least` how long after its last use the LRU will not evict a record.
    /// Defaults are adjusted to be consistent with the explicit values.
    pub fn new(
        ttl: Option<u64>,
        lease: Option<u64>,
        keep_at_least: Option<u64>,
    ) -> Result<Self, IdempotencyError> {
        let default = Self::DEFAULT;
        let ttl = ttl.unwrap_or(default.ttl.max(keep_at_least.unwrap_or(0)));
        let (lease, keep_at_least) =
            (lease.unwrap_or(default.lease), keep_at_least.unwrap_or(default.keep_at_least.min(ttl)));
        if ttl == 0 || lease == 0 {
            Err(IdempotencyError::ZeroDuration)
        } else if keep_at_least > ttl {
            Err(IdempotencyError::KeepAtLeastExceedsTtl)
        } else {
            Ok(Self { ttl, lease, keep_at_least, unknown_ttl: ttl })
        }
    }

    /// The retention for a durable store, in which an unknown record never expires.
    pub const fn to_durable(self) -> Self {
        Self { unknown_ttl: u64::MAX, ..self }
    }

    /// The retention for a `ttl` that the user wrote: the LRU does not evict a result before it expires.
    #[cfg(feature = "durable")]
    pub const fn with_guaranteed_ttl(self) -> Self {
        Self { keep_at_least: NEVER, ..self }
    }

    /// When the LRU may evict a record that is used at `now`.
    #[inline]
    pub(super) const fn compute_evictable_at(&self, is_done: bool, now: u64) -> u64 {
        // Unknown records would otherwise fill the store for a whole `ttl` after an outage.
        let is_default = cfg!(feature = "durable") && self.keep_at_least == NEVER && !is_done;
        now.saturating_add(if is_default { Self::DEFAULT.keep_at_least } else { self.keep_at_least })
    }

    /// How long a result is replayed.
    pub const fn ttl(&self) -> u64 {
        self.ttl
    }

    /// The maximum time between an owner's renewals.
    pub const fn lease(&self) -> u64 {
        self.lease
    }

    /// How long after its last use the LRU will not evict a record.
    pub const fn keep_at_least(&self) -> u64 {
        if cfg!(feature = "durable") && self.keep_at_least == NEVER { self.ttl } else { self.keep_at_least }
    }

    /// The renewal interval: a third of the lease, so that one failed renewal does not expire it.
    pub const fn renew_interval(&self) -> u64 {
        self.lease.div_ceil(3)
    }
}

/// An invalid scope, key or retention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum IdempotencyError {
    /// The scope is empty.
    EmptyScope,
    /// The key is empty, so unrelated requests would share a record.
    EmptyKey,
    /// `ttl` or `lease` is zero.
    ZeroDuration,
    /// `keep_at_least` is longer than `ttl`.
    KeepAtLeastExceedsTtl,
}

impl IdempotencyError {
    /// The error message, which is the same in every language.
    pub const fn message(self) -> &'static str {
        match self {
            Self::EmptyScope => "the idempotency scope is empty",
            Self::EmptyKey => "the idempotency key is empty or missing",
            Self::ZeroDuration => "ttl and lease must be longer than zero",
            Self::KeepAtLeastExceedsTtl => "keep_at_least must not be longer than ttl",
        }
    }

    pub(super) const fn validate_key(scope: &[u8], key: &[u8]) -> Result<(), Self> {
        match (scope, key) {
            ([], _) => Err(Self::EmptyScope),
            (_, []) => Err(Self::EmptyKey),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for IdempotencyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())
    }
}

impl core::error::Error for IdempotencyError {}
