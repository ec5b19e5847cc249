//! Milliseconds from a tick counter that wraps.

use core::num::NonZeroU32;

use yanagi::Ticks;

use crate::pointer::Output;
use crate::status::*;
use crate::storage::{Storage, get_value_mut, init_storage};

/// Extends a wrapping tick counter of 16 to 32 bits to the 64-bit millisecond timestamps that yanagi uses. It
/// detects the counter's width at the first wrap.
#[repr(C)]
pub struct yanagi_ticks_t {
    pub opaque: [u64; 4],
}

impl Storage for yanagi_ticks_t {
    type Value = (Ticks, NonZeroU32);
    const TYPE_TAG: u32 = 0xD6D6_D6D6;
}

/// Initializes `ticks` from `tick`, the current value of a counter with frequency `hz`.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_ticks_init_abi(
    ticks: *mut yanagi_ticks_t,
    tick: u32,
    hz: u32,
    abi: u32,
) -> yanagi_status_t {
    to_status(|| {
        let hz = NonZeroU32::new(hz).ok_or(YANAGI_ERROR_RANGE)?;
        init_storage(ticks, abi, || (Ticks::new(tick), hz))
    })
}

/// Converts `tick` to milliseconds in `now`. Call it at least once per half wrap period: 24 days for 32
/// bits at 1 kHz, 256 seconds for 24 bits at 32,768 Hz. A stale `tick` does not change the time.
///
/// Sharing: exclusive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn yanagi_ticks_now(
    ticks: *mut yanagi_ticks_t,
    tick: u32,
    now: *mut u64,
) -> yanagi_status_t {
    to_status(|| {
        let (ticks, hz) = get_value_mut(ticks)?;
        Output::new(now)?.set_value(ticks.convert_to_ms(tick, *hz))
    })
}
