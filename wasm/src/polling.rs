//! Polling. Each export rebuilds the state, so that an abandoned loop leaks no memory here. Times are milliseconds
//! since polling started.

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::{Polling, PollingStep, UNLIMITED};

use crate::ending::{decode_ending, write_ending};
use crate::policy::POLICIES;

fn restore_polling(interval_ms: u32, timeout_ms: u32, poll_start: f64) -> (Polling, Option<u32>) {
    let mut polling = Polling::new(interval_ms, timeout_ms, UNLIMITED, 0);
    let deadline_ms = polling.start_poll(poll_start as u64);
    (polling, deadline_ms)
}

/// Returns the deadline of a poll that starts at `now`, or zero if the time has run out.
#[wasm_bindgen]
pub fn start_poll(timeout_ms: u32, now: f64) -> u32 {
    restore_polling(0, timeout_ms, now).1.unwrap_or(0)
}

/// Returns the wait after a pending result, or zero if no other poll fits.
#[wasm_bindgen]
pub fn handle_pending_poll(interval_ms: u32, timeout_ms: u32, poll_start: f64, now: f64) -> u32 {
    match restore_polling(interval_ms, timeout_ms, poll_start).0.handle_pending(now as u64) {
        PollingStep::Wait(ms) => ms,
        PollingStep::TimedOut => 0,
    }
}

/// Whether a poll with this ending failed because the time ran out.
#[wasm_bindgen]
pub fn has_polling_timed_out(
    id: usize,
    timeout_ms: u32,
    poll_start: f64,
    now: f64,
    flags: u32,
    attempts: u32,
    retry_after_ms: u32,
) -> bool {
    let polling = restore_polling(0, timeout_ms, poll_start).0;
    decode_ending(flags, attempts, retry_after_ms).is_some_and(|ending| {
        POLICIES.with(id, |entry| polling.has_timed_out(entry.policy.config(), &ending, now as u64))
    })
}

/// Writes the ending of the timeout error to the registers.
#[wasm_bindgen]
pub fn build_polling_ending(poll_count: u32) {
    // A timeout of zero starts no poll.
    let mut ending = restore_polling(0, poll_count, 0.0).0.build_ending();
    ending.attempts = poll_count;
    write_ending(0, Some(ending));
}
