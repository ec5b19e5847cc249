//! A policy's counters and gauges.

use wasm_bindgen::prelude::wasm_bindgen;
use yanagi::Reason;
use yanagi_wasm_support::export_constants;

use crate::policy::{POLICIES, PolicyEntry};

export_constants! {
    /// The property of `Stats` for each index of [`get_counter`].
    const COUNTERS: &[&str] =
        &["calls", "attempts", "retries", "hedges", "successes", "failures", "rejections", "breakerOpenings"];
}

/// The counter at `index`: those in [`COUNTERS`], followed by the number of endings for each reason.
#[wasm_bindgen]
pub fn get_counter(id: usize, index: usize) -> f64 {
    POLICIES.with(id, |PolicyEntry { policy, .. }| {
        let deferred_call_count = policy.deferred_call_count();
        let counters = &policy.flush_successes().attachments().counters;
        let values: [u64; COUNTERS.len()] = [
            counters.calls + deferred_call_count,
            counters.attempts + deferred_call_count,
            counters.retries,
            counters.hedges,
            counters.successes,
            counters.failures,
            counters.rejections,
            counters.breaker_openings,
        ];
        let get_ending_count = || {
            Reason::from_number((index - values.len()) as u32)
                .map_or(0, |reason| counters.ending_count(reason))
        };
        values.get(index).copied().unwrap_or_else(get_ending_count) as f64
    })
}

#[wasm_bindgen]
pub fn get_in_progress_count(id: usize) -> u32 {
    POLICIES.with(id, |entry| entry.policy.flush_successes().attachments().count_calls_in_progress())
}

#[wasm_bindgen]
pub fn get_queued_count(id: usize) -> u32 {
    POLICIES.with(id, |entry| entry.policy.flush_successes().attachments().count_queued_calls())
}

/// The current concurrency limit, or infinity if the policy has none.
#[wasm_bindgen]
pub fn get_concurrency_limit(id: usize) -> f64 {
    POLICIES.with(id, |entry| {
        let policy = entry.policy.flush_successes();
        if policy.config().concurrency() {
            policy.attachments().concurrency.limit(policy.config()).into()
        } else {
            f64::INFINITY
        }
    })
}

/// The tokens in the retry budget, or infinity if the policy has none.
#[wasm_bindgen]
pub fn get_policy_tokens(id: usize, now: f64) -> f64 {
    POLICIES.with(id, |entry| {
        let policy = entry.policy.flush_successes();
        if policy.config().budget() {
            policy.compute_budget_millionths(now as u64) as f64 / 1e6
        } else {
            f64::INFINITY
        }
    })
}

/// Whether the concurrency limit is adaptive, or at least half of its permits are in use.
#[wasm_bindgen]
pub fn is_near_concurrency_limit(id: usize) -> bool {
    let in_progress_count = get_in_progress_count(id);
    POLICIES.with(id, |entry| {
        let config = entry.policy.config();
        config.adaptive() || in_progress_count >= config.concurrency_max() / 2
    })
}
