//! Endings, and their propagation through nested calls.

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::{Ending, NestedCalls, ScopeKind};
pub use yanagi_wasm_support::decode_ending;
use yanagi_wasm_support::ending::{self, encode_ending};
use yanagi_wasm_support::export_constants;

use crate::registers;

export_constants! {
    const ENDING_REASON_MASK: u32 = ending::REASON_MASK;
    const ENDING_SPENT: u32 = ending::SPENT;
    const ENDING_UNKNOWN: u32 = ending::UNKNOWN;
    const ENDING_TIMED_OUT: u32 = ending::TIMED_OUT;
    const ATTEMPT_SCOPE: u32 = ScopeKind::Attempt as u32;
    const BLOCK_SCOPE: u32 = ScopeKind::Block as u32;
    /// The first register of the ending that [`handle_call_end`] forwards.
    const FORWARDED_ENDING_REGISTER: usize = 3;
}

/// Writes `ending` to three registers, starting at `first_index`.
pub fn write_ending(first_index: usize, ending: Option<Ending>) {
    for (offset, word) in encode_ending(ending).into_iter().enumerate() {
        registers::set_word(first_index + offset, word);
    }
}

#[wasm_bindgen]
pub fn allows_fallback(flags: u32, attempts: u32, retry_after_ms: u32) -> bool {
    decode_ending(flags, attempts, retry_after_ms).is_some_and(|ending| ending.allows_fallback())
}

/// Writes [`Ending::merge`] of two endings to the registers.
#[wasm_bindgen]
pub fn merge_endings(
    flags: u32,
    attempts: u32,
    retry_after_ms: u32,
    other_flags: u32,
    other_attempts: u32,
    other_retry_after_ms: u32,
) {
    let endings = decode_ending(flags, attempts, retry_after_ms).zip(decode_ending(
        other_flags,
        other_attempts,
        other_retry_after_ms,
    ));
    write_ending(0, endings.map(|(ending, other)| ending.merge(&other)));
}

/// Returns a scope's new write state. A write starts if there is no ending, and otherwise ends.
#[wasm_bindgen]
pub fn update_write_state(write_state: u32, flags: u32, attempts: u32, retry_after_ms: u32) -> u32 {
    let mut nested_calls = NestedCalls::new().with_write_state(write_state);
    match decode_ending(flags, attempts, retry_after_ms) {
        Some(ending) => nested_calls.handle_write_end(&ending),
        None => nested_calls.handle_write_start(),
    }
    nested_calls.write_state()
}

/// Records a call's ending in a scope's [`NestedCalls`]. Writes the scope's new state to the registers, followed
/// by the ending to forward to the enclosing scope.
#[wasm_bindgen]
pub fn handle_call_end(
    scope_kind: u32,
    nested_flags: u32,
    nested_attempts: u32,
    nested_retry_after_ms: u32,
    flags: u32,
    attempts: u32,
    retry_after_ms: u32,
) {
    let scope_kind = ScopeKind::from_number(scope_kind).unwrap_or(ScopeKind::Block);
    let mut nested_calls =
        NestedCalls::from(decode_ending(nested_flags, nested_attempts, nested_retry_after_ms));
    let forwarded = decode_ending(flags, attempts, retry_after_ms)
        .and_then(|ending| nested_calls.handle_call_end(ending, scope_kind));
    write_ending(0, nested_calls.ending());
    write_ending(FORWARDED_ENDING_REGISTER, forwarded);
}
