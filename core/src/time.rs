//! Instants are `u64` milliseconds; durations are `u32` milliseconds.
//!
//! 64-bit arithmetic takes many instructions on a 32-bit processor, so it is not inlined in firmware.

/// A duration or count with no limit, or a disabled rule.
pub const UNLIMITED: u32 = u32::MAX;

/// The longest finite duration in a policy: 45 days.
pub const MAX_DURATION: u32 = 45 * 24 * 3_600_000;

/// An instant that is never reached.
pub(crate) const NEVER: u64 = u64::MAX;

/// The instant `duration` after `now`.
#[cfg_attr(target_os = "none", inline(never))]
#[cfg_attr(not(target_os = "none"), inline)]
pub(crate) const fn add_duration(now: u64, duration: u32) -> u64 {
    if duration == UNLIMITED { NEVER } else { now.saturating_add(duration as u64) }
}

/// The time from `earlier` to `later`: zero if they are out of order, [`UNLIMITED`] if too long.
#[cfg_attr(target_os = "none", inline(never))]
#[cfg_attr(not(target_os = "none"), inline)]
pub(crate) const fn compute_duration(earlier: u64, later: u64) -> u32 {
    let span = later.saturating_sub(earlier);
    if span > UNLIMITED as u64 { UNLIMITED } else { span as u32 }
}

/// The highest time seen, so that a clock that steps backwards has no effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MonotonicTime(pub(crate) u64);

impl MonotonicTime {
    #[inline]
    pub(crate) fn advance(&mut self, now: u64) -> u64 {
        self.0 = self.0.max(now);
        self.0
    }
}

/// Extends a tick counter of 16 to 32 bits that wraps into 64 bits that do not. It detects the counter's width at
/// the first wrap.
///
/// Pass it a reading at least once per half period: 24 days for 32 bits at 1 kHz, 256 seconds for 24 bits at
/// 32,768 Hz. A reading that is behind the last one is ignored as stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticks {
    count: u64,
    last_tick: u32,
    /// The counter's maximum value, or zero until it has wrapped.
    max_tick: u32,
}

impl Ticks {
    /// Starts from the counter's current reading.
    pub const fn new(tick: u32) -> Self {
        Self { count: tick as u64, last_tick: tick, max_tick: 0 }
    }

    /// The 64-bit count for this reading.
    pub fn extend(&mut self, tick: u32) -> u64 {
        // The last reading before a wrap is in the upper half of the period, so its top bit gives the width.
        let has_known_width = self.max_tick >= (tick | self.last_tick).max(1);
        let max_tick = match (has_known_width, tick < self.last_tick) {
            (true, _) => self.max_tick,
            (false, true) => u32::MAX >> self.last_tick.leading_zeros().min(16),
            (false, false) => u32::MAX,
        };
        let ahead = tick.wrapping_sub(self.last_tick) & max_tick;
        if ahead <= max_tick / 2 {
            if tick < self.last_tick {
                self.max_tick = max_tick;
            }
            (self.count, self.last_tick) = (self.count.saturating_add(ahead.into()), tick);
        }
        self.count
    }

    /// The milliseconds for this reading of a counter that runs at `hz`.
    pub fn convert_to_ms(&mut self, tick: u32, hz: core::num::NonZeroU32) -> u64 {
        self.extend(tick).saturating_mul(1000) / core::num::NonZeroU64::from(hz)
    }
}
