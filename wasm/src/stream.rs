//! Streams after their first item.

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::Stream;

use crate::call::decode_report;
use crate::ending::write_ending;
use crate::policy::POLICIES;

#[wasm_bindgen]
pub fn compute_item_timeout(id: usize, caller_remaining_ms: u32) -> u32 {
    POLICIES.with(id, |entry| Stream::compute_item_timeout(entry.policy.config(), caller_remaining_ms))
}

/// Records a failed read, and writes the stream's ending to the registers.
#[wasm_bindgen]
pub fn fail_stream(
    id: usize,
    attempts: u32,
    idempotent: bool,
    report_flags: u32,
    hint_ms: u32,
    caller_remaining_ms: u32,
    now: f64,
) {
    let (stream, report) = (Stream::new(attempts, idempotent), decode_report(report_flags, hint_ms));
    let ending = POLICIES.with(id, |entry| {
        entry.policy.flush_successes().fail_stream(stream, report, caller_remaining_ms, now as u64)
    });
    write_ending(0, Some(ending));
}
