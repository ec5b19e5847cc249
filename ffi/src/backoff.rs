//! Standalone backoff.

use core::mem::MaybeUninit;

use yanagi::{Backoff, Delays, Growth, Jitter};

use crate::config::{ConfigRef, yanagi_config_t};
use crate::pointer::{Output, read_discriminant};
use crate::status::*;
use crate::storage::{Storage, get_value_mut, init_storage};

/// How the maximum delay grows from one retry to the next.
#[repr(u32)]
pub enum yanagi_growth_t {
    /// Always the base delay.
    YANAGI_GROWTH_CONSTANT = 0,
    /// The base delay multiplied by the retry number.
    YANAGI_GROWTH_LINEAR = 1,
    /// The base delay, doubled for each further retry.
    YANAGI_GROWTH_EXPONENTIAL = 2,
}

/// How a delay is randomized, given its maximum. All bounds are inclusive.
#[repr(u32)]
pub enum yanagi_jitter_t {
    /// The maximum delay, with no jitter.
    YANAGI_JITTER_NONE = 0,
    /// Uniform from zero to the maximum delay.
    YANAGI_JITTER_FULL = 1,
    /// Uniform from half the maximum delay to the maximum delay.
    YANAGI_JITTER_EQUAL = 2,
    /// Uniform from the base delay to three times the previous delay. The growth is ignored.
    YANAGI_JITTER_DECORRELATED = 3,
}

/// A backoff schedule, with its own random number generator and retry counter.
#[repr(C)]
pub struct yanagi_backoff_t {
    pub opaque: [u64; 5],
}

impl Storage for yanagi_backoff_t {
    type Value = Delays;
    const TYPE_TAG: u32 = 0xD2D2_D2D2;
}

/// Initializes a schedule whose delays grow from `base_ms` to at most `cap_ms`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_backoff_init_abi(
    backoff: *mut yanagi_backoff_t,
    growth: MaybeUninit<yanagi_growth_t>,
    jitter: MaybeUninit<yanagi_jitter_t>,
    base_ms: u32,
    cap_ms: u32,
    seed: u64,
    abi: u32,
) -> yanagi_status_t {
    to_status(|| {
        let growth = Growth::from_number(read_discriminant(growth)).ok_or(YANAGI_ERROR_RANGE)?;
        let jitter = Jitter::from_number(read_discriminant(jitter)).ok_or(YANAGI_ERROR_RANGE)?;
        init_storage(backoff, abi, || Delays::new(Backoff::new(growth, jitter, base_ms, cap_ms), seed))
    })
}

/// Initializes a schedule from the `retry` section of `config`. It keeps no pointer to `config`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_backoff_init_from_abi(
    backoff: *mut yanagi_backoff_t,
    config: *const yanagi_config_t,
    seed: u64,
    abi: u32,
) -> yanagi_status_t {
    to_status(|| {
        let config = ConfigRef::new(config)?;
        init_storage(backoff, abi, || Delays::new(config.as_config().backoff(), seed))
    })
}

/// Writes the next delay to `ms`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_backoff_next(
    backoff: *mut yanagi_backoff_t,
    ms: *mut u32,
) -> yanagi_status_t {
    to_status(|| Output::new(ms)?.set_value(get_value_mut(backoff)?.next_ms()))
}

/// Sets the retry counter to `retry`, counted from 1, and writes that retry's delay to `ms`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_backoff_delay(
    backoff: *mut yanagi_backoff_t,
    retry: u32,
    ms: *mut u32,
) -> yanagi_status_t {
    to_status(|| Output::new(ms)?.set_value(get_value_mut(backoff)?.delay(retry)))
}

/// Resets the retry counter. The random number generator is not reseeded.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_backoff_reset(backoff: *mut yanagi_backoff_t) -> yanagi_status_t {
    to_status(|| get_value_mut(backoff).map(Delays::reset))
}
