//! Costs and limit keys. A key is passed as its digest, and zero means none.

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::components::{Charge, LimitKey};

use crate::policy::POLICIES;

pub fn decode_limit_key(digest: u64) -> Option<LimitKey> {
    (digest != 0).then_some(LimitKey(digest))
}

#[wasm_bindgen]
pub fn compute_limit_key(key: &str) -> u64 {
    LimitKey::from_text(key).0
}

#[wasm_bindgen]
pub fn get_cost_limit(id: usize) -> u32 {
    POLICIES.with(id, |entry| entry.policy.config().rate_cost_limit())
}

/// Replaces the `cost` that an attempt was charged at `charged_at` with `actual_cost`.
#[wasm_bindgen]
pub fn correct_cost(id: usize, key: u64, cost: u32, charged_at: f64, actual_cost: u32, now: f64) {
    let (key, charge) = (decode_limit_key(key), Charge { cost, charged_at: charged_at as u64 });
    POLICIES
        .with(id, |entry| entry.policy.flush_successes().correct_cost(key, charge, actual_cost, now as u64));
}
