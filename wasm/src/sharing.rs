//! The exports through which the fleet's host reads and updates a shared policy.

use alloc::vec::Vec;

use wasm_bindgen::prelude::wasm_bindgen;

use crate::policy::POLICIES;
use crate::registers;

/// Makes the policy's breaker follow the shared one.
#[wasm_bindgen]
pub fn apply_shared_state(id: usize, now: f64) {
    POLICIES.with(id, |entry| entry.policy.flush_successes().apply_shared_state(now as u64));
}

/// Writes the words of the policy's config to the return buffer, in little-endian order.
#[wasm_bindgen]
pub fn get_config_bytes(id: usize) -> usize {
    let words = POLICIES.with(id, |entry| entry.policy.config().to_words());
    registers::set_return_buffer(Vec::from(words.map(u32::to_le_bytes).as_flattened()))
}
