//! Creation, locking and occupancy of an LRU.

use core::ffi::c_void;

use yanagi::idempotency::{Lru, Retention, Slot};

use crate::lock::{Locked, yanagi_lock_t};
use crate::pointer::{Output, deref_input, deref_options};
use crate::status::*;
use crate::storage::{SlotArray, Storage, get_value, get_value_mut, init_storage};

/// The size of an LRU's secret in bytes.
pub const YANAGI_SECRET_SIZE: usize = 16;

/// Selects the default for a member of `yanagi_retention_t`.
pub const YANAGI_DEFAULT_MS: u64 = 0xFFFF_FFFF_FFFF_FFFF;

/// A fixed-capacity store of idempotency records with constant-time operations.
///
/// It evicts the least recently used completed record, but never a running or unknown record, nor one used
/// within `keep_at_least_ms`. If none can be evicted, a claim returns "full".
#[repr(C)]
pub struct yanagi_lru_t {
    pub opaque: [u64; 13],
    pub opaque_pointers: [*mut c_void; 7],
}

/// Storage for one record.
#[repr(C)]
pub struct yanagi_lru_slot_t {
    pub opaque: [u64; 8],
}

/// Retention periods for records. Initialize it with `YANAGI_RETENTION_INIT`.
#[repr(C)]
pub struct yanagi_retention_t {
    pub size: usize,
    /// How long a result is replayed.
    pub ttl_ms: u64,
    /// The lease duration: the maximum time between an owner's renewals.
    pub lease_ms: u64,
    /// The minimum time between a record's last use and its eviction.
    pub keep_at_least_ms: u64,
}

/// The occupancy of an LRU.
#[repr(C)]
pub struct yanagi_lru_usage_t {
    /// The number of occupied slots, including expired records.
    pub records: usize,
    pub capacity: usize,
    /// After a claim returns "full", the capacity that the current traffic requires.
    pub needed_capacity: u64,
}

pub(super) type Store = Lru<SlotArray<Slot>>;

impl Storage for yanagi_lru_t {
    type Value = Locked<Store>;
    const TYPE_TAG: u32 = 0xD7D7_D7D7;
}

/// Validates `lru` and runs `body` under its lock.
#[inline(always)]
pub(super) unsafe fn run_locked(
    lru: *mut yanagi_lru_t,
    body: impl FnOnce(&mut Store) -> Result,
) -> yanagi_status_t {
    to_status(|| get_value(lru)?.run_locked(body))
}

/// Initializes an empty LRU in `slots`, which must outlive it and are written only as it fills. `secret` is
/// `YANAGI_SECRET_SIZE` random bytes that key the hash, so that clients cannot choose colliding keys.
/// `retention` may be null for the defaults.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_lru_init_abi(
    lru: *mut yanagi_lru_t,
    slots: *mut yanagi_lru_slot_t,
    slot_count: usize,
    secret: *const u8,
    retention: *const yanagi_retention_t,
    abi: u32,
) -> yanagi_status_t {
    to_status(|| {
        let to_override = |ms: u64| (ms != YANAGI_DEFAULT_MS).then_some(ms);
        let retention = match deref_options(retention)? {
            None => Retention::DEFAULT,
            Some(&yanagi_retention_t { size: _, ttl_ms, lease_ms, keep_at_least_ms }) => {
                Retention::new(to_override(ttl_ms), to_override(lease_ms), to_override(keep_at_least_ms))?
            }
        };
        if slot_count == 0 {
            return Err(YANAGI_ERROR_RANGE);
        }
        let (slots, secret) = (SlotArray::new(slots, slot_count)?, deref_input(secret.cast())?);
        init_storage(lru, abi, || Locked::new(Lru::new(slots, retention, *secret)))
    })
}

/// Sets the lock hooks that let tasks share `lru`. See `yanagi_policy_set_lock`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_lru_set_lock(
    lru: *mut yanagi_lru_t,
    lock: *const yanagi_lock_t,
) -> yanagi_status_t {
    to_status(|| get_value_mut(lru)?.set_lock(lock))
}

/// Writes the LRU's occupancy to `usage`.
///
/// Sharing: locked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_lru_usage(
    lru: *mut yanagi_lru_t,
    now: u64,
    usage: *mut yanagi_lru_usage_t,
) -> yanagi_status_t {
    run_locked(lru, |store| {
        let (records, capacity) = (store.len(), store.capacity());
        Output::new(usage)?.set_value(yanagi_lru_usage_t {
            records,
            capacity,
            needed_capacity: store.needed_capacity(now),
        })
    })
}
