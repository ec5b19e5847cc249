//! `Duration` forms of the arguments and fields that the engine keeps in milliseconds.

use core::time::Duration;

use crate::{Attempt, CallOptions, Ending, Report, UNLIMITED, Wait};

/// Rounds up, so that a positive duration never becomes zero. A duration over 49 days is [`UNLIMITED`].
pub(crate) const fn convert_to_ms(duration: Duration) -> u32 {
    let ms = duration.as_nanos().div_ceil(1_000_000);
    if ms > UNLIMITED as u128 { UNLIMITED } else { ms as u32 }
}

impl CallOptions {
    /// Limits the whole call to `timeout`, as [`deadline`](Self::deadline) does in milliseconds.
    pub const fn timeout(self, timeout: Duration) -> Self {
        self.deadline(convert_to_ms(timeout))
    }
}

impl Attempt {
    /// The time that it may take, or `None` if that is unlimited. Never zero, as sockets require.
    pub const fn timeout(&self) -> Option<Duration> {
        if self.timeout_ms == UNLIMITED { None } else { Some(Duration::from_millis(self.timeout_ms as u64)) }
    }
}

impl Wait {
    /// How long to wait.
    pub const fn duration(&self) -> Duration {
        Duration::from_millis(self.ms as u64)
    }
}

impl Report {
    /// Sets the minimum `delay` that the dependency requested, as [`hint`](Self::hint) does in milliseconds.
    pub const fn retry_after(self, delay: Duration) -> Self {
        self.hint(convert_to_ms(delay))
    }
}

impl Ending {
    /// The delay after which a new call may succeed, if known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after_ms.map(|ms| Duration::from_millis(ms.into()))
    }
}
