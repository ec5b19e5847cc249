//! Tokio's clock as milliseconds from the origin of the host's, so that blocking and asynchronous calls can share
//! deadlines.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

use crate::{MAX_DURATION, host};

/// One moment on both clocks. It is read from `std`, because the first runtime to ask may be paused.
static ORIGIN: LazyLock<(Instant, u64)> =
    LazyLock::new(|| (std::time::Instant::now().into(), host::now_ms()));

#[inline]
pub(crate) fn now_ms() -> u64 {
    let ((origin, origin_ms), now) = (*ORIGIN, Instant::now());
    match now.checked_duration_since(origin) {
        Some(elapsed) => origin_ms + elapsed.as_secs() * 1000 + u64::from(elapsed.subsec_millis()),
        // The runtime was paused before the origin was read.
        None => origin_ms.saturating_sub((origin - now).as_nanos().div_ceil(1_000_000) as u64),
    }
}

#[inline]
pub(crate) fn convert_to_instant(instant_ms: u64) -> Instant {
    let (origin, origin_ms) = *ORIGIN;
    let Some(elapsed_ms) = instant_ms.checked_sub(origin_ms) else {
        return origin.checked_sub(Duration::from_millis(origin_ms - instant_ms)).unwrap_or(origin);
    };
    // Tokio's own `sleep` uses a similar bound for a deadline that is never reached.
    const MAX_ELAPSED_MS: u64 = 250 * MAX_DURATION as u64;
    origin + Duration::from_millis(elapsed_ms.min(MAX_ELAPSED_MS))
}
