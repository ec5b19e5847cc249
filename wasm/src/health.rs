//! A policy's health, for a readiness endpoint.

use wasm_bindgen::prelude::wasm_bindgen;

use crate::policy::POLICIES;

#[wasm_bindgen]
pub fn is_healthy(id: usize, now: f64) -> bool {
    POLICIES.with(id, |entry| entry.policy.flush_successes().is_healthy(now as u64))
}
