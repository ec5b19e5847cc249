//! Backoff for a long-lived connection.

use core::ffi::c_void;

use yanagi::Reconnect;

use crate::config::{ConfigRef, yanagi_config_t};
use crate::pointer::{Output, borrow_bytes, borrow_bytes_mut};
use crate::status::*;
use crate::storage::{Storage, get_value, get_value_mut, init_storage};

/// A buffer size that fits any snapshot of a `yanagi_reconnect_t`.
pub const YANAGI_RECONNECT_SNAPSHOT_SIZE: usize = 32;
const _: () = assert!(YANAGI_RECONNECT_SNAPSHOT_SIZE >= Reconnect::SNAPSHOT_LEN);

/// Backoff that resets only after a connection has stayed up for `retry.reset_after`, so that delays keep
/// growing if a server accepts connections and then closes them.
#[repr(C)]
pub struct yanagi_reconnect_t {
    pub opaque: [u64; 7],
}

impl Storage for yanagi_reconnect_t {
    type Value = Reconnect;
    const TYPE_TAG: u32 = 0xD5D5_D5D5;
}

/// Initializes `reconnect` from the `retry` section of `config`. It keeps no pointer to `config`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_reconnect_init_abi(
    reconnect: *mut yanagi_reconnect_t,
    config: *const yanagi_config_t,
    seed: u64,
    abi: u32,
) -> yanagi_status_t {
    to_status(|| {
        let config = ConfigRef::new(config)?;
        init_storage(reconnect, abi, || Reconnect::new(config.as_config(), seed))
    })
}

/// Records that the connection was established at time `now`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_reconnect_connected(
    reconnect: *mut yanagi_reconnect_t,
    now: u64,
) -> yanagi_status_t {
    to_status(|| get_value_mut(reconnect).map(|reconnect| reconnect.connected(now)))
}

/// Records that the connection failed or was lost, and writes the delay before reconnecting to `wait_ms`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_reconnect_disconnected(
    reconnect: *mut yanagi_reconnect_t,
    now: u64,
    wait_ms: *mut u32,
) -> yanagi_status_t {
    to_status(|| Output::new(wait_ms)?.set_value(get_value_mut(reconnect)?.disconnected(now)))
}

/// Starts again from the first delay, in the disconnected state. Call it after closing a connection on purpose, or
/// when the network has changed.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_reconnect_reset(reconnect: *mut yanagi_reconnect_t) -> yanagi_status_t {
    to_status(|| get_value_mut(reconnect).map(Reconnect::reset))
}

/// Switches to the `retry` section of `config`, and keeps the failure count. It keeps no pointer to `config`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_reconnect_reconfigure(
    reconnect: *mut yanagi_reconnect_t,
    config: *const yanagi_config_t,
) -> yanagi_status_t {
    to_status(|| {
        get_value_mut(reconnect)?.reconfigure(ConfigRef::new(config)?.as_config());
        Ok(())
    })
}

/// Writes the number of disconnections since the backoff was last reset to `failures`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_reconnect_failures(
    reconnect: *const yanagi_reconnect_t,
    failures: *mut u32,
) -> yanagi_status_t {
    to_status(|| Output::new(failures)?.set_value(get_value(reconnect)?.failures()))
}

/// Serializes the retry counter and random number generator to `buffer`, and writes the byte count to
/// `len`. A connection that is up counts as stable, however short it is, so the restored delays start again.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_reconnect_snapshot(
    reconnect: *const yanagi_reconnect_t,
    now: u64,
    buffer: *mut c_void,
    capacity: usize,
    len: *mut usize,
) -> yanagi_status_t {
    to_status(|| {
        Output::new(len)?.set_value(get_value(reconnect)?.snapshot(now, borrow_bytes_mut(buffer, capacity)?)?)
    })
}

/// Restores a snapshot in the disconnected state. On error, `reconnect` is unchanged.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_reconnect_restore(
    reconnect: *mut yanagi_reconnect_t,
    snapshot: *const c_void,
    len: usize,
) -> yanagi_status_t {
    to_status(|| Ok(get_value_mut(reconnect)?.restore(borrow_bytes(snapshot, len)?)?))
}
