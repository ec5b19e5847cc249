//! The time that a client spends on one attempt: transferring bodies, and waiting on its own side.

use crate::{Config, Outcome, Report, UNLIMITED};

/// Returns the timeout that restarts when an attempt sends or receives part of a body, or `None` if the attempt's
/// deadline is fixed. A timeout that the user did not write must not cut a steady transfer.
pub fn compute_timeout_after_progress(
    config: &Config,
    attempt_timeout_ms: u32,
    caller_remaining_ms: u32,
) -> Option<u32> {
    (config.timeout_extend() && attempt_timeout_ms != UNLIMITED)
        .then(|| attempt_timeout_ms.min(caller_remaining_ms))
}

/// Whether a failed attempt spent at least half of its timeout waiting for a pooled connection or for the source
/// of its request body, so that the server did not have a fair share of it.
pub const fn is_client_side_failure(client_wait_ms: u32, attempt_timeout_ms: u32) -> bool {
    client_wait_ms >= attempt_timeout_ms.div_ceil(2)
}

/// The report for an attempt that timed out while it waited for a pooled connection. Nothing was sent.
pub const POOL_TIMEOUT: Report = Report::new(Outcome::Transient).client_side(true);
