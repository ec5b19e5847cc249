//! Rules for the servers that hold idempotency records.
//!
//! Leases and expiry are measured on the server's clock, so that a worker whose own clock is wrong neither
//! reads a live record as expired nor writes one that has already expired. The host reads the server's clock,
//! adds the resulting offset to its wall clock, and reads it again when the reading is stale.

use core::fmt;

/// The maximum age of a reading of the server's clock.
pub const MAX_CLOCK_READING_AGE_MS: u64 = 60_000;
/// The largest difference between elapsed wall time and elapsed monotonic time that is not a clock step.
pub const MAX_CLOCK_DRIFT_MS: u64 = 1_000;

/// The offset to add to the host's wall clock, from a request that was sent at `sent_ms` and answered at
/// `received_ms` with `server_ms`, which is rounded down to a multiple of `resolution_ms`.
///
/// It is 0 if the two clocks may agree, so a slow reply adds no error. Otherwise it is the lowest possible
/// offset, with which no record is read as expired too early.
pub fn compute_clock_offset(server_ms: i64, resolution_ms: u32, sent_ms: i64, received_ms: i64) -> i64 {
    let may_agree = sent_ms <= server_ms.saturating_add(resolution_ms.into()) && server_ms <= received_ms;
    if may_agree { 0 } else { server_ms.saturating_sub(received_ms) }
}

/// Whether the server's clock must be read again, given the time since the last reading on the host's two
/// clocks. They differ after the wall clock was set, or the host was suspended.
pub const fn is_clock_reading_stale(wall_elapsed_ms: i64, monotonic_elapsed_ms: i64) -> bool {
    monotonic_elapsed_ms.unsigned_abs() >= MAX_CLOCK_READING_AGE_MS
        || wall_elapsed_ms.abs_diff(monotonic_elapsed_ms) > MAX_CLOCK_DRIFT_MS
}

/// A Redis server that deletes live keys when its memory is full. No key may be claimed on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EvictionError<'a> {
    /// The server's `maxmemory-policy`.
    pub policy: &'a str,
}

/// Checks the reply to `INFO memory`. A server with no memory limit evicts nothing, whatever its policy.
pub fn check_redis_eviction(info: &str) -> Result<(), EvictionError<'_>> {
    let find_field = |prefix| info.lines().find_map(|line| line.strip_prefix(prefix));
    match find_field("maxmemory_policy:") {
        // Some managed services report the policy but not their limit.
        Some(policy) if policy != "noeviction" && find_field("maxmemory:") != Some("0") => {
            Err(EvictionError { policy })
        }
        _ => Ok(()),
    }
}

impl fmt::Display for EvictionError<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Redis may evict idempotency records: maxmemory-policy must be noeviction, got ")?;
        f.write_str(self.policy)
    }
}

impl core::error::Error for EvictionError<'_> {}
