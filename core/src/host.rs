//! The clock and the entropy of an operating system, for hosts that have one.

use std::hash::{BuildHasher, RandomState};

/// Monotonic milliseconds.
#[cfg(target_os = "linux")]
#[inline]
pub fn now_ms() -> u64 {
    read_clock(rustix::time::ClockId::Monotonic)
}

/// The same clock as [`now_ms`], up to a scheduler tick behind it and several times faster to read.
#[cfg(target_os = "linux")]
#[inline]
#[doc(hidden)]
pub fn coarse_now_ms() -> u64 {
    read_clock(rustix::time::ClockId::MonotonicCoarse)
}

#[cfg(target_os = "linux")]
#[inline]
fn read_clock(clock: rustix::time::ClockId) -> u64 {
    let time = rustix::time::clock_gettime(clock);
    time.tv_sec as u64 * 1000 + u64::from(time.tv_nsec as u32 / 1_000_000)
}

/// Monotonic milliseconds.
#[cfg(not(target_os = "linux"))]
pub fn now_ms() -> u64 {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed().as_millis() as u64
}

#[cfg(not(target_os = "linux"))]
#[doc(hidden)]
pub use now_ms as coarse_now_ms;

/// An unpredictable seed, different on every call and in every process, forked ones included.
pub fn generate_seed() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// A secret for an [`Lru`](crate::idempotency::Lru).
pub fn secret() -> [u8; 16] {
    (u128::from(generate_seed()) << 64 | u128::from(generate_seed())).to_le_bytes()
}
