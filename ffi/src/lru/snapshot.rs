//! Snapshots of an LRU.

use core::ffi::c_void;

use super::store::{Store, run_locked, yanagi_lru_t};
use crate::pointer::{Output, borrow_bytes, borrow_bytes_mut};
use crate::status::*;

/// The size of an LRU snapshot in bytes, excluding its records and the caller's results.
pub const YANAGI_LRU_SNAPSHOT_BASE: usize = 29;
/// The size of each record in a snapshot, in bytes.
pub const YANAGI_LRU_SNAPSHOT_RECORD: usize = 45;
const _: () = assert!(Store::snapshot_len(0) == YANAGI_LRU_SNAPSHOT_BASE);
const _: () = assert!(Store::snapshot_len(1) == YANAGI_LRU_SNAPSHOT_BASE + YANAGI_LRU_SNAPSHOT_RECORD);

/// Serializes every record, the secret and `results` to `buffer`, and writes the byte count to `len`.
/// `results` is opaque caller data, such as the array indexed by slot, and may be empty.
/// `YANAGI_LRU_SNAPSHOT_SIZE` gives the required `capacity`.
///
/// Sharing: locked, for a time proportional to the record count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_lru_snapshot(
    lru: *mut yanagi_lru_t,
    results: *const c_void,
    results_len: usize,
    now: u64,
    buffer: *mut c_void,
    capacity: usize,
    len: *mut usize,
) -> yanagi_status_t {
    run_locked(lru, |store| {
        Output::new(len)?.set_value(store.snapshot(
            borrow_bytes(results, results_len)?,
            now,
            borrow_bytes_mut(buffer, capacity)?,
        )?)
    })
}

/// Replaces all records with those of a snapshot written `elapsed_ms` ago. Each keeps its slot index.
/// Running records are restored as unknown. On error, `lru` is unchanged.
///
/// `results` and `results_len` receive the caller data, as a pointer into `snapshot`. Both may be null.
///
/// Sharing: locked, for a time proportional to the record count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_lru_restore(
    lru: *mut yanagi_lru_t,
    snapshot: *const c_void,
    len: usize,
    elapsed_ms: u64,
    now: u64,
    results: *mut *const c_void,
    results_len: *mut usize,
) -> yanagi_status_t {
    run_locked(lru, |store| {
        let stored_results = store.restore(borrow_bytes(snapshot, len)?, elapsed_ms, now)?;
        if let Ok(results) = Output::new(results) {
            results.set_value(stored_results.as_ptr().cast())?;
        }
        Output::new(results_len).map_or(Ok(()), |results_len| results_len.set_value(stored_results.len()))
    })
}
